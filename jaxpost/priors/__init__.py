"""Priors on θ. Their parameters broadcast, so one object is a whole batch of priors."""

from jaxpost.priors._base import AbstractPrior, as_prior
from jaxpost.priors._conjugate import Beta, Gamma, Normal
from jaxpost.priors._density import Density
from jaxpost.priors._discrete import Discrete
from jaxpost.priors._flat import Flat
from jaxpost.priors._measure import Measure, nearest_atom
from jaxpost.priors._mixture import Mixture
from jaxpost.priors._truncated import Truncated

__all__ = [
    "AbstractPrior",
    "Beta",
    "Density",
    "Discrete",
    "Flat",
    "Gamma",
    "Measure",
    "Mixture",
    "Normal",
    "Truncated",
    "as_prior",
    "nearest_atom",
]
