"""The method for continuous data with a discrete prior: ψ(n) by the trapezoidal rule.

The integrand is a density times 1/R, where R is a sum of exponentials in the statistic. R has no
complex zero nearer to the real line than π over the spread of their slopes, and the error of the
rule falls exponentially with that distance over the step. So a step whose error is negligible is
known in advance. A cell that would need too many nodes comes out as NaN.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._atom_terms import ABSENT
from jaxpost.families import AbstractContinuousFamily
from jaxpost.numerics import Split, bisect, exp, log, nonzero

_MOST_ATOMS = 16  # Each is unrolled, so more would make the program large.
_NODES = 16  # In one block. The sum on each side of the peak ends with a whole block.
_MAX_BLOCKS = 128  # With more nodes than these, the adaptive sum is quicker.
_WINDOW = 11.0  # In standard deviations, on each side of the peak.
_FREQUENCY_PER_SLOPE = 12.0  # The spectrum of 1/R falls by e^π for each spread of the slopes.
_FALL = 35.0  # Log-concave terms that have fallen by e^35 leave less than 1e-15 of their sum.
_BISECTIONS = 20  # They place the peak to a millionth of its range, well within its width.


class Prepared(NamedTuple):
    """What the cells of one problem have in common."""

    family: Any
    atoms: list[Array]
    """One of weight 0 is moved to θ0."""
    bases: list[Array]
    """The log of each weight over that of θ0."""
    theta0: Array
    theta1: Array
    log_prior: Array


def suits(problem: Problem) -> bool:
    prior = problem.prior
    is_few = prior.is_discrete and prior.listed_atoms().shape[-1] <= _MOST_ATOMS
    return isinstance(problem.family, AbstractContinuousFamily) and is_few


def _prepared(problem: Problem) -> Prepared:
    measure = problem.prior.measure(problem.family)
    theta0, mass, _ = measure.target(problem.theta0)
    bases = measure.weights.to_log() - mass.to_log()
    atoms, bases = jnp.where(bases == -jnp.inf, theta0, measure.atoms), jnp.maximum(bases, ABSENT)
    return Prepared(problem.family, list(atoms), list(bases), theta0, problem.theta1, mass.to_log())


def prepare(problems: Problem, _: Array) -> Prepared:
    return jax.vmap(_prepared)(problems)


def _logs(prepared: Prepared, n: Array, u: Split) -> list[Array]:
    """The log of each atom's part of R(u)."""
    likelihood = prepared.family.likelihood(prepared.theta0, n, u)
    pairs = zip(prepared.bases, prepared.atoms, strict=True)
    return [base + likelihood.ratio(Split(atom)).log for base, atom in pairs]


def _greatest(values: Iterable[Array]) -> Array:
    return functools.reduce(jnp.maximum, values)


def _spread(tilts: list[Array]) -> Array:
    return _greatest(tilts) + _greatest(-tilt for tilt in tilts)


def _log_growth(logs: list[Array], tilts: list[Array], offset: Array) -> Array:
    """The log of the largest part of R, this far from where `logs` were taken."""
    return _greatest(x + tilt * offset for x, tilt in zip(logs, tilts, strict=True))


def _peak(prepared: Prepared, n: Array, tilts: list[Array]) -> Split:
    """Bisect for where the integrand stops rising, taking R to be its largest part."""
    family = prepared.family
    low, _, mean, deviation = family.statistic(prepared.theta1, n)
    logs, delta = _logs(prepared, n, Split(mean)), deviation / 1024

    def rises(offset: Array) -> Array:
        before, after = (_log_growth(logs, tilts, x) for x in (offset, offset + delta))
        gain = family.log_change(prepared.theta1, n, Split(mean, offset), delta)
        return gain > after - before

    reach = abs(family.statistic(prepared.theta0, n).guess - mean) + deviation * (
        1 + deviation * _spread(tilts)
    )
    ends = bisect(lambda x: ~rises(x), -jnp.minimum(reach, mean - low), reach, _BISECTIONS)
    return Split(mean, (ends[0] + ends[1]) / 2)


def _step(
    prepared: Prepared, n: Array, start: Split, logs: list[Array], tilts: list[Array]
) -> Array:
    """The distance between nodes, or NaN if they would be too many. The largest of `logs` is 0."""
    family, theta1 = prepared.family, prepared.theta1

    def has_fallen(logs: list[Array], distance: Array) -> Array:
        ends = (
            family.log_change(theta1, n, start, x) - _log_growth(logs, tilts, x)
            for x in (-distance, distance)
        )
        return _greatest(ends) < -_FALL

    delta = family.statistic(theta1, n).scale / 1024
    bend = -sum(family.log_change(theta1, n, start, x) for x in (-delta, delta))
    window = _WINDOW * delta / jnp.sqrt(bend)
    # An atom that is negligible wherever the integrand is not has no say in the step.
    top = _greatest(logs)
    leading = _greatest(jnp.where(x == top, t, -jnp.inf) for x, t in zip(logs, tilts, strict=True))
    is_faint = [x + abs(t - leading) * window < -_FALL for x, t in zip(logs, tilts, strict=True)]
    holds_all = has_fallen(
        [jnp.where(f, ABSENT, x) for f, x in zip(is_faint, logs, strict=True)], window
    )
    felt = [jnp.where(f & holds_all, leading, t) for f, t in zip(is_faint, tilts, strict=True)]

    frequency = family.bandwidth(theta1, n, _greatest(felt)) + _FREQUENCY_PER_SLOPE * _spread(felt)
    step = math.tau / frequency
    return jnp.where(has_fallen(logs, (_MAX_BLOCKS - 1) * _NODES * step), step, jnp.nan)


def log_psi(tile: Prepared, n: Array) -> Array:
    """log ψ at (strips, width) n."""
    prepared: Prepared = jax.tree.map(lambda x: x[:, None], tile)
    family, theta1, size = prepared.family, prepared.theta1, nonzero(n)
    tilts = [family.natural(atom - prepared.theta0, size) for atom in prepared.atoms]
    start = _peak(prepared, size, tilts)
    logs = _logs(prepared, size, start)
    top = _greatest(logs)
    logs, log_first = [x - top for x in logs], family.probability(theta1, size, start).log - top
    step = _step(prepared, size, start, logs, tilts)

    def side(down: Array, total: Array) -> Array:
        def block(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, total, _ = state
            places = done * _NODES + np.arange(float(_NODES))[:, None, None]
            offsets = jnp.where(down, -1 - places, places) * step
            change = family.log_change(theta1, size, start, offsets)
            parts = (exp(x + t * offsets - change) for x, t in zip(logs, tilts, strict=True))
            terms = 1 / functools.reduce(jnp.add, parts)
            return done + 1, total + terms, terms

        def is_going(terms: Array) -> Array:
            return terms[-1] > math.exp(-_FALL)

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            return is_going(state[2]).any() & (state[0] < _MAX_BLOCKS)

        _, total, terms = lax.while_loop(unfinished, block, (0, total, jnp.ones_like(total)))
        return jnp.where(is_going(terms), jnp.nan, total)

    total = lax.fori_loop(0, 2, side, jnp.zeros((_NODES, *n.shape))).sum(axis=0)
    found = log_first + log(total * step)
    found = jnp.where(jnp.isfinite(found), found, jnp.nan)
    return jnp.where((n == 0) | (prepared.log_prior == -jnp.inf), prepared.log_prior, found)
