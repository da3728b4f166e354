"""How much a Bayesian expects to believe in θ0 after n observations drawn under θ1.

Importing this package turns on JAX's 64-bit mode.
"""

import jax

from jaxpost import families, plot, priors
from jaxpost.expectation import Modes, log_psi, modes, psi
from jaxpost.files import read_problem
from jaxpost.proof import Certificate, UnprovedError, certify, verify
from jaxpost.searching import Find, search

jax.config.update("jax_enable_x64", True)

__all__ = [
    "Certificate",
    "Find",
    "Modes",
    "UnprovedError",
    "certify",
    "families",
    "log_psi",
    "modes",
    "plot",
    "priors",
    "psi",
    "read_problem",
    "search",
    "verify",
]
