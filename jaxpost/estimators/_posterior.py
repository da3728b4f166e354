"""The posterior's mean (2), variance, density (1) and quantiles, for batches of samples."""

from typing import NamedTuple

import jax
import numpy as np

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
from jaxpost.families import AbstractModel
from jaxpost.inference import (
    AbstractQuery,
    At,
    Observed,
    Quantile,
    Status,
    as_family,
    as_observations,
    ask,
    checked_data,
    moments,
    refuse,
)
from jaxpost.priors import AbstractPrior

# So many points of a density share one integral of the posterior. There are few choices, so that
# few programs compile, and the cost of a derivative in the points grows as the square of the last.
_POINTS_AT_ONCE = 1, 16, 128, 1024
_MOST_PAIRS = 2**22  # Of a point and an atom, which are compared: 32 MB of floats.


def _is_held(data: Observed, variance: Array, status: Array) -> Array:
    """Where a variance that exists has survived rounding, overflow and underflow."""
    kept = "keep its digits, which data so far out, or so far from 0 for their spread, rule out"
    demands = {
        kept: variance == variance,
        "be at least 2.3e-308": (variance > 0) | bool(data.prior.listed_atoms().size),
        "be at most 1.8e308": variance < np.inf,
    }
    return enforce(
        Requirement("the posterior variance", variance, holds | (status != Status.VARIANCE), demand)
        for demand, holds in demands.items()
    )


@broadcasting
def posterior_mean(family: AbstractModel, prior: AbstractPrior, x: ArrayLike) -> jax.Array:
    """The generalized Bayes estimate (2): ∫ θ·π(θ) Π f(xᵢ, θ) dθ / ∫ π(θ) Π f(xᵢ, θ) dθ.

    With a location family and `Flat` it is Pitman's estimate.

    Parameters
    ----------
    family
        Any family whose θ is a number.
    prior
        It may be improper: `Flat`, or a `Density` that is not integrable.
    x
        Its last axis runs over 1 to 10⁶ observations, and the others are batch axes.

    Returns
    -------
    The batch's shape: that of x without its last axis, broadcast with the parameters.

    Raises
    ------
    ValueError
        If the data are impossible, the posterior is improper or it has no mean. Traced input gives
        NaN there.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{posterior_mean(families.Laplace(), priors.Flat(), [-1, 0.5, 3]):.9f}")
    0.617836109
    """
    data, valid = checked_data(family, prior, x)
    mean, _, status = moments(data)
    return nan_where_invalid(mean, valid & refuse(status, Status.MEAN))


