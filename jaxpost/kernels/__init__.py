"""Likelihoods as functions of θ. Three shapes serve every family and conjugate prior."""

from jaxpost.kernels._base import AbstractKernel, Update
from jaxpost.kernels._beta import BetaKernel
from jaxpost.kernels._gamma import GammaKernel
from jaxpost.kernels._normal import NormalKernel

__all__ = ["AbstractKernel", "BetaKernel", "GammaKernel", "NormalKernel", "Update"]
