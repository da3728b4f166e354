"""The posterior along actual data: a user's own, or seeded draws."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_key,
    as_real,
    broadcasting,
    cellwise,
    enforce,
    is_traced,
    namespace,
    nan_where_invalid,
    vector_field,
    whole,
    with_trailing_axes,
)
from jaxpost.expectation import as_n_max
from jaxpost.families import AbstractFamily, Normal
from jaxpost.law._centring import centred_at
from jaxpost.law._experiment import Experiment, experiment_of
from jaxpost.law._predictive import ANY_THETA, as_measure
from jaxpost.numerics import Split, nonzero
from jaxpost.priors import AbstractPrior

_CHUNK = 64
_MAX_DRAWS = 10**8
_MOST_ROUNDING = 2e-8  # Relative, of a posterior. The likely error is a tenth of this estimate.
_COARSEST_DRAW = 1e-3  # The spacing of the floats at a drawn θ, in deviations of the data's mean.


class Totals(eqx.Module):
    experiment: Experiment
    centre: Array
    n: Array = vector_field()
    total: Array = vector_field()
    """Of the observations less the centre."""


def _values(data: Totals, _: int) -> Array:
    """The posterior, or NaN for data that the prior rules out."""
    experiment, n = data.experiment, nonzero(data.n)
    contrast = experiment.hypothesis.contrast(experiment.family, experiment.prior)
    family = centred_at(experiment.family, data.centre)
    likelihood = family.likelihood_near_peak(
        n, Split(family.summary(data.total, n)), contrast.landmarks
    )
    first, second = (x.to_log() for x in contrast.marginals(likelihood))
    level = jnp.where(data.n > 0, first - second, contrast.prior_log_odds)
    error = EPSILON * jnp.nan_to_num(jnp.abs(first) + jnp.abs(second), posinf=0.0)
    spread = contrast.value(level + error) - contrast.value(level - error)
    is_lost = spread > _MOST_ROUNDING * contrast.value(level)
    is_known = jnp.where(data.n > 0, ~is_lost, experiment.prior.is_proper_for(family))
    return jnp.where(is_known, contrast.value(level), jnp.nan) + contrast.guard


def _along(experiment: Experiment, n: np.ndarray, totals: Array, centre: Array) -> Array:
    """The posteriors for totals whose last axis goes with n. That of their centre has length 1."""
    xp, width = namespace(experiment, totals), 1 if len(n) == 1 else _CHUNK
    chunks = -(-len(n) // width)
    index = np.minimum(np.arange(chunks * width), len(n) - 1).reshape(chunks, width)
    experiment, totals = with_trailing_axes(experiment, 1), xp.asarray(totals)
    data = Totals(experiment, centre, n[index], totals[..., index])
    values = cellwise(_values, (width,))(data)
    return values.reshape(*values.shape[:-2], chunks * width)[..., : len(n)]


def _running_totals(x: Array) -> Array:
    return namespace(x).pad(x.cumsum(axis=-1), [(0, 0)] * (x.ndim - 1) + [(1, 0)])


def _without_truth_values(x: ArrayLike) -> ArrayLike:
    """True and False are a success and a failure."""
    # Lists that mix them with numbers, and traced ones, are converted as any others are.
    with contextlib.suppress(ValueError, jax.errors.TracerArrayConversionError):
        if (array := np.asarray(x)).dtype == bool:
            return array.astype(float)
    return x


def observations(family: AbstractFamily, x: ArrayLike) -> tuple[Array, Requirement]:
    x = as_real("x", _without_truth_values(x))
    if x.ndim == 0:
        raise ValueError("x must list the observations along its last axis, but it is one number")
    return x, family.observable(x)


def _possible(values: Array, rank: int) -> Requirement:
    demand = (
        "have a value, which needs data that the prior allows, some data if it is improper, "
        "and data not so far from both rivals that rounding decides between them"
    )
    return Requirement("the posterior", values, values == values, demand, rank)


@broadcasting
def posterior(
    family: AbstractFamily,
    prior: AbstractPrior,
    hypothesis: Any,
    x: ArrayLike,
    *,
    running: bool = False,
) -> jax.Array:
    """The posterior of a hypothesis, as in `posterior_law`, after the observations x.

    Parameters
    ----------
    x
        Its last axis runs over observations, and the others are batch axes.
    running
        Give the posterior after each of 0, 1, … observations, along a last axis.

    Examples
    --------
    >>> from jaxpost import Interval, families, priors
    >>> print(f"{posterior(families.Bernoulli(), priors.Beta(1, 1), Interval(0.5, 1), [1, 1]):.4f}")
    0.8750
    """
    experiment, valid = experiment_of(family, prior, hypothesis, ANY_THETA)
    x, fits = observations(experiment.family, x)
    valid, sizes = valid & enforce([fits]), np.arange(x.shape[-1] + 1.0)
    centre = np.zeros(1)
    if isinstance(family, Normal) and x.shape[-1]:
        centre = jax.lax.stop_gradient(x[..., :1]) if is_traced(x) else x[..., :1]
    totals = _running_totals(x - centre) if running else (x - centre).sum(axis=-1, keepdims=True)
    values = _along(experiment, sizes if running else sizes[-1:], totals, centre)
    # With an improper prior there is no posterior before the first observation.
    enforce([_possible(values[..., int(running and x.shape[-1] > 0) :], 1)])
    return (
        nan_where_invalid(values, valid, 1) if running else nan_where_invalid(values[..., 0], valid)
    )


class _Draws(eqx.Module):
    family: AbstractFamily
    truth: Any
    key: Array = vector_field()
    length: int = eqx.field(static=True, default=0)


def _sample(draws: _Draws, _: int) -> Array:
    """The centre, and then the observations less that."""
    choice, data = jax.random.split(jax.random.wrap_key_data(draws.key, impl="threefry2x32"))
    family, truth = draws.family, as_measure(draws.family, draws.truth)
    theta = truth.split_sample(choice)
    if not isinstance(family, Normal):
        return jnp.append(0.0, family.sample(data, theta.value, (draws.length,)))
    centre = jax.lax.stop_gradient(theta.value)
    x = family.sample(data, theta.minus(centre), (draws.length,))
    if not all(slab.is_closed_form for slab in truth.slabs):
        # Such a density gives its draws as plain floats.
        is_coarse = EPSILON * jnp.abs(centre) * draws.length**0.5 > _COARSEST_DRAW * family.sigma
        x = jnp.where(is_coarse, jnp.nan, x)
    return jnp.append(centre, x)


@broadcasting
def posterior_paths(
    key: Any,
    family: AbstractFamily,
    prior: AbstractPrior,
    hypothesis: Any,
    truth: Any,
    n_max: int,
    paths: int = 1,
) -> jax.Array:
    """Seeded paths of the posterior over n = 0 … n_max, with the arguments of `posterior_law`.

    `key` is a JAX key or an integer. If `truth` is a prior, each path draws its own θ from it.

    Returns
    -------
    The batch's shape, then `paths`, then n. The problems of a batch share their random numbers.
    """
    experiment, valid = experiment_of(family, prior, hypothesis, truth)
    last = int(as_n_max(n_max))
    enforce([whole("paths", as_real("paths", paths), 1, _MAX_DRAWS // (last + 1))])
    key = as_key(key)
    keys = jax.random.bits(key, (int(paths), 2), np.uint32)
    experiment = with_trailing_axes(experiment, 1)
    x = cellwise(_sample, (last + 1,))(_Draws(experiment.family, experiment.truth, keys, last))
    demand = "be drawn where floats are far finer than the deviation of the data's mean"
    enforce([Requirement("theta", x[..., 0], ~namespace(x).isnan(x[..., -1]), demand)])
    values = _along(experiment, np.arange(last + 1.0), _running_totals(x[..., 1:]), x[..., :1])
    enforce([_possible(values[..., 1:], 1)])
    return nan_where_invalid(values, valid, 2)
