"""The posterior along actual data: a user's own, seeded draws, and one step ahead."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array, ArrayLike, as_key, as_real, broadcasting, namespace
from jaxpost._elementwise import spoiled
from jaxpost._leaves import vector_field, with_trailing_axes
from jaxpost._validation import Requirement, enforce, whole
from jaxpost.expectation import Cellwise, as_n_max
from jaxpost.families import AbstractFamily, Bernoulli
from jaxpost.law._experiment import Experiment, experiment_of, is_proper
from jaxpost.law._hypotheses import Point
from jaxpost.law._predictive import ANY_THETA, as_measure, guard_edges
from jaxpost.numerics import Scaled, Split, nonzero
from jaxpost.priors import AbstractPrior

_CHUNK = 64
_NO_DATA = 1e-30  # As a sample size.
_MAX_DRAWS = 10**8


class _Data(eqx.Module):
    experiment: Experiment
    n: Array = vector_field()
    total: Array = vector_field()


def _values(data: _Data, _: int) -> Array:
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
    is_known = (data.n > 0) | is_proper(family, experiment.prior)
    return jnp.where(is_known, contrast.value(level), jnp.nan) + contrast.guard


def _along(experiment: Experiment, n: np.ndarray, totals: Array) -> Array:
    """The posteriors for totals whose last axis goes with n."""
    xp, chunks = namespace(experiment, totals), -(-len(n) // _CHUNK)
    index = np.minimum(np.arange(chunks * _CHUNK), len(n) - 1).reshape(chunks, _CHUNK)
    data = _Data(with_trailing_axes(experiment, 1), n[index], xp.asarray(totals)[..., index])
    values = Cellwise(_values, (_CHUNK,))(data)
    return values.reshape(*values.shape[:-2], chunks * _CHUNK)[..., : len(n)]


def _running_totals(x: Array) -> Array:
    return namespace(x).pad(x.cumsum(axis=-1), [(0, 0)] * (x.ndim - 1) + [(1, 0)])


def _observations(family: AbstractFamily, x: ArrayLike) -> tuple[Array, Requirement]:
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
    x, fits = _observations(experiment.family, x)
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


class OneStep(NamedTuple):
    """Each field has the batch's shape."""

    posterior: Array
    """Of θ0, given the data so far."""
    expected: Array
    """Its expectation after one more observation, drawn under θ1."""
    factor: Array
    """Their ratio. For Bernoulli data it is V(`mean`) of (13)."""
    mean: Array
    """The posterior mean of θ."""
    is_between: Array
    """Whether `mean` is between θ0 and θ1. For Bernoulli data that is when `factor` ≤ 1."""


def _one_step(data: _Data, _: int) -> Array:
    experiment, n, total = data.experiment, data.n[0], data.total[0]
    family, theta1, measure = (
        experiment.family,
        experiment.truth,
        experiment.prior.measure(experiment.family),
    )
    assert isinstance(experiment.hypothesis, Point)
    target = measure.target(experiment.hypothesis.theta)

    def seen_from_theta0(n: Array, total: Array) -> tuple[Any, Scaled, Scaled]:
        """The likelihood, each part's joint with it, and the posterior over the prior."""
        likelihood: Any = family.likelihood(target.theta, n, Split(family.summary(total, n)))
        joint, possible = measure.joint(likelihood), likelihood.zeros()
        return likelihood, joint, (possible / joint.sum()).where(possible.live_log > -jnp.inf)

    def summand(x: Split) -> Scaled:
        term = family.probability(theta1, 1.0, x) * seen_from_theta0(n + 1, total + x.value)[2]
        return Scaled(term.log, term.factor[None])

    statistic = family.statistic(theta1, 1.0)
    later = family.total(summand, statistic, tolerance=experiment.accuracy / 10)[0]
    likelihood, joint, now = seen_from_theta0(jnp.maximum(n, _NO_DATA), total[None])
    shares = (joint / joint.sum()).to_float()
    mean = target.theta + jnp.where(shares == 0, 0.0, shares * measure.shifts(likelihood)[0]).sum()
    now = now[0].where(n > 0, Scaled(0.0))
    results = target.prior * now, target.prior * later, later / now
    return jnp.stack([*(x.to_float() for x in results), mean]) + guard_edges(family, measure)


@broadcasting
def one_step(
    family: AbstractFamily, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, x: ArrayLike
) -> OneStep:
    """The expected posterior of θ0 after one more observation under θ1, given x so far: (14).

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.2, 0.5, 0.85], weights=[1, 1, 1])
    >>> step = one_step(families.Bernoulli(), prior, 0.2, 0.5, x=[1, 0, 1])
    >>> print(f"{step.factor:.4f} {v_factor(0.2, 0.5, step.mean):.4f}", bool(step.is_between))
    1.1820 1.1820 False
    """
    experiment, valid = experiment_of(
        family, prior, as_real("theta0", theta0), as_real("theta1", theta1)
    )
    x, fits = _observations(experiment.family, x)
    valid = valid & enforce([fits])
    if not (x.shape[-1] or is_proper(family, experiment.prior)):
        raise ValueError("x must hold an observation, since the prior is improper")
    data = _Data(experiment, np.full(1, float(x.shape[-1])), x.sum(axis=-1, keepdims=True))
    values = Cellwise(_one_step, (4,))(data)
    demand = "be possible under theta0, where the prior must be finite"
    valid = valid & enforce(
        [Requirement("the sum of x", data.total[..., 0], abs(values).max(axis=-1) < np.inf, demand)]
    )
    now, later, factor, mean = (spoiled(values[..., i], valid) for i in range(4))
    between = (mean - as_real("theta0", theta0)) * (mean - experiment.truth) <= 0
    return OneStep(now, later, factor, mean, between)


@broadcasting
def v_factor(theta0: ArrayLike, theta1: ArrayLike, y: ArrayLike) -> jax.Array:
    """V(y) = θ0·θ1 / y + (1 − θ0)(1 − θ1) / (1 − y), of (13). It is below 1 between θ0 and θ1."""
    theta0, theta1, y = map(as_real, ("theta0", "theta1", "y"), (theta0, theta1, y))
    coin = Bernoulli()
    inside = Requirement("y", y, coin.space.interior.contains(y), "be between 0 and 1")
    valid = enforce([*coin.fit("theta0", theta0), *coin.fit("theta1", theta1), inside])
    return spoiled(theta0 * theta1 / y + (1 - theta0) * (1 - theta1) / (1 - y), valid)
