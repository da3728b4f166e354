"""Likelihoods as functions of θ. Every family's is one of three shapes, and so are its conjugates."""

from jaxpost.kernels._base import AbstractKernel, Update
from jaxpost.kernels._beta import BetaKernel
from jaxpost.kernels._gamma import GammaKernel
from jaxpost.kernels._normal import NormalKernel

__all__ = ["AbstractKernel", "BetaKernel", "GammaKernel", "NormalKernel", "Update"]
