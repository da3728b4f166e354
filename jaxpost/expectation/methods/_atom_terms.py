"""What the cells of one problem have in common, in the form that the methods for counts read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import smallness
from jaxpost.families import AbstractCountFamily
from jaxpost.numerics import Split, log

ABSENT = -1e300  # The log of a weight of 0. Unlike −∞, it can be added to ∞ without giving NaN.
# The log of a prior density cancels against that of the posterior density. Beyond this size their
# rounding would pass 1e-12.
_MAX_BASE = 3000.0
# In a derivative, k · tilt and n · drift cancel to one part in the odds, so larger odds would cost
# more than four digits.
_MAX_ODDS = 1e4

type Atomwise = Any
"""A list with an array for each atom, or one array whose first axis runs over them."""


class AtomLogs(NamedTuple):
    """Atom j against θ0: its weight times its likelihood ratio is exp(base + k·tilt + n·drift)."""

    bases: Atomwise
    tilts: Atomwise
    drifts: Atomwise


class Slab(NamedTuple):
    """For a conjugate density, the same product is exp(base) over its posterior density at θ0."""

    base: Array
    law: Any


class AtomTerms(NamedTuple):
    """The term of ψ is P_θ1(k) over the sum of the atoms' and the slabs' parts."""

    family: AbstractCountFamily
    atoms: AtomLogs
    slabs: list[Slab]
    theta0: Array
    theta1: Array
    log_odds1: Array
    """The natural parameter of θ1."""
    log_prior: Array
    depth: Array
    """The extra range, in logs, that the sum must cover for a derivative. An atom of weight w adds
    O(w) to ψ but O(1) to ∂ψ/∂w. It is ∞ if the derivative would lose its digits."""
    peak: Array = 0.0
    """Roughly where the terms peak, as a multiple of n."""


def _of_problem(problem: Problem, order: int) -> AtomTerms:
    family: Any = problem.family
    measure: Any = problem.prior.measure(family)
    theta0, mass, _ = measure.target(problem.theta0)
    log_prior, count = mass.to_log(), len(measure.atoms)
    absent = measure.weights.live_log == -jnp.inf

    unit = jnp.array([[0.0], [1.0]])
    ratios = family.likelihood(theta0, unit, Split(1 - unit)).ratio(Split(measure.atoms)).log
    odds, odds1 = family.odds(measure.atoms), family.odds(problem.theta1)
    interior = (odds > 0) & (odds < jnp.inf)
    tilts, drifts = jnp.where(absent[:count], 0.0, jnp.where(interior, ratios, jnp.nan))
    bases = jnp.where(absent[:count], ABSENT, measure.weights[:count].to_log() - log_prior)

    slabs = []
    for c, slab in enumerate(measure.slabs, count):
        base = (measure.weights[c] * slab.density(theta0)).to_log() - log_prior
        base = jnp.where(absent[c], ABSENT, jnp.where(jnp.abs(base) < _MAX_BASE, base, jnp.nan))
        slabs.append(Slab(base, slab.law(family.likelihood(theta0, 0.0, Split(0.0)))))

    depth = -smallness(family, measure).min() if order else 0.0
    if order and family.slope < 0:
        depth = jnp.where(jnp.append(odds, odds1).max() < _MAX_ODDS, depth, jnp.inf)
    atoms = AtomLogs(bases, tilts, drifts)
    return AtomTerms(family, atoms, slabs, theta0, problem.theta1, log(odds1), log_prior, depth)


def atom_terms(problems: Problem, _: Array, order: int = 0) -> AtomTerms:
    return jax.vmap(lambda problem: _of_problem(problem, order))(problems)
