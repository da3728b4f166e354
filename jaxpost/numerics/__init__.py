"""Special functions, quadrature, roots and maxima. Nothing here knows any statistics."""

from jaxpost.numerics._features import are_too_many, find_features
from jaxpost.numerics._fixed import GAUSS, TANH_SINH, FixedRule
from jaxpost.numerics._integrate import Bounded, Domain, Integrand, integrate
from jaxpost.numerics._matrix import invert
from jaxpost.numerics._maximum import Peak, maximise
from jaxpost.numerics._nearby import evaluate_at_gap, evaluate_near, sees_gaps
from jaxpost.numerics._peak_search import concave_ceiling
from jaxpost.numerics._pieces import integrate_pieces, piece_edges, sum_pieces
from jaxpost.numerics._roots import (
    ROW,
    Bracket,
    as_root,
    bisect,
    find_root,
    float_of_rank,
    polished,
    rank_of_float,
)
from jaxpost.numerics._scaled import Scaled, Split, product_of, vanishing_power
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
from jaxpost.numerics._substitutions import (
    Node,
    integrate_interval,
    integrate_line,
    integrate_positive,
)
from jaxpost.numerics._tails import lower_tail_fraction, upper_tail_fraction

__all__ = [
    "GAUSS",
    "NEAR",
    "ROW",
    "TANH_SINH",
    "Bounded",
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
    "float_of_rank",
    "gamma_density",
    "integrate",
    "integrate_interval",
    "integrate_line",
    "integrate_pieces",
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
    "piece_edges",
    "polished",
    "power_of_two_below",
    "product_of",
    "rank_of_float",
    "reversible",
    "sees_gaps",
    "slope",
    "sum_pieces",
    "upper_tail_fraction",
    "vanishing_power",
]
