"""The posterior given data, for every family, and tables of marginals."""

from jaxpost.inference._centring import (
    centred,
    check_spacing,
    is_shift,
    moves_with_data,
    origin_near,
    statistic_of,
)
from jaxpost.inference._data import (
    MAX_N,
    Observed,
    as_family,
    as_observations,
    checked_data,
    model_requirements,
)
from jaxpost.inference._moments import each_sample, moments
from jaxpost.inference._pieces import Pieces, Run
from jaxpost.inference._posterior import Status, refuse
from jaxpost.inference._prior import UnnormalisedPrior
from jaxpost.inference._quantile import Quantile
from jaxpost.inference._queries import AbstractQuery, At, Within, ask, ask_along
from jaxpost.inference._sample import Sample

__all__ = [
    "MAX_N",
    "AbstractQuery",
    "At",
    "Observed",
    "Pieces",
    "Quantile",
    "Run",
    "Sample",
    "Status",
    "UnnormalisedPrior",
    "Within",
    "as_family",
    "as_observations",
    "ask",
    "ask_along",
    "centred",
    "check_spacing",
    "checked_data",
    "each_sample",
    "is_shift",
    "model_requirements",
    "moments",
    "moves_with_data",
    "origin_near",
    "refuse",
    "statistic_of",
]
