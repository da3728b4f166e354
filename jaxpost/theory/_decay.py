"""The exponential rate at which ψ decays under a discrete prior.

Data that look as if they came from θ have the chance exp(−n·KL(θ ‖ θ1)), and then give θ0 the
posterior exp(−n·(KL(θ ‖ θ0) − min_j KL(θ ‖ θ_j))). The rate is the least sum of the two exponents.
That sum is convex in the mean of the data, and rises outside the interval from θ0 to θ1.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array, ArrayLike, Batch, Derivative, Map, Method, as_result
from jaxpost.expectation import Problem
from jaxpost.families import AbstractFamily
from jaxpost.kernels import AbstractKernel, NormalKernel
from jaxpost.numerics import Split, bisect, polished
from jaxpost.priors import AbstractPrior

_ATOMS_AT_ONCE = 256  # Over all the problems of a tile. They fill the vectors of a CPU many times.


class _Costs(NamedTuple):
    """KL(θ ‖ θ1) + KL(θ ‖ θ0) − KL(θ ‖ θ_j) for each atom. The rate is min over θ of max over j."""

    family: AbstractFamily
    theta0: Array
    theta1: Array
    atoms: Array

    def at(self, theta: Array) -> Array:
        family, theta0, theta1, atoms = self
        likelihood = family.likelihood(theta, 1.0, Split(family.statistic(theta, 1.0).guess))
        if isinstance(likelihood, AbstractKernel):  # Any excess is the rounding of the mean.
            likelihood = eqx.tree_at(lambda kernel: kernel.excess, likelihood, 0.0)
        divergences = -likelihood.ratio(Split(jnp.hstack([theta1, theta0, atoms]))).to_log()
        return divergences[0] + jnp.where(atoms == theta0, 0.0, divergences[1] - divergences[2:])

    def with_slopes(self, theta: Array) -> tuple[Array, Array]:
        return jax.jvp(self.at, (theta,), (jnp.ones_like(theta),))


def _rate(problem: Problem, order: int) -> Array:
    family, measure = problem.family, problem.prior.measure(problem.family)
    theta0, mass, _ = measure.target(problem.theta0)
    # Normal data can be moved to 0. Far from there, the floats between the atoms are too coarse.
    centre = lax.stop_gradient(theta0) if family.kernel is NormalKernel else 0.0
    costs = _Costs(family, *(x - centre for x in (theta0, problem.theta1, measure.atoms)))
    still, is_live = lax.stop_gradient(costs), measure.weights.live_log > -jnp.inf
    _, theta0, theta1, atoms = still

    def likeliest(values: Array) -> Array:
        return jnp.where(is_live, jnp.fmax(values, -1e300), -jnp.inf).argmax(axis=-1)

    def is_rising(theta: Array) -> Array:
        values, slopes = still.with_slopes(theta)
        return slopes[likeliest(values)] > 0

    below, above = bisect(is_rising, jnp.minimum(theta0, theta1), jnp.maximum(theta0, theta1))
    # Data from an end of the range can only look like that end.
    inner = family.space.interior
    is_free = inner.contains(theta0) & inner.contains(theta1) & (theta0 != theta1)
    end = jnp.where(inner.contains(theta0), costs.theta1, costs.theta0)
    points = lax.stop_gradient(jnp.stack([below, jnp.where(is_free, above, end), theta1]))
    (values, slopes), (_, bends) = jax.jvp(jax.vmap(still.with_slopes), (points,), (jnp.ones(3),))
    left, right, at_truth = likeliest(values)

    def balance(values: Array, slopes: Array) -> Array:
        """0 where one atom's cost is least, or where two atoms' costs cross."""
        return jnp.where(left == right, slopes[right], values[right] - values[left])

    rate = values[1, right]
    if order:
        best = polished(lambda x: balance(*costs.with_slopes(x)), above, order)
        rate = costs.at(jnp.where(is_free, best, end))[right]

    # The best θ lies between two floats, which matters if θ0 and θ1 are close.
    step = -balance(values[1], slopes[1]) / balance(slopes[1], bends[1])
    step = jnp.clip(step, below - above, 0.0)
    gain = step * (slopes[1, right] + step * bends[1, right] / 2)
    rate += jnp.where(is_free & jnp.isfinite(gain), gain, 0.0)
    rate = jnp.where(atoms[at_truth] == theta0, 0.0, rate)
    return rate + jnp.where(mass.live_log == -jnp.inf, jnp.inf, 0.0)


def _methods(batch: Batch, derivative: Derivative) -> list[Method]:
    most = max(_ATOMS_AT_ONCE // batch.problem.prior.listed_atoms().shape[-1], 1)
    strips = min(1 << (batch.size - 1).bit_length(), most)
    return [Method.of_formula("least divergence", _rate, derivative, strips)]


_DECAY_RATE = Map(_methods, requirements=Problem.requirements)


def decay_rate(
    family: AbstractFamily, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike
) -> jax.Array:
    """The limit of −log ψ(n) / n for a discrete prior. It is ∞ if ψ is 0.

    With atoms θ_j it is the least over θ of KL(θ ‖ θ1) + KL(θ ‖ θ0) − min_j KL(θ ‖ θ_j). So it is 0
    when no atom is nearer to θ1 than θ0 is, and it does not depend on the positive weights.

    Parameters
    ----------
    family
        A one-parameter exponential family.
    prior, theta0, theta1
        As for `log_psi`, with a discrete prior.

    Returns
    -------
    An array with the broadcast shape of all the parameters.

    Examples
    --------
    With two atoms it is their Chernoff information, here −log 0.6:

    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.1, 0.9], weights=[1, 1])
    >>> print(f"{decay_rate(families.Bernoulli(), prior, 0.1, 0.9):.6f}")
    0.510826
    """
    problem = Problem.of(family, prior, theta0, theta1)
    if not problem.prior.is_discrete:
        raise ValueError(
            "decay_rate needs a discrete prior; with a density see jaxpost.log_psi_asymptotic"
        )
    if not isinstance(family, AbstractFamily):
        raise ValueError(
            f"decay_rate needs a one-parameter exponential family, not {type(family).__name__}"
        )
    return as_result(_DECAY_RATE(problem))
