"""Likelihoods as functions of θ, up to a factor. Such a function is called a *kernel*.

Three kernels have the shapes of conjugate priors, and a fourth serves every other family. Each is
only ever formed as a ratio to its value at a *pivot*, so that no large logarithms cancel.
"""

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
