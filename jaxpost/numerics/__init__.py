"""Stable special functions, peak finding and quadrature. Nothing here knows any statistics."""

from jaxpost.numerics._features import are_too_many, find_features
from jaxpost.numerics._fixed import GAUSS, TANH_SINH, FixedRule
from jaxpost.numerics._integrate import Domain, Integrand, integrate, integrate_positive
from jaxpost.numerics._interval import Node, integrate_interval
from jaxpost.numerics._matrix import invert
from jaxpost.numerics._maximum import Peak, maximise
from jaxpost.numerics._nearby import evaluate_at_gap, evaluate_near, sees_gaps
from jaxpost.numerics._peak import concave_ceiling
from jaxpost.numerics._roots import ROW, Bracket, as_root, bisect, find_root, polished
from jaxpost.numerics._scaled import Scaled, Split, vanishing_power
from jaxpost.numerics._slopes import edge_guard, reversible, slope
from jaxpost.numerics._special import (
    NEAR,
    divide,
    exp,
    gamma_density,
    log,
    log1p,
    log1p_gap,
    log_density_at_mean,
    log_quotient,
    minus_product,
    nonzero,
    pascal_triangle,
    power_of_two_below,
)
from jaxpost.numerics._tails import lower_tail_fraction, upper_tail_fraction

__all__ = [
    "GAUSS",
    "NEAR",
    "ROW",
    "TANH_SINH",
    "Bracket",
    "Domain",
    "FixedRule",
    "Integrand",
    "Node",
    "Peak",
    "Scaled",
    "Split",
    "are_too_many",
    "as_root",
    "bisect",
    "concave_ceiling",
    "divide",
    "edge_guard",
    "evaluate_at_gap",
    "evaluate_near",
    "exp",
    "find_features",
    "find_root",
    "gamma_density",
    "integrate",
    "integrate_interval",
    "integrate_positive",
    "invert",
    "log",
    "log1p",
    "log1p_gap",
    "log_density_at_mean",
    "log_quotient",
    "lower_tail_fraction",
    "maximise",
    "minus_product",
    "nonzero",
    "pascal_triangle",
    "polished",
    "power_of_two_below",
    "reversible",
    "sees_gaps",
    "slope",
    "upper_tail_fraction",
    "vanishing_power",
]
