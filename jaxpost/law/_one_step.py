"""The expected posterior after one more observation: equations (13) and (14)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    as_result,
    broadcasting,
    cellwise,
    enforce,
    nan_where_invalid,
)
from jaxpost.families import AbstractFamily, Bernoulli
from jaxpost.inference import checked_data, origin_near
from jaxpost.law._centring import centred_at
from jaxpost.law._experiment import Experiment, experiment_of
from jaxpost.law._hypotheses import Point
from jaxpost.law._predictive import guard_edges
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import AbstractPrior

_NO_DATA = 1e-30  # As a sample size, it changes no posterior and yet can be divided by.


class OneStep(NamedTuple):
    """Each field has the batch's shape."""

    posterior: jax.Array
    """Of θ0, given the data so far."""
    expected: jax.Array
    """Its expectation after one more observation, drawn under θ1."""
    factor: jax.Array
    """Their ratio. For Bernoulli data it is V(`mean`) of (13)."""
    mean: jax.Array
    """The posterior mean of θ."""
    is_between: jax.Array
    """Whether `mean` is between θ0 and θ1. For Bernoulli data that is when `factor` ≤ 1."""


class _SoFar(eqx.Module):
    experiment: Experiment
    n: Array
    origin: Array
    total: Array
    """Of the observations less the origin."""


def _one_step(data: _SoFar, _: int) -> Array:
    experiment, n, total = data.experiment, data.n, data.total
    family, theta1 = centred_at(experiment.family, data.origin), experiment.truth
    measure = experiment.prior.measure(experiment.family)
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
    shift = jnp.where(shares == 0, 0.0, shares * measure.shifts(likelihood)[0]).sum()
    now = now[0].where(n > 0, Scaled(0.0))
    results = target.prior * now, target.prior * later, later / now
    return jnp.stack([*(x.to_float() for x in results), target.theta + shift, shift]) + guard_edges(
        family, measure
    )


@broadcasting
def one_step(
    family: AbstractFamily, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, x: ArrayLike
) -> OneStep:
    """The expected posterior of θ0 after one more observation under θ1, given x so far: (14).

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `psi`, with a family that `posterior_law` takes.
    x
        Its last axis runs over the observations so far, of which there may be none.

    Returns
    -------
    A `OneStep`, whose fields have the shape of x without its last axis, broadcast with the
    parameters.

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
    observed, is_observable = checked_data(family, prior, x, is_any_size=True)
    sample, point, valid = observed.x, as_real("theta0", theta0), valid & is_observable
    if not (sample.shape[-1] or experiment.prior.is_proper_for(family)):
        raise ValueError("x must hold an observation, since the prior is improper")
    origin = origin_near(family, point)
    total = (sample - origin[..., None]).sum(axis=-1)
    values = cellwise(_one_step, (5,))(
        _SoFar(experiment, np.array(1.0 * sample.shape[-1]), origin, total)
    )
    demand = "be possible under theta0, where the prior must be finite"
    valid = valid & enforce(
        [
            Requirement(
                "the sum of x", sample.sum(axis=-1), (abs(values) < np.inf).all(axis=-1), demand
            )
        ]
    )
    now, later, factor, mean, shift = (nan_where_invalid(values[..., i], valid) for i in range(5))
    between = shift * (shift - (experiment.truth - point)) <= 0
    return OneStep(now, later, factor, mean, as_result(between))


@broadcasting
def v_factor(theta0: ArrayLike, theta1: ArrayLike, y: ArrayLike) -> jax.Array:
    """V(y) = θ0·θ1 / y + (1 − θ0)(1 − θ1) / (1 − y), of (13). It is below 1 between θ0 and θ1.

    Parameters
    ----------
    theta0, theta1
        Chances of success.
    y
        The posterior mean of θ, strictly between 0 and 1.

    Returns
    -------
    The broadcast shape of the three.

    Examples
    --------
    >>> print(f"{v_factor(0.2, 0.5, 0.4):.4f}")
    0.9167
    """
    first, second, mean = map(as_real, ("theta0", "theta1", "y"), (theta0, theta1, y))
    coin = Bernoulli()
    inside = Requirement("y", mean, coin.space.interior.contains(mean), "be between 0 and 1")
    valid = enforce([*coin.fit("theta0", first), *coin.fit("theta1", second), inside])
    return nan_where_invalid(first * second / mean + (1 - first) * (1 - second) / (1 - mean), valid)
