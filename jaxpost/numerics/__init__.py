"""Stable special functions, peak finding and quadrature. Nothing here knows any statistics."""

from jaxpost.numerics._features import find_features
from jaxpost.numerics._integrate import Domain, Integrand, integrate
from jaxpost.numerics._interval import Node, integrate_interval
from jaxpost.numerics._scaled import MAX_DERIVATIVE_ORDER, Scaled, Split, vanishing_power
from jaxpost.numerics._special import (
    NEAR,
    divide,
    gamma_density,
    log,
    log1p,
    log1p_gap,
    log_quotient,
    minus_product,
    nonzero,
    power_of_two_below,
)

__all__ = [
    "MAX_DERIVATIVE_ORDER",
    "NEAR",
    "Domain",
    "Integrand",
    "Node",
    "Scaled",
    "Split",
    "divide",
    "find_features",
    "gamma_density",
    "integrate",
    "integrate_interval",
    "log",
    "log1p",
    "log1p_gap",
    "log_quotient",
    "minus_product",
    "nonzero",
    "power_of_two_below",
    "vanishing_power",
]
