"""The whole law of the posterior: sections 2 to 4 of Hart and Rinott, power and sample size."""

from jaxpost.law._evidence import evidence_probability, evidence_region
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
from jaxpost.law._sample_size import SampleSize, sample_size
from jaxpost.law._table import FiniteLaw, table_law, table_posterior

__all__ = [
    "Atoms",
    "FiniteLaw",
    "Interval",
    "OneStep",
    "PosteriorLaw",
    "SampleSize",
    "Verdict",
    "evidence_probability",
    "evidence_region",
    "increasing_convex_order",
    "likelihood_ratio_order",
    "one_step",
    "posterior",
    "posterior_law",
    "posterior_paths",
    "sample_size",
    "stochastic_order",
    "table_law",
    "table_posterior",
    "v_factor",
]
