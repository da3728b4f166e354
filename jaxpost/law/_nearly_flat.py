"""What nearly flat log odds need: their small changes kept, and their true rounding known."""

from typing import Any

import jax.numpy as jnp

from jaxpost.engine import EPSILON, Array
from jaxpost.families import AbstractFamily
from jaxpost.numerics import Split, log1p, slope
from jaxpost.priors import Measure, Normal


def small_log_mean(measure: Measure, likelihood: Any) -> tuple[Array, Array]:
    """The log of the mean likelihood ratio, and the size of the terms that made it.

    While that size is small, so is the error, where a sum of ratios near 1 would err by 1e-16.
    """
    shares = (measure.weights / measure.weights.sum()).to_float()[:, None]
    terms = shares * jnp.expm1(measure.ratios(likelihood).to_log())
    terms = jnp.where(shares == 0, 0.0, terms)
    return log1p(terms.sum(axis=0)), jnp.abs(terms).sum(axis=0)


def is_normal(measure: Measure) -> bool:
    """Whether it is one whole normal density."""
    slabs = measure.slabs
    is_single = not len(measure.atoms) and len(slabs) == 1 and slabs[0].is_closed_form
    return is_single and isinstance(getattr(slabs[0], "prior", None), Normal)


def between_normals(first: Any, second: Any, likelihood: Any) -> tuple[Array, Array]:
    """The log Bayes factor of two normal priors, and the size of the terms that made it.

    It is written in the differences of their parameters, so it keeps its digits if they are close.
    """
    shift, spread = (
        first.mu - second.mu,
        (first.sigma - second.sigma) * (first.sigma + second.sigma),
    )
    own, other = (prior.sigma**2 + 1 / likelihood.precision for prior in (first, second))
    excess = (likelihood.pivot - second.mu) + likelihood.excess
    terms = (
        -log1p(spread / other) / 2,
        shift * excess / own,
        -(shift**2) / (2 * own),
        excess**2 * spread / (2 * own * other),
    )
    # The logarithm magnifies the rounding of its argument where the first prior is far narrower.
    return sum(terms), sum(map(jnp.abs, (*terms, spread / own)))


def rounding_of_atoms(
    family: AbstractFamily,
    measure: Measure,
    log_marginal: Array,
    likelihood: Any,
    n: Array,
    u: Split,
) -> Array:
    """How far the log marginal moves with the last bit of each atom.

    A user who writes 0.9 and 0.1 means a tie at n/2 successes, which the nearest floats miss.
    """
    if not len(atoms := measure.atoms):
        return 0.0
    joint = Measure(atoms, (), measure.weights[: len(atoms)]).joint(likelihood)
    # In an exponential family the score is (u − mean) · mean′ / variance. Here it is that in log θ.
    _, _, means, deviations = family.statistic(atoms, n)
    rates = atoms * slope(lambda theta: family.statistic(theta, n).guess, atoms) / deviations**2
    scores = (u.value - means[:, None]) * rates[:, None]
    moves = jnp.exp(joint.to_log() - log_marginal) * jnp.abs(scores)
    # An atom on an end of the range is exact.
    return EPSILON / 2 * jnp.where(jnp.isfinite(moves), moves, 0.0).sum(axis=0)