@broadcasting
def summary(
    family: AbstractModel, prior: AbstractPrior, x: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The posterior mean and standard deviation, from one pass.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`.

    Returns
    -------
    Two arrays of the batch's shape. The standard deviation is ∞ where the tails are too heavy.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(*(f"{v:.4f}" for v in summary(families.Bernoulli(), priors.Beta(1, 1), [1, 1])))
    0.7500 0.1936
    """
    data, valid = checked_data(family, prior, x)
    mean, variance, status = moments(data)
    xp, valid = namespace(variance), valid & refuse(status, Status.MEAN)
    valid = valid & _is_held(data, variance, status)
    deviation = xp.where(status == Status.VARIANCE, xp.sqrt(variance), np.inf)
    return nan_where_invalid(mean, valid), nan_where_invalid(deviation, valid)


@broadcasting
def posterior_variance(family: AbstractModel, prior: AbstractPrior, x: ArrayLike) -> jax.Array:
    """E[(θ − E[θ | x])² | x]. It is an error, or NaN under tracing, if that is infinite.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`.

    Returns
    -------
    The batch's shape.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{posterior_variance(families.Bernoulli(), priors.Beta(1, 1), [1, 1]):.4f}")
    0.0375
    """
    data, valid = checked_data(family, prior, x)
    _, variance, status = moments(data)
    valid = valid & refuse(status, Status.VARIANCE)
    return nan_where_invalid(variance, valid & _is_held(data, variance, status))


def _answers(data: Observed, valid: Array, queries: AbstractQuery, each_valid: Array) -> jax.Array:
    """The batch's shape, and then that of the mask of the argument that the queries list."""
    values, status = (found[..., : each_valid.size] for found in ask(data, queries))
    valid = valid[..., None] & each_valid.ravel() & refuse(status, Status.MASS, trailing=1)
    return nan_where_invalid(values, valid).reshape(values.shape[:-1] + each_valid.shape)


def _density(data: Observed, valid: Array, theta: Array, offset: Array = None) -> jax.Array:
    place = theta if offset is None else theta + offset
    enforce([Requirement("theta", place, place == place, "be a number")])
    most = _MOST_PAIRS // max(data.prior.listed_atoms().shape[-1], 1)
    widths = [width for width in _POINTS_AT_ONCE if width <= most]
    width = next((width for width in widths if width >= place.size), widths[-1])
    index = np.arange(-(-place.size // width) * width).reshape(-1, width).clip(0, place.size - 1)
    parts = jax.tree.map(lambda x: x.ravel()[index % x.size], (theta, offset))
    return _answers(data, valid, At(*parts), place == place)


@broadcasting
def posterior_density(
    family: AbstractModel, prior: AbstractPrior, x: ArrayLike, theta: ArrayLike
) -> jax.Array:
    """The density (1), π(θ) Π f(xᵢ, θ) over its integral; or at an atom, its probability.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`.
    theta
        Points of any shape. The density is 0 at those outside the family's range.

    Returns
    -------
    The batch's shape, followed by the shape of `theta`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{posterior_density(families.Bernoulli(), priors.Beta(1, 1), [1, 1], 0.5):.4f}")
    0.7500
    """
    return _density(*checked_data(family, prior, x), as_real("theta", theta))


@broadcasting
def rescaled_density(
    family: AbstractModel, prior: AbstractPrior, x: ArrayLike, theta0: ArrayLike, u: ArrayLike
) -> jax.Array:
    """ηₙ(u) = pₙ(θ0 + u / φ(n)) / φ(n), where pₙ is the posterior density and φ is from `rate`.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`, but with one family and not a batch.
    theta0
        One concrete number.
    u
        Points of any shape.

    Returns
    -------
    The batch's shape, followed by the shape of `u`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{rescaled_density(families.Normal(1), priors.Flat(), [-1, 1], 0, 0):.4f}")
    0.3989
    """
    family, sample, origin = as_family(family), as_observations(x), as_real("theta0", theta0)
    if origin.ndim or broadcast_batch_shapes(family):
        raise ValueError("rescaled_density takes one family and one theta0")
    data, valid = checked_data(family, prior, sample)
    factor = settled_rate(family, origin).at(sample.shape[-1])
    return _density(data, valid, origin, as_real("u", u) / factor) / factor


def _probability(name: str, value: ArrayLike) -> tuple[Array, Array]:
    """The argument, with 1/2 for any traced number that is invalid, and the mask of the others."""
    p = as_real(name, value)
    holds = (p > 0) & (p < 1)
    enforce([Requirement(name, p, holds, "be strictly between 0 and 1")])
    return namespace(p).where(holds, p, 0.5), holds


@broadcasting
def posterior_quantile(
    family: AbstractModel, prior: AbstractPrior, x: ArrayLike, p: ArrayLike
) -> jax.Array:
    """The least t at which P(θ ≤ t | x) ≥ p.

    It is an atom of the prior wherever the distribution function jumps past p. It needs no moment
    of the posterior to exist.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`.
    p
        Probabilities of any shape, strictly between 0 and 1.

    Returns
    -------
    The batch's shape, followed by the shape of `p`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{posterior_quantile(families.Bernoulli(), priors.Beta(1, 1), [1, 1], 0.125):.4f}")
    0.5000
    """
    (data, valid), (chances, is_chance) = checked_data(family, prior, x), _probability("p", p)
    xp, flat = namespace(chances), chances.ravel()
    queries = Quantile(xp.where(flat > 0.5, 1 - flat, flat), flat > 0.5)
    return _answers(data, valid, queries, is_chance)


class CredibleInterval(NamedTuple):
    """The two ends of a credible interval. Both belong to it."""

    low: jax.Array
    high: jax.Array


@broadcasting
def credible_interval(
    family: AbstractModel, prior: AbstractPrior, x: ArrayLike, level: ArrayLike = 0.95
) -> CredibleInterval:
    """The equal-tailed interval, between the quantiles at (1 − level) / 2 and (1 + level) / 2.

    Its posterior probability is `level`, or more if an end is an atom of the prior.

    Parameters
    ----------
    family, prior, x
        As for `posterior_mean`.
    level
        Probabilities of any shape, strictly between 0 and 1.

    Returns
    -------
    `.low` and `.high`, each with the batch's shape followed by the shape of `level`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> found = credible_interval(families.Bernoulli(), priors.Beta(1, 1), [1, 1])
    >>> print(f"{found.low:.4f} {found.high:.4f}")
    0.2924 0.9916
    """
    data, valid = checked_data(family, prior, x)
    levels, is_level = _probability("level", level)
    queries = Quantile((1 - levels).repeat(2) / 2, np.tile([False, True], levels.size))
    ends = _answers(data, valid, queries, is_level[..., None].repeat(2, axis=-1))
    return CredibleInterval(ends[..., 0], ends[..., 1])
