"""The posterior given data, for every family, and tables of marginals."""

from jaxpost.inference._centring import centred, check_spacing, is_shift
from jaxpost.inference._data import (
    MAX_N,
    Observed,
    as_observations,
    checked_data,
    each_sample,
    log_posterior_at,
    model_requirements,
    moves_with_data,
    refuse,
    summarise,
)
from jaxpost.inference._error_law import ErrorLaw
from jaxpost.inference._likelihood import Sample, as_family, likelihood_of
from jaxpost.inference._moments import Status
from jaxpost.inference._pieces import Pieces, Run
from jaxpost.inference._prior import UnnormalisedPrior
from jaxpost.inference._tuned import exponential_moments

__all__ = [
    "MAX_N",
    "ErrorLaw",
    "Observed",
    "Pieces",
    "Run",
    "Sample",
    "Status",
    "UnnormalisedPrior",
    "as_family",
    "as_observations",
    "centred",
    "check_spacing",
    "checked_data",
    "each_sample",
    "exponential_moments",
    "is_shift",
    "likelihood_of",
    "log_posterior_at",
    "model_requirements",
    "moves_with_data",
    "refuse",
    "summarise",
]
