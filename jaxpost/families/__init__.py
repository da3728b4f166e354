"""Families of distributions for one observation, indexed by θ."""

from jaxpost.families._base import AbstractCountFamily, AbstractFamily, Linear, Space, Stages
from jaxpost.families._binomial import Bernoulli, Binomial
from jaxpost.families._exponential import Exponential
from jaxpost.families._geometric import Geometric
from jaxpost.families._normal import Normal
from jaxpost.families._poisson import Poisson

__all__ = [
    "AbstractCountFamily",
    "AbstractFamily",
    "Bernoulli",
    "Binomial",
    "Exponential",
    "Geometric",
    "Linear",
    "Normal",
    "Poisson",
    "Space",
    "Stages",
]
