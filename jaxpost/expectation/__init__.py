"""ψ and its modes: the general evaluator, the tuned kernels, and the choice between them."""

from jaxpost.expectation._curve import Curve
from jaxpost.expectation._loops import on_cpu, write_blocks
from jaxpost.expectation._modes import Modes, modes
from jaxpost.expectation._problem import SHORT_N, Problem
from jaxpost.expectation._psi import log_psi, psi
from jaxpost.expectation._quick import Kernel, quick_log_psi

__all__ = [
    "SHORT_N",
    "Curve",
    "Kernel",
    "Modes",
    "Problem",
    "log_psi",
    "modes",
    "on_cpu",
    "psi",
    "quick_log_psi",
    "write_blocks",
]
