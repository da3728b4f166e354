"""How much a Bayesian expects to believe in θ0 after n observations drawn under θ1.

Importing this package turns on JAX's 64-bit mode. Its parts, and JAX, load when first used.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from jaxpost import _fork, _x64

if TYPE_CHECKING:
    from jaxpost import design, estimators, families, law, plot, priors, theory
    from jaxpost import expectation as expectation
    from jaxpost import files as files
    from jaxpost import scanning as scanning
    from jaxpost.design import evidence_probability, evidence_region, sample_size
    from jaxpost.engine import methods_used
    from jaxpost.estimators import credible_interval, posterior_quantile
    from jaxpost.expectation import Modes, log_psi, modes, psi
    from jaxpost.files import read_problem
    from jaxpost.law import Atoms, Interval, posterior, posterior_law
    from jaxpost.proof import Certificate, UnprovedError, certify, certify_table, verify
    from jaxpost.scanning import (
        ScanEstimate,
        ScanResult,
        estimate_scan,
        open_scan,
        problem_at,
        scan,
    )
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

__all__ = [
    "Atoms",
    "Certificate",
    "Find",
    "Interval",
    "Modes",
    "ScanEstimate",
    "ScanResult",
    "UnprovedError",
    "bounded_curvature",
    "certify",
    "certify_table",
    "credible_interval",
    "curvature",
    "decay_rate",
    "design",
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
    "methods_used",
    "modes",
    "open_scan",
    "plot",
    "posterior",
    "posterior_law",
    "posterior_quantile",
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

# The package that defines each name. It is imported when the name is first used, so that the
# command's --help waits for no JAX, and ψ for no Arrow or FLINT.
_HOMES = {
    "design": "evidence_probability evidence_region sample_size",
    "engine": "methods_used",
    "estimators": "credible_interval posterior_quantile",
    "expectation": "Modes log_psi modes psi",
    "files": "read_problem",
    "law": "Atoms Interval posterior posterior_law",
    "proof": "Certificate UnprovedError certify certify_table verify",
    "scanning": "ScanEstimate ScanResult estimate_scan open_scan problem_at scan",
    "searching": "Find search",
    "theory": "bounded_curvature curvature decay_rate fisher_information geometric_average "
    "log_concavity log_psi_asymptotic",
}

_x64.turn_on()
_fork.watch()


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> Any:
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(__getattr__(home), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
