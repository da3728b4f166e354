"""One problem's whole curve, for showing to a person."""

from typing import NamedTuple

import numpy as np

from jaxpost.engine import ArrayLike, Batch, broadcast_batch_shapes
from jaxpost.expectation._modes import as_n_max
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._psi import refuse_failures
from jaxpost.expectation._turning_points import examine
from jaxpost.families import AbstractModel
from jaxpost.priors import AbstractPrior


class Curve(NamedTuple):
    """log ψ(0), …, log ψ(n_max), and the n at which it turns."""

    log_psi: np.ndarray
    maxima: np.ndarray
    minima: np.ndarray
    undecided: int
    quantity: str
    """Either "probability" or "density"."""

    @staticmethod
    def of(
        family: AbstractModel,
        prior: AbstractPrior,
        theta0: ArrayLike,
        theta1: ArrayLike,
        n_max: int,
    ) -> "Curve":
        problem = Problem.of(family, prior, theta0, theta1)
        if shape := broadcast_batch_shapes(problem):
            raise ValueError(f"a curve is for one problem, but this is a batch of shape {shape}")
        sizes = np.arange(as_n_max(n_max, problem.largest_n) + 1)
        fields = "log_psi", "is_maximum", "is_minimum", "undecided"
        found = examine(Batch.of(problem, sizes, Problem.requirements), fields)
        log_psi, is_maximum, is_minimum, undecided = (np.asarray(found[name][0]) for name in fields)
        refuse_failures(problem, log_psi, sizes)
        return Curve(
            log_psi,
            np.flatnonzero(is_maximum),
            np.flatnonzero(is_minimum),
            int(undecided),
            "probability" if problem.is_atom(problem.theta0) else "density",
        )
