"""ψ and its modes: the general evaluator, the tuned kernels, and the choice between them."""

from jaxpost.expectation._curve import Curve
from jaxpost.expectation._modes import Modes, modes
from jaxpost.expectation._psi import log_psi, psi

__all__ = ["Curve", "Modes", "log_psi", "modes", "psi"]
