"""How much a Bayesian expects to believe in θ0 after n observations drawn under θ1.

Importing this package turns on JAX's 64-bit mode.
"""

import jax

from jaxpost import estimators, families, law, plot, priors, theory
from jaxpost.expectation import Modes, log_psi, modes, psi
from jaxpost.files import read_problem
from jaxpost.law import (
    Atoms,
    Interval,
    evidence_probability,
    evidence_region,
    posterior,
    posterior_law,
    sample_size,
)
from jaxpost.proof import Certificate, UnprovedError, certify, certify_table, verify
from jaxpost.scanning import Estimate, ScanResult, estimate_scan, open_scan, problem_at, scan
from jaxpost.searching import Find, search
from jaxpost.theory import (
    bounded_curvature,
    curvature,
    decay_rate,
    fisher_information,
    geometric_average,
    log_concavity,
    log_psi_asymptotic,
)

jax.config.update("jax_enable_x64", True)

__all__ = [
    "Atoms",
    "Certificate",
    "Estimate",
    "Find",
    "Interval",
    "Modes",
    "ScanResult",
    "UnprovedError",
    "bounded_curvature",
    "certify",
    "certify_table",
    "curvature",
    "decay_rate",
    "estimate_scan",
    "estimators",
    "evidence_probability",
    "evidence_region",
    "families",
    "fisher_information",
    "geometric_average",
    "law",
    "log_concavity",
    "log_psi",
    "log_psi_asymptotic",
    "modes",
    "open_scan",
    "plot",
    "posterior",
    "posterior_law",
    "priors",
    "problem_at",
    "psi",
    "read_problem",
    "sample_size",
    "scan",
    "search",
    "theory",
    "verify",
]
