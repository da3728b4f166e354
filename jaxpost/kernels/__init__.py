"""Likelihoods as functions of θ. Three shapes have conjugate priors; a fourth serves the rest."""

from jaxpost.kernels._base import AbstractKernel, AbstractLikelihood, Update
from jaxpost.kernels._beta import BetaKernel
from jaxpost.kernels._gamma import GammaKernel
from jaxpost.kernels._linear import LinearKernel
from jaxpost.kernels._normal import NormalKernel

__all__ = [
    "AbstractKernel",
    "AbstractLikelihood",
    "BetaKernel",
    "GammaKernel",
    "LinearKernel",
    "NormalKernel",
    "Update",
]
