"""Priors on θ. Their parameters broadcast, so one object is a whole batch of priors."""

from jaxpost.priors._base import (
    AbstractPrior,
    AbstractScalarPrior,
    Window,
    as_prior,
    as_scalar_prior,
)
from jaxpost.priors._conjugate import AbstractConjugate, Beta, Gamma, Normal
from jaxpost.priors._density import Density
from jaxpost.priors._discrete import Discrete
from jaxpost.priors._flat import Flat
from jaxpost.priors._incomplete import area_between, with_closed_forms
from jaxpost.priors._integrated import IntegratedSlab
from jaxpost.priors._measure import Measure, is_at, nearest_atom
from jaxpost.priors._mixture import Mixture
from jaxpost.priors._numpyro import from_numpyro
from jaxpost.priors._truncated import Truncated
from jaxpost.priors._vector import Dirichlet, MultivariateNormal

__all__ = [
    "AbstractConjugate",
    "AbstractPrior",
    "AbstractScalarPrior",
    "Beta",
    "Density",
    "Dirichlet",
    "Discrete",
    "Flat",
    "Gamma",
    "IntegratedSlab",
    "Measure",
    "Mixture",
    "MultivariateNormal",
    "Normal",
    "Truncated",
    "Window",
    "area_between",
    "as_prior",
    "as_scalar_prior",
    "from_numpyro",
    "is_at",
    "nearest_atom",
    "with_closed_forms",
]
