"""One problem's whole curve, for showing to a person."""

from typing import NamedTuple

import numpy as np

from jaxpost._arrays import ArrayLike
from jaxpost._leaves import broadcast_batch_shapes
from jaxpost.expectation._modes import modes
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._psi import log_psi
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
        found = modes(family, prior, theta0, theta1, n_max)
        return Curve(
            np.asarray(log_psi(family, prior, theta0, theta1, range(len(found.is_maximum)))),
            np.flatnonzero(np.asarray(found.is_maximum)),
            np.flatnonzero(np.asarray(found.is_minimum)),
            int(found.undecided),
            "probability" if problem.is_atom(problem.theta0) else "density",
        )
