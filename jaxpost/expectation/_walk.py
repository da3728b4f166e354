"""Sum a sequence of terms on the integers by their ratios, for a tile of cells at once.

From one known term, its neighbours follow by a few multiplications and one division each. A block
of terms is unrolled into one expression, which XLA turns into one vectorised loop over the cells.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.families import Linear
from jaxpost.numerics import log

BLOCK = 32
_NEGLIGIBLE = 1e-15
_MAX_BLOCKS = 200
_UNROLLED_ATOMS = 8
_CHAINS = 4

Atomwise: TypeAlias = Any
"""A list with an array for each atom, or one array whose first axis runs over them."""


class Terms(NamedTuple):
    """The log-concave terms t(k) = p(k) / Σ_j exp(offsets_j + (k − start) · tilts_j).

    p(k + 1) / p(k) is `odds` times the product of `above` over the product of `below`.
    """

    odds: Array
    above: list[Linear]
    below: list[Linear]
    tilts: Atomwise

    def ratio(self, k: Array) -> Array:
        above, below = (math.prod(a + b * k for a, b in side) for side in (self.above, self.below))
        return self.odds * above / below


def by_atom(x: Array) -> Atomwise:
    """Unpack a short first axis, so that XLA fuses along it and vectorises the rest."""
    return list(x) if len(x) <= _UNROLLED_ATOMS else x


def over_atoms(operation: Callable[[Array, Array], Array], x: Atomwise) -> Array:
    """Reduce by `jnp.add` or `jnp.maximum`."""
    if isinstance(x, list):
        return functools.reduce(operation, x)
    return x.sum(axis=0) if operation is jnp.add else x.max(axis=0)


def _power_of_two(x: Array) -> Array:
    bits = lax.bitcast_convert_type(jnp.maximum(jnp.abs(x), 1.0), jnp.int64)
    return lax.bitcast_convert_type(bits & (0x7FF << 52), jnp.float64)


def _mixtures(heads: Atomwise, steps: Atomwise, gain: Array) -> list[Array]:
    """Σ_j heads_j · (steps_j / gain)^i, for i = 1 … BLOCK."""
    sums = []
    if isinstance(heads, list):
        parts, steps = heads, [step / gain for step in steps]
        for _ in range(BLOCK):
            parts = [part * step for part, step in zip(parts, steps, strict=True)]
            sums.append(functools.reduce(jnp.add, parts))
        return sums
    powers = jnp.exp(jnp.log(steps) * jnp.arange(1.0, BLOCK + 1))
    scale, shrink = 1.0, 1 / gain
    for product in jnp.einsum("jsi,jsw->siw", powers, heads).swapaxes(0, 1):
        scale *= shrink
        sums.append(product * scale)
    return sums


def _one_way(
    terms: Terms, offsets: Atomwise, start: Array, room: Array, up: Array, total: Array
) -> Array:
    """Add the terms above or below `start`, until they are negligible or `room` runs out."""
    direction = jnp.where(up, 1.0, -1.0)
    gain = jnp.where(up, terms.odds, 1 / terms.odds)

    def oriented(forward: list[Linear], backward: list[Linear]) -> list[tuple[Array, Array]]:
        """Each factor's first value and its change; powers of two keep them in range, and exact."""
        factors = []
        for (a, b), (c, d) in zip(forward, backward, strict=True):
            value = jnp.where(up, a + b * start, c + d * (start - 1))
            scale = 1 / _power_of_two(value)
            factors.append((value * scale, jnp.where(up, b, -d) * scale, scale))
        return factors

    above, below = oriented(terms.above, terms.below), oriented(terms.below, terms.above)
    gain *= math.prod(scale for *_, scale in below) / math.prod(scale for *_, scale in above)
    steps, log_gain = (
        jax.tree.map(lambda tilt: jnp.exp(direction * tilt), terms.tilts),
        BLOCK * log(gain),
    )
    # Past the end of the range the numerator is 0, but a denominator may reach 0 too.
    may_vanish = any(slope > 0 for _, slope in terms.above) or len(terms.above) > 1

    def products(
        factors: list[tuple[Array, ...]], done: Array, count: int, guard: bool
    ) -> list[Array]:
        values = [value + done * change for value, change, _ in factors]
        running: list[Array] = [1.0]
        for _ in range(count):
            factor = functools.reduce(jnp.multiply, values)
            running.append(running[-1] * (jnp.where(factor == 0, 1.0, factor) if guard else factor))
            values = [value + change for value, (_, change, _) in zip(values, factors, strict=True)]
        return running[1:]

    def whole_product(factors: list[tuple[Array, ...]], done: Array) -> Array:
        # XLA would compute this a second time in any case, and short chains overlap.
        count = BLOCK // _CHAINS
        return math.prod(
            products(factors, done + i * count, count, False)[-1] for i in range(_CHAINS)
        )

    def heads_at(done: Array, log_p: Array) -> Atomwise:
        return jax.tree.map(
            lambda a, b: jnp.exp(a + direction * done * b - log_p), offsets, terms.tilts
        )

    def block(state: tuple) -> tuple:
        done, log_p, total, heads, active = state
        tops, bottoms = (
            products(above, done, BLOCK, False),
            products(below, done, BLOCK, may_vanish),
        )
        cells = zip(tops, bottoms, _mixtures(heads, steps, gain), strict=True)
        part = functools.reduce(
            jnp.add, (top / (bottom * mixture) for top, bottom, mixture in cells)
        )
        total += jnp.where(active > 0, part, 0.0)
        log_p += log_gain + log(whole_product(above, done) / whole_product(below, done))
        done += BLOCK
        heads = heads_at(done, log_p)
        going = (
            (done < room) & ~(_NEGLIGIBLE * total * over_atoms(jnp.add, heads) >= 1) & (total > 0)
        )
        return done, log_p, total, heads, jnp.where(going, active, 0.0)

    def unfinished(state: tuple) -> Array:
        return (state[-1].sum() > 0) & (state[0] < BLOCK * _MAX_BLOCKS)

    active = jnp.where((room > 0) & (total > 0), 1.0, 0.0)
    state = (0.0, jnp.zeros_like(total), total, jax.tree.map(jnp.exp, offsets), active)
    *_, total, _, active = lax.while_loop(unfinished, block, state)
    return jnp.where(active > 0, jnp.nan, total)


def walk(terms: Terms, offsets: Atomwise, start: Array, high: Array, wanted: Array) -> Array:
    """Σ t(k) / p(start) over 0 ≤ k ≤ high where `wanted`, and NaN elsewhere."""
    first = jnp.where(wanted, 1 / over_atoms(jnp.add, jax.tree.map(jnp.exp, offsets)), jnp.nan)

    def side(down: Array, total: Array) -> Array:
        return _one_way(
            terms, offsets, start, jnp.where(down, start, high - start), down == 0, total
        )

    return lax.fori_loop(0, 2, side, first)
