"""Sum a sequence of terms on the integers by their ratios, for a tile of cells at once.

From one known term, its neighbours follow by a few multiplications and one division each. A block
of terms is unrolled into one expression, which XLA turns into one vectorised loop over the cells.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.families import Linear
from jaxpost.numerics import divide, log

BLOCK = 32
_MAX_BLOCKS = 600
_UNROLLED_ATOMS = 8
_CHAINS = 4

Atomwise: TypeAlias = Any
"""A list with an array for each atom, or one array whose first axis runs over them."""


class Terms(NamedTuple):
    """The log-concave terms t(k) = p(k) / Σ_j exp(offsets_j + (k − start) · tilts_j).

    p(k + 1) / p(k) is `odds` times the product of `above` over the product of `below`. The walk
    stops at a term that is `negligible` times the sum.
    """

    odds: Array
    above: list[Linear]
    below: list[Linear]
    tilts: Atomwise
    negligible: Array

    def ratio(self, k: Array) -> Array:
        above, below = (math.prod(line.at(k) for line in side) for side in (self.above, self.below))
        return self.odds * above / below


def by_atom(x: Array) -> Atomwise:
    """Unpack a short first axis, so that XLA fuses along it and vectorises the rest."""
    return list(x) if len(x) <= _UNROLLED_ATOMS else x


def over_atoms(operation: Callable[[Array, Array], Array], x: Atomwise) -> Array:
    """Reduce by `jnp.add` or `jnp.maximum`."""
    if isinstance(x, list):
        return functools.reduce(operation, x)
    return x.sum(axis=0) if operation is jnp.add else x.max(axis=0)


class _Factor(NamedTuple):
    """A `Linear` along the walk, times a power of two that keeps it near 1 and exact."""

    first: Array
    change: Array
    extra: Array
    scale: Array

    @staticmethod
    def of(forward: Linear, backward: Linear, start: Array, up: Array) -> "_Factor":
        """Going down, the ratio is inverted and starts from the term below."""
        first = jnp.where(
            up, forward._replace(extra=None).at(start), backward._replace(extra=None).at(start - 1)
        )
        extra = None if forward.extra is None else jnp.where(up, forward.extra, backward.extra)
        size = jnp.maximum(jnp.abs(first if extra is None else first + extra), 1.0)
        bits = lax.bitcast_convert_type(size, jnp.int64) & (0x7FF << 52)
        scale = 1 / lax.bitcast_convert_type(bits, jnp.float64)
        change = jnp.where(up, forward.slope, -backward.slope)
        return _Factor(
            first * scale, change * scale, None if extra is None else extra * scale, scale
        )

    def values(self, done: Array, count: int) -> Iterator[Array]:
        whole = self.first + done * self.change
        for _ in range(count):
            yield whole if self.extra is None else whole + self.extra
            whole += self.change


def _products(factors: list[_Factor], done: Array, count: int, guard: bool = False) -> list[Array]:
    """The running products of all the factors, over `count` steps from step `done`."""
    columns = zip(*(factor.values(done, count) for factor in factors), strict=True)
    steps = (functools.reduce(jnp.multiply, column) for column in columns)
    guarded = (jnp.where(step == 0, 1.0, step) if guard else step for step in steps)
    return list(itertools.accumulate(guarded, jnp.multiply))


def _block_product(factors: list[_Factor], done: Array) -> Array:
    # XLA would compute this a second time in any case, and short chains overlap.
    count = BLOCK // _CHAINS
    return math.prod(_products(factors, done + i * count, count)[-1] for i in range(_CHAINS))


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

    pairs = list(zip(terms.above, terms.below, strict=True))
    above = [_Factor.of(top, bottom, start, up) for top, bottom in pairs]
    below = [_Factor.of(bottom, top, start, up) for top, bottom in pairs]
    gain *= math.prod(factor.scale for factor in below) / math.prod(
        factor.scale for factor in above
    )
    steps, log_gain = (
        jax.tree.map(lambda tilt: jnp.exp(direction * tilt), terms.tilts),
        BLOCK * log(gain),
    )
    # Past the end of the range the numerator is 0, but a denominator may reach 0 too.
    may_vanish = terms.above[0].slope > 0 or len(pairs) > 1

    def heads_at(done: Array, log_p: Array) -> Atomwise:
        return jax.tree.map(
            lambda a, b: jnp.exp(a + direction * done * b - log_p), offsets, terms.tilts
        )

    def block(state: tuple) -> tuple:
        done, log_p, total, heads, active = state
        tops, bottoms = (
            _products(above, done, BLOCK),
            _products(below, done, BLOCK, may_vanish),
        )
        cells = zip(tops, bottoms, _mixtures(heads, steps, gain), strict=True)
        part = functools.reduce(
            jnp.add, (divide(top, bottom * mixture) for top, bottom, mixture in cells)
        )
        total += jnp.where(active > 0, part, 0.0)
        log_p += log_gain + log(divide(_block_product(above, done), _block_product(below, done)))
        done += BLOCK
        heads = heads_at(done, log_p)
        going = (
            (done < room)
            & ~(terms.negligible * total * over_atoms(jnp.add, heads) >= 1)
            & (total > 0)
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
