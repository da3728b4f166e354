"""The whole law of the posterior: sections 2 to 4 of Hart and Rinott."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxpost.law._finite_law import FiniteLaw, table_law, table_posterior
from jaxpost.law._hypotheses import Atoms, Interval
from jaxpost.law._observed import posterior, posterior_paths
from jaxpost.law._one_step import OneStep, one_step, v_factor
from jaxpost.law._orders import (
    Verdict,
    increasing_convex_order,
    likelihood_ratio_order,
    stochastic_order,
)
from jaxpost.law._posterior_law import PosteriorLaw, posterior_law

__all__ = [
    "Atoms",
    "FiniteLaw",
    "Interval",
    "OneStep",
    "PosteriorLaw",
    "Verdict",
    "increasing_convex_order",
    "likelihood_ratio_order",
    "one_step",
    "posterior",
    "posterior_law",
    "posterior_paths",
    "stochastic_order",
    "table_law",
    "table_posterior",
    "v_factor",
]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> Any:
        """The names of `jaxpost.design` are here too. It imports this package, so it loads late."""
        if name in {"SampleSize", "evidence_probability", "evidence_region", "sample_size"}:
            return getattr(importlib.import_module("jaxpost.design"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
