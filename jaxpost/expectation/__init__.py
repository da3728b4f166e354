"""ψ and its modes: the general evaluator, the tuned kernels, and the choice between them."""

from jaxpost.expectation._cells import Cellwise
from jaxpost.expectation._curve import Curve
from jaxpost.expectation._features import later_gains, rebound
from jaxpost.expectation._loops import ON_ONE_THREAD, on_cpu, on_host, write_blocks, write_rows
from jaxpost.expectation._modes import MAX_N_MAX, Modes, as_n_max, modes
from jaxpost.expectation._normal import mirrored
from jaxpost.expectation._problem import SHORT_N, Batch, Problem
from jaxpost.expectation._product import MIN_SIDE, subgrid_shape, suits_grids
from jaxpost.expectation._psi import as_sizes, log_psi, per_problem, psi
from jaxpost.expectation._quick import Kernel, quick_log_psi
from jaxpost.expectation._steps import error_bound
from jaxpost.expectation._tiles import page_size, piece_indices
from jaxpost.expectation._turns import examine, turning_points

__all__ = [
    "MAX_N_MAX",
    "MIN_SIDE",
    "ON_ONE_THREAD",
    "SHORT_N",
    "Batch",
    "Cellwise",
    "Curve",
    "Kernel",
    "Modes",
    "Problem",
    "as_n_max",
    "as_sizes",
    "error_bound",
    "examine",
    "later_gains",
    "log_psi",
    "mirrored",
    "modes",
    "on_cpu",
    "on_host",
    "page_size",
    "per_problem",
    "piece_indices",
    "psi",
    "quick_log_psi",
    "rebound",
    "subgrid_shape",
    "suits_grids",
    "turning_points",
    "write_blocks",
    "write_rows",
]
