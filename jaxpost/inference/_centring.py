"""Data about a location are measured from an origin near them, where floats are finest."""

from typing import Any

import numpy as np

from jaxpost import priors
from jaxpost.engine import Array, namespace, stop_gradient, with_real_leaves
from jaxpost.families import AbstractFamily, AbstractModel
from jaxpost.kernels import NormalKernel
from jaxpost.numerics import Split
from jaxpost.priors import nearest_atom


def is_shift(family: AbstractModel) -> bool:
    """Whether an observation is θ plus an error whose law is free of θ."""
    return getattr(family, "is_shift", family.kernel is NormalKernel)


def moves_with_data(family: AbstractModel, prior: Any) -> bool:
    """Whether the estimate is Pitman's for a location family, so that a shift only shifts it."""
    return getattr(family, "is_shift", False) and isinstance(prior, priors.Flat)


def origin_near(family: AbstractModel, place: Array) -> Array:
    """The place itself for normal data, and 0 for counts and times, which have a natural origin."""
    return stop_gradient(place) if is_shift(family) else np.zeros((1,) * np.ndim(place))


def statistic_of(family: AbstractFamily, origin: Array, total: Array, n: Array) -> Split:
    """The sufficient statistic of n observations whose distances from `origin_near` sum to total.

    The mean of normal data stays in two parts, which keeps its digits however far from 0 it is.
    """
    u = family.summary(total, n)
    if is_shift(family):
        return Split(namespace(origin).broadcast_to(origin, u.shape), u)
    return Split(u, np.zeros((1,) * u.ndim))


def _moved(prior: Any, theta: float) -> Any:
    """The prior of the parameter less θ, or None if it has no such form."""
    match prior:
        case priors.Flat():
            return prior
        case priors.Normal():
            return priors.Normal(prior.mu - theta, prior.sigma)
        case priors.Discrete():
            is_here = prior.atoms == nearest_atom(prior.atoms, np.array(theta))
            return priors.Discrete(np.where(is_here, 0.0, prior.atoms - theta), prior.weights)
        case priors.Truncated() if inner := _moved(prior.prior, theta):
            return priors.Truncated(inner, prior.low - theta, prior.high - theta)
        case priors.Mixture() if all(parts := [_moved(x, theta) for x in prior.components]):
            return priors.Mixture(parts, prior.weights)
    return None


def centred(family: Any, prior: Any, theta: float) -> tuple[Any, float]:
    """For a simulation at θ: the prior from a new origin, and that origin, which is θ or else 0."""
    moved = _moved(with_real_leaves(prior), theta) if is_shift(family) else None
    return (prior, 0.0) if moved is None else (moved, theta)


def check_spacing(family: Any, theta: float, finest: float) -> None:
    """Refuse a simulation at a θ where floats are farther apart than it must resolve."""
    if theta and is_shift(family) and np.spacing(abs(theta)) > finest:
        raise ValueError(
            f"floats near theta = {theta:g} are too coarse to hold the simulated data; "
            "measure theta and the prior from a nearer origin"
        )
