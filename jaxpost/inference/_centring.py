"""Move a problem about a location to 0, where floats are finest."""

from typing import Any

import numpy as np

from jaxpost import families, priors
from jaxpost.engine import with_real_leaves
from jaxpost.priors import nearest_atom


def is_shift(family: Any) -> bool:
    """Whether an observation is θ plus an error whose law is free of θ."""
    is_location = isinstance(family, families.AbstractLocation | families.Normal)
    return is_location and not isinstance(family, families.UniformScale)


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
    """The prior from a new origin, and that origin: θ if the problem can be moved, or else 0."""
    moved = _moved(with_real_leaves(prior), theta) if is_shift(family) else None
    return (prior, 0.0) if moved is None else (moved, theta)


def check_spacing(family: Any, theta: float, finest: float) -> None:
    """Refuse a simulation at a θ where floats are farther apart than it must resolve."""
    if theta and is_shift(family) and np.spacing(abs(theta)) > finest:
        raise ValueError(
            f"floats near theta = {theta:g} are too coarse to hold the simulated data; "
            "measure theta and the prior from a nearer origin"
        )
