"""The tuned kernel for counts: walk along the terms of ψ(n) by their ratios.

From one term near the peak, computed as the general evaluator would, neighbours follow by a few
multiplications and one division each. The walk goes up and then down in blocks, and stops where
log-concavity makes the rest negligible. A cell whose terms could leave the range of floats comes
out as NaN, and is left to the general evaluator.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._problem import Problem
from jaxpost.families import AbstractCountFamily, Linear
from jaxpost.numerics import Split

BLOCK = 32
_NEGLIGIBLE = 1e-15
_MAX_DEVIATION = 400.0  # Wider sums are quicker to integrate.
_MAX_BLOCKS = 200
_LOG_RANGE = 660.0
_UNROLLED_ATOMS = 8


class Terms(NamedTuple):
    """Terms of the form t(k) = p(k) / Σ_j exp(offset_j + k · tilt_j), k counted from the start.

    p(k + 1) / p(k) is `odds` times a quotient of products of linear factors.
    """

    odds: Array
    above: list[Linear]
    below: list[Linear]
    tilts: Array

    def ratio(self, k: Array) -> Array:
        above, below = (math.prod(a + b * k for a, b in side) for side in (self.above, self.below))
        return self.odds * above / below


def _power_of_two(x: Array) -> Array:
    bits = lax.bitcast_convert_type(jnp.maximum(jnp.abs(x), 1.0), jnp.int64)
    return lax.bitcast_convert_type(bits & (0x7FF << 52), jnp.float64)


def _denominators(heads: Array, steps: Array) -> list[Array]:
    """Σ_j heads_j · steps_j^i for i = 1 … BLOCK; the first axis runs over j."""
    if len(heads) > _UNROLLED_ATOMS:
        powers = steps[..., 0, None] ** jnp.arange(1.0, BLOCK + 1)
        return list(jnp.einsum("jsi,jsw->isw", powers, heads))
    parts, sums = list(heads), []
    for _ in range(BLOCK):
        parts = [part * step for part, step in zip(parts, steps, strict=True)]
        sums.append(functools.reduce(operator.add, parts))
    return sums


def _walk(terms: Terms, offsets: Array, start: Array, high: Array, active: Array) -> Array:
    """The sum of the terms over p(start)."""

    def one_way(side: Array, total: Array) -> Array:
        up = side == 0
        direction = jnp.where(up, 1.0, -1.0)
        room = jnp.where(up, high - start, start)

        def oriented(forward: list[Linear], backward: list[Linear]) -> list[tuple[Array, Array]]:
            return [
                (jnp.where(up, a + b * start, c + d * (start - 1)), jnp.where(up, b, -d))
                for (a, b), (c, d) in zip(forward, backward, strict=True)
            ]

        above, below = oriented(terms.above, terms.below), oriented(terms.below, terms.above)
        # Scaling by powers of two keeps products in range, and the zero at the range's end exact.
        scales = [1 / _power_of_two(value) for value, _ in above]
        above = [(value * s, slope * s) for (value, slope), s in zip(above, scales, strict=True)]
        scales[0] *= jnp.where(up, 1 / terms.odds, terms.odds)
        below = [(value * s, slope * s) for (value, slope), s in zip(below, scales, strict=True)]
        steps = jnp.exp(direction * terms.tilts)
        may_vanish = any(slope > 0 for _, slope in terms.above)

        def block(state: tuple) -> tuple:
            done, log_p, total, heads, active = state
            rising, falling = ([(a + done * b, b) for a, b in side] for side in (above, below))
            numerator = denominator = 1.0
            part = 0.0
            for i, mixture in enumerate(_denominators(heads, steps)):
                numerator *= math.prod(a + i * b for a, b in rising)
                factor = math.prod(a + i * b for a, b in falling)
                denominator *= jnp.where(factor == 0, 1.0, factor) if may_vanish else factor
                part += numerator / (denominator * mixture)
            done += BLOCK
            log_p += jnp.log(jnp.abs(numerator / denominator))
            total += jnp.where(active, part, 0.0)
            heads = jnp.exp(offsets + direction * done * terms.tilts - log_p)
            active &= (done < room) & (_NEGLIGIBLE * total * functools.reduce(operator.add, heads) < 1)
            return done, log_p, total, heads, active

        state = (0.0, jnp.zeros_like(total), total, first, active & (room > 0))
        limit = BLOCK * _MAX_BLOCKS
        *_, total, _, unfinished = lax.while_loop(lambda s: s[-1].any() & (s[0] < limit), block, state)
        return jnp.where(unfinished, jnp.nan, total)

    first = jnp.exp(offsets)
    return lax.fori_loop(0, 2, one_way, 1 / functools.reduce(operator.add, first))


def _start(rises: Callable[[Array], Array], high: Array) -> Array:
    """Bisect for the k in [0, high] where the terms stop rising."""

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        k, step = state
        return jnp.where(rises(k + step), k + step, k), step / 2

    return lax.fori_loop(0, 16, halve, (jnp.zeros_like(high), high / 2))[0]


def walk_log_psi(problems: Problem, n: Array) -> Array:
    """log ψ for (strips,) problems at (strips, width) n, with a discrete or conjugate prior."""
    measure = jax.vmap(lambda p: p.prior.measure(p.family))(problems)
    target = jax.vmap(type(measure).target)(measure, problems.theta0)
    family: AbstractCountFamily = jax.tree.map(lambda x: x[:, None], problems.family)
    theta0, theta1 = target.theta[:, None], problems.theta1[:, None]
    log_prior = target.prior.to_log()[:, None]
    odds0, odds1 = family.odds(theta0), family.odds(theta1)
    discrete = problems.prior.is_discrete

    if discrete:
        atoms, log_weights = Split(measure.atoms.T[..., None]), measure.weights.to_log().T[..., None]
        absent = log_weights == -jnp.inf
        tilts = jnp.where(absent, 0.0, family.likelihood(theta0, 0.0, Split(1.0)).ratio(atoms).log)
        drifts = family.likelihood(theta0, 1.0, Split(0.0)).ratio(atoms).log
        inside = (absent | jnp.isfinite(jnp.log(family.odds(atoms.origin)))).all(axis=0)
    else:
        law = jax.tree.map(lambda x: x[:, None], problems.prior).law(theta0)
        tilts, inside = jnp.zeros((1, *theta0.shape)), True

    def terms_at(n: Array) -> Terms:
        above, below = [Linear(family.base(n), family.slope)], [Linear(1.0, 1)]
        if discrete:
            return Terms(odds1, above, below, tilts)
        rising, falling = family.predictive_odds(law, n)
        return Terms(odds1 * odds0, [*above, falling], [*below, rising], tilts)

    size = jnp.maximum(n, 1.0)
    largest = size.max(axis=1, keepdims=True)

    def rises(k: Array) -> Array:
        ratio = terms_at(largest).ratio(k)
        if not discrete:
            return ratio > 1
        logs = jnp.where(absent, -jnp.inf, log_weights + k * tilts + largest * drifts)
        return ratio > jnp.where(logs == logs.max(axis=0), jnp.exp(tilts), 0.0).max(axis=0)

    reach = 8 * (1 + sum(family.statistic(theta, largest).guess for theta in (theta0, theta1)))
    peak = _start(rises, jnp.minimum(reach, family.statistic(theta1, largest).high))
    start = jnp.round(peak / largest * size)

    likelihood = family.likelihood(theta0, size, Split(start))
    log_term = family.probability(theta1, size, Split(start)).log
    if discrete:
        offsets = jnp.where(absent, -1e300, log_weights + likelihood.ratio(atoms).log)
        top = functools.reduce(jnp.maximum, offsets)
        log_term, offsets = log_term + log_prior - top, offsets - top
    else:
        log_term += likelihood.times(law).density().log
        offsets = jnp.zeros((1, *n.shape))

    statistic = family.statistic(theta1, size)
    spread = tilts.max(axis=0) - tilts.min(axis=0)
    steepness = jnp.maximum(spread, jnp.abs(jnp.log(odds1 / odds0)))
    usable = inside & (BLOCK * steepness < _LOG_RANGE) & (statistic.scale < _MAX_DEVIATION) & (start < 1e15)
    log_sum = jnp.log(_walk(terms_at(size), offsets, start, statistic.high, usable))
    usable &= (log_sum + BLOCK * steepness < _LOG_RANGE) & jnp.isfinite(log_term)
    log_psi = jnp.where(usable, log_term + log_sum, jnp.nan)
    log_psi = jnp.minimum(log_psi, 0.0) if discrete else log_psi
    return jnp.where((n == 0) | (discrete & (log_prior == -jnp.inf)), log_prior, log_psi)
