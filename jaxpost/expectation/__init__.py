"""ψ and its modes."""

from jaxpost.expectation._curve import Curve
from jaxpost.expectation._modes import MAX_N_MAX, Modes, as_n_max, modes
from jaxpost.expectation._problem import SHORT_N, Problem, crossed
from jaxpost.expectation._psi import log_psi, psi
from jaxpost.expectation._quick import MethodName, quick_log_psi
from jaxpost.expectation._rebound import later_gains, rebound
from jaxpost.expectation._step_signs import error_bound
from jaxpost.expectation._turning_points import examine, turning_points
from jaxpost.expectation.methods._matrix_product import MIN_SIDE, subgrid_shape, suits_grids
from jaxpost.expectation.methods._normal import mirrored

__all__ = [
    "MAX_N_MAX",
    "MIN_SIDE",
    "SHORT_N",
    "Curve",
    "MethodName",
    "Modes",
    "Problem",
    "as_n_max",
    "crossed",
    "error_bound",
    "examine",
    "later_gains",
    "log_psi",
    "mirrored",
    "modes",
    "psi",
    "quick_log_psi",
    "rebound",
    "subgrid_shape",
    "suits_grids",
    "turning_points",
]
