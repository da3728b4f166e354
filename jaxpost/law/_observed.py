"""The posterior along actual data: a user's own, or seeded draws."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array, ArrayLike, as_key, as_real, broadcasting, namespace
from jaxpost._elementwise import spoiled
from jaxpost._leaves import vector_field, with_trailing_axes
from jaxpost._validation import Requirement, enforce, whole
from jaxpost.expectation import Cellwise, as_n_max
from jaxpost.families import AbstractFamily
from jaxpost.law._experiment import Experiment, experiment_of
from jaxpost.law._predictive import ANY_THETA, as_measure
from jaxpost.numerics import Split, nonzero
from jaxpost.priors import AbstractPrior

_CHUNK = 64
_MAX_DRAWS = 10**8


class Data(eqx.Module):
    experiment: Experiment
    n: Array = vector_field()
    total: Array = vector_field()


def _values(data: Data, _: int) -> Array:
    """The posterior, or NaN for data that the prior rules out."""
    experiment, n = data.experiment, nonzero(data.n)
    family, contrast = (
        experiment.family,
        experiment.hypothesis.contrast(experiment.family, experiment.prior),
    )
    likelihood = family.likelihood_near_peak(
        n, Split(family.summary(data.total, n)), contrast.landmarks
    )
    first, second = (x.to_log() for x in contrast.marginals(likelihood))
    level = jnp.where(data.n > 0, first - second, contrast.prior_level)
    is_known = (data.n > 0) | experiment.prior.is_proper_for(family)
    return jnp.where(is_known, contrast.value(level), jnp.nan) + contrast.guard


def _along(experiment: Experiment, n: np.ndarray, totals: Array) -> Array:
    """The posteriors for totals whose last axis goes with n."""
    xp, width = namespace(experiment, totals), 1 if len(n) == 1 else _CHUNK
    chunks = -(-len(n) // width)
    index = np.minimum(np.arange(chunks * width), len(n) - 1).reshape(chunks, width)
    data = Data(with_trailing_axes(experiment, 1), n[index], xp.asarray(totals)[..., index])
    values = Cellwise(_values, (width,))(data)
    return values.reshape(*values.shape[:-2], chunks * width)[..., : len(n)]


def _running_totals(x: Array) -> Array:
    return namespace(x).pad(x.cumsum(axis=-1), [(0, 0)] * (x.ndim - 1) + [(1, 0)])


def observations(family: AbstractFamily, x: ArrayLike) -> tuple[Array, Requirement]:
    x = as_real("x", x)
    if x.ndim == 0:
        raise ValueError("x must list the observations along its last axis, but it is one number")
    return x, family.observable(x)


def _possible(values: Array, rank: int) -> Requirement:
    demand = "have a value, which needs data that the prior allows, and some data if it is improper"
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
    totals = _running_totals(x) if running else x.sum(axis=-1, keepdims=True)
    values = _along(experiment, sizes if running else sizes[-1:], totals)
    # With an improper prior there is no posterior before the first observation.
    enforce([_possible(values[..., int(running and x.shape[-1] > 0) :], 1)])
    return spoiled(values, valid, 1) if running else spoiled(values[..., 0], valid)


class _Draws(eqx.Module):
    family: AbstractFamily
    truth: Any
    key: Array = vector_field()
    length: int = eqx.field(static=True, default=0)


def _sample(draws: _Draws, _: int) -> Array:
    choice, data = jax.random.split(jax.random.wrap_key_data(draws.key, impl="threefry2x32"))
    theta = as_measure(draws.family, draws.truth).sample(choice)
    return draws.family.sample(data, theta, (draws.length,))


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
    x = Cellwise(_sample, (last,))(_Draws(experiment.family, experiment.truth, keys, last))
    values = _along(experiment, np.arange(last + 1.0), _running_totals(x))
    enforce([_possible(values[..., 1:], 1)])
    return spoiled(values, valid, 2)
