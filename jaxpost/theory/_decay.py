"""The exponential rate at which ψ decays under a discrete prior.

Data that look as if they came from θ have the chance exp(−n·KL(θ ‖ θ1)), and then leave θ0 behind
the likeliest atom by n·(KL(θ ‖ θ0) − min_j KL(θ ‖ θ_j)). The rate is the least sum of the two. That
sum is convex in the mean of the data, and rises outside the interval from θ0 to θ1.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array, ArrayLike, broadcasting, elementwise, enforce, nan_where_invalid
from jaxpost.expectation import Problem
from jaxpost.families import AbstractFamily, Normal
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Split, as_root, bisect, slope
from jaxpost.priors import AbstractPrior

_ATOMS_AT_ONCE = 2**14


def _rate(problem: Problem) -> Array:
    family, theta1 = problem.family, problem.theta1
    measure = problem.prior.measure(family)
    theta0, mass, _ = measure.target(problem.theta0)
    atoms = measure.atoms
    if isinstance(family, Normal):  # Far from 0, the floats between the atoms are too coarse.
        centre = lax.stop_gradient(theta0)
        atoms, theta0, theta1 = atoms - centre, theta0 - centre, theta1 - centre
    is_live = measure.weights.live_log > -jnp.inf

    def costs(theta: Array, rivals: Array) -> Array:
        """KL(θ ‖ θ1) + KL(θ ‖ θ0) − KL(θ ‖ rival)."""
        likelihood = family.likelihood(theta, 1.0, Split(family.statistic(theta, 1.0).guess))
        if isinstance(likelihood, AbstractKernel):  # Any excess is the rounding of the mean.
            likelihood = eqx.tree_at(lambda kernel: kernel.excess, likelihood, 0.0)

        def divergence(other: Array) -> Array:
            return -likelihood.ratio(Split(other)).to_log()

        lead = jnp.where(rivals == theta0, 0.0, divergence(theta0) - divergence(rivals))
        return divergence(theta1) + lead

    def leader(theta: Array) -> Array:
        each = jnp.nan_to_num(costs(theta, atoms), nan=-jnp.inf, posinf=jnp.inf)
        return jnp.where(is_live, each, -jnp.inf).argmax()

    def cost(theta: Array, atom: Array) -> Array:
        return costs(theta, atoms[atom])

    def is_rising(theta: Array) -> Array:
        return slope(lambda x: cost(x, leader(theta)), theta) > 0

    ends = jnp.minimum(theta0, theta1), jnp.maximum(theta0, theta1)
    below, above = bisect(is_rising, *ends)
    left, right = leader(below), leader(above)

    def level(theta: Array) -> Array:
        return slope(lambda x: cost(x, right), theta)

    def balance(theta: Array) -> Array:
        """0 where one atom's cost is least, or where two atoms' costs cross."""
        return jnp.where(left == right, level(theta), cost(theta, right) - cost(theta, left))

    # Data from an end of the range can only look like that end.
    inner = family.space.interior
    is_free = inner.contains(theta0) & inner.contains(theta1) & (theta0 != theta1)
    best = as_root(lambda x: jnp.where(is_free, balance(x), x), above)
    best = jnp.where(is_free, best, jnp.where(inner.contains(theta0), theta1, theta0))
    rate = cost(best, jnp.where(is_free, right, leader(lax.stop_gradient(best))))

    # The best θ lies between two floats, which matters if θ0 and θ1 are close.
    step = jnp.clip(-balance(above) / slope(balance, above), below - above, 0.0)
    gain = lax.stop_gradient(step * (level(above) + step * slope(level, above) / 2))
    rate += jnp.where(is_free & jnp.isfinite(gain), gain, 0.0)
    rate = jnp.where(atoms[leader(lax.stop_gradient(theta1))] == theta0, 0.0, rate)
    return rate + jnp.where(mass.live_log == -jnp.inf, jnp.inf, 0.0)


@broadcasting
def decay_rate(
    family: AbstractFamily, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike
) -> jax.Array:
    """The limit of −log ψ(n) / n for a discrete prior. It is ∞ if ψ is 0.

    It is 0 when no atom is nearer to θ1 than θ0 is, and it does not depend on the positive weights.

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
    valid = enforce(problem.requirements())
    most = max(_ATOMS_AT_ONCE // problem.prior.listed_atoms().shape[-1], 1)
    return nan_where_invalid(elementwise(_rate, problem, most), valid)
