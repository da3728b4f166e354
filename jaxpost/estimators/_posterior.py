"""The posterior density (1) and its mean (2), for batches of samples."""

from typing import Any

import jax
import numpy as np

from jaxpost import families
from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    namespace,
    nan_where_invalid,
)
from jaxpost.estimators._singularities import settled_rate
from jaxpost.inference import (
    Observed,
    Status,
    as_family,
    as_observations,
    checked_data,
    log_posterior_at,
    refuse,
    summarise,
)
from jaxpost.numerics import Split
from jaxpost.priors import AbstractPrior


def _is_held(data: Observed, variance: Array, status: Array) -> Array:
    """Where a variance that exists has survived rounding, overflow and underflow."""
    name, is_free = "the posterior variance", status != Status.VARIANCE
    has_atoms = bool(data.prior.listed_atoms().size)
    kept = "keep its digits, which data so far out, or so far from 0 for their spread, rule out"
    return enforce(
        [
            Requirement(name, variance, is_free | (variance == variance), kept),
            Requirement(
                name, variance, is_free | (variance > 0) | has_atoms, "be at least 2.3e-308"
            ),
            Requirement(name, variance, is_free | (variance < np.inf), "be at most 1.8e308"),
        ]
    )


@broadcasting
def posterior_mean(family: families.AbstractModel, prior: AbstractPrior, x: ArrayLike) -> jax.Array:
    """The generalized Bayes estimate (2). With a location family and `Flat` it is Pitman's.

    Parameters
    ----------
    prior
        It may be improper: `Flat`, or a `Density` that is not integrable.
    x
        Its last axis runs over observations, and the others are batch axes.

    Raises
    ------
    ValueError
        If the data are impossible, the posterior is improper or it has no mean. Traced input gives
        NaN there.

    Examples
    --------
    >>> print(f"{posterior_mean(families.Laplace(), priors.Flat(), [-1, 0.5, 3]):.9f}")
    0.617836109
    """
    data, valid = checked_data(family, prior, x)
    mean, _, status = summarise(data)
    return nan_where_invalid(mean, valid & refuse(status, Status.MEAN))


@broadcasting
def summary(
    family: families.AbstractModel, prior: AbstractPrior, x: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The posterior mean and standard deviation, from one pass. The latter may be ∞."""
    data, valid = checked_data(family, prior, x)
    mean, variance, status = summarise(data)
    xp, valid = namespace(variance), valid & refuse(status, Status.MEAN)
    valid = valid & _is_held(data, variance, status)
    return nan_where_invalid(mean, valid), nan_where_invalid(
        xp.where(status == Status.VARIANCE, xp.sqrt(variance), np.inf), valid
    )


@broadcasting
def posterior_variance(
    family: families.AbstractModel, prior: AbstractPrior, x: ArrayLike
) -> jax.Array:
    """The variance of the posterior, with the arguments of `posterior_mean`."""
    data, valid = checked_data(family, prior, x)
    _, variance, status = summarise(data)
    valid = valid & refuse(status, Status.VARIANCE)
    return nan_where_invalid(variance, valid & _is_held(data, variance, status))


def density_at(family: Any, prior: Any, x: ArrayLike, theta: Split) -> jax.Array:
    data, valid = checked_data(family, prior, x)
    enforce([Requirement("theta", theta.value, theta.value == theta.value, "be a number")])
    logs, status = log_posterior_at(data, theta)
    valid = valid & refuse(status, Status.MASS)
    return nan_where_invalid(namespace(logs).exp(logs), valid, np.ndim(theta.value))


@broadcasting
def posterior_density(
    family: families.AbstractModel, prior: AbstractPrior, x: ArrayLike, theta: ArrayLike
) -> jax.Array:
    """The density (1), or at an atom its probability. The shape of `theta` follows the batch's."""
    return density_at(family, prior, x, Split(as_real("theta", theta), np.zeros(())))


@broadcasting
def rescaled_density(
    family: families.AbstractModel,
    prior: AbstractPrior,
    x: ArrayLike,
    theta0: ArrayLike,
    u: ArrayLike,
) -> jax.Array:
    """ηₙ(u) = pₙ(θ0 + u / φ(n)) / φ(n), for one θ0, with φ from `rate`."""
    family, x, theta0 = as_family(family), as_observations(x), as_real("theta0", theta0)
    if theta0.ndim or broadcast_batch_shapes(family):
        raise ValueError("rescaled_density takes one family and one theta0")
    factor = settled_rate(family, theta0).at(x.shape[-1] if x.ndim else 1)
    return density_at(family, prior, x, Split(theta0, as_real("u", u) / factor)) / factor
