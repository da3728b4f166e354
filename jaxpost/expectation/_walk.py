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
from jaxpost.numerics import divide, log, power_of_two_below

BLOCK = 32
_MAX_BLOCKS = 600
_UNROLLED_ATOMS = 8
_CHAINS = 4

Atomwise: TypeAlias = Any
"""A list with an array for each atom, or one array whose first axis runs over them."""


class Ratio(NamedTuple):
    """s(k + 1) / s(k) = constant · above(k) / below(k), for some sequence s."""

    constant: Array
    above: Linear
    below: Linear

    def at(self, k: Array) -> Array:
        return self.constant * self.above.at(k) / self.below.at(k)


class Terms(NamedTuple):
    """The log-concave terms t(k) = p(k) / Σ_c y_c(k).

    p has the ratio `chance`. Each y_c is an atom, whose log has a constant slope in `tilts`, or a
    slab, which has a ratio in `slabs`.
    """

    chance: Ratio
    tilts: Atomwise
    slabs: list[Ratio]


class Parts(NamedTuple):
    """Something for each y_c."""

    atoms: Atomwise
    slabs: list[Array]

    def reduce(self, operation: Callable[[Array, Array], Array]) -> Array:
        """By `jnp.add` or `jnp.maximum`."""
        atoms = self.atoms
        if not isinstance(atoms, list):
            atoms = [atoms.sum(axis=0) if operation is jnp.add else atoms.max(axis=0)]
        return functools.reduce(operation, atoms + self.slabs)


def by_atom(x: Array) -> Atomwise:
    """Unpack a short first axis, so that XLA fuses along it and vectorises the rest."""
    return list(x) if len(x) <= _UNROLLED_ATOMS else x


class _Factor(NamedTuple):
    """A `Linear` along the walk, times a power of two that keeps it near 1 and exact."""

    first: Array
    change: Array
    extra: Array
    scale: Array

    @staticmethod
    def of(forward: Linear, backward: Linear, start: Array, up: Array) -> "_Factor":
        first = jnp.where(up, forward.whole(start), backward.whole(start - 1))
        extra = None if forward.extra is None else jnp.where(up, forward.extra, backward.extra)
        size = jnp.maximum(jnp.abs(first if extra is None else first + extra), 1.0)
        scale = 1 / power_of_two_below(size)
        change = jnp.where(up, forward.slope, -backward.slope) * scale
        return _Factor(first * scale, change, None if extra is None else extra * scale, scale)

    def values(self, done: Array, count: int = BLOCK) -> Iterator[Array]:
        whole = self.first + done * self.change
        for _ in range(count):
            yield whole if self.extra is None else whole + self.extra
            whole += self.change

    def block_product(self, done: Array) -> Array:
        # XLA would compute this a second time in any case, and short chains overlap.
        count = BLOCK // _CHAINS
        return math.prod(math.prod(self.values(done + i * count, count)) for i in range(_CHAINS))


class _Stride(NamedTuple):
    """A `Ratio` along the walk. Going down, it is inverted and starts from the term below."""

    gain: Array
    top: _Factor
    bottom: _Factor

    @staticmethod
    def of(ratio: Ratio, start: Array, up: Array) -> "_Stride":
        top = _Factor.of(ratio.above, ratio.below, start, up)
        bottom = _Factor.of(ratio.below, ratio.above, start, up)
        constant = jnp.where(up, ratio.constant, 1 / ratio.constant)
        return _Stride(constant * bottom.scale / top.scale, top, bottom)

    def log_growth(self, done: Array) -> Array:
        """Over the block that starts after `done` steps."""
        quotient = divide(self.top.block_product(done), self.bottom.block_product(done))
        return BLOCK * log(self.gain) + log(quotient)


def _running(first: Array, steps: Iterator[Array]) -> list[Array]:
    return list(itertools.accumulate(steps, jnp.multiply, initial=first))[1:]


def _atom_runs(heads: Atomwise, steps: Atomwise, gain: Array) -> list[list[Array]]:
    """Sequences that add up to Σ_j heads_j · (steps_j / gain)^i, for i = 1 … BLOCK."""
    if isinstance(heads, list):
        pairs = zip(heads, steps, strict=True)
        return [_running(head, itertools.repeat(step / gain, BLOCK)) for head, step in pairs]
    powers = jnp.exp(jnp.log(steps) * jnp.arange(1.0, BLOCK + 1))
    sums = jnp.einsum("jsi,jsw->siw", powers, heads).swapaxes(0, 1)
    return [[*map(jnp.multiply, sums, _running(1.0, itertools.repeat(1 / gain, BLOCK)))]]


def _one_way(
    terms: Terms, logs: Parts, start: Array, room: Array, up: Array, total: Array, negligible: Array
) -> Array:
    """Add the terms above or below `start`, until they are negligible or `room` runs out."""
    direction = jnp.where(up, 1.0, -1.0)
    chance, *slabs = (_Stride.of(ratio, start, up) for ratio in (terms.chance, *terms.slabs))
    steps = jax.tree.map(lambda tilt: jnp.exp(direction * tilt), terms.tilts)
    # Past the end of the range p is 0, but a divisor may reach 0 too.
    may_vanish = terms.chance.above.slope > 0 or bool(slabs)

    def block_sum(done: Array, heads: Parts) -> Array:
        runs = _atom_runs(heads.atoms, steps, chance.gain)
        for head, (gain, top, bottom) in zip(heads.slabs, slabs, strict=True):
            quotients = map(divide, top.values(done), bottom.values(done))
            runs.append(_running(head, (gain / chance.gain * q for q in quotients)))
        tops, bottoms = (_running(1.0, side.values(done)) for side in (chance.top, chance.bottom))
        total = 0.0
        for top, bottom, *parts in zip(tops, bottoms, *runs, strict=True):
            term = divide(top, bottom * functools.reduce(jnp.add, parts))
            total += jnp.where(top == 0, 0.0, term) if may_vanish else term
        return total

    def block(state: tuple) -> tuple:
        done, log_p, slab_logs, heads, total, active = state
        total += jnp.where(active > 0, block_sum(done, heads), 0.0)
        log_p += chance.log_growth(done)
        slab_logs = [x + slab.log_growth(done) for x, slab in zip(slab_logs, slabs, strict=True)]
        done += BLOCK
        # Each block starts afresh from logs, so a part that has underflowed can come back.
        atom_logs = jax.tree.map(
            lambda x, tilt: x + direction * done * tilt, logs.atoms, terms.tilts
        )
        heads = jax.tree.map(lambda x: jnp.exp(x - log_p), Parts(atom_logs, slab_logs))
        spent = negligible * total * heads.reduce(jnp.add) >= 1
        going = (done < room) & ~spent & (total > 0)
        return done, log_p, slab_logs, heads, total, jnp.where(going, active, 0.0)

    def unfinished(state: tuple) -> Array:
        return (state[-1].sum() > 0) & (state[0] < BLOCK * _MAX_BLOCKS)

    active = jnp.where((room > 0) & (total > 0), 1.0, 0.0)
    state = (0.0, jnp.zeros_like(total), logs.slabs, jax.tree.map(jnp.exp, logs), total, active)
    *_, total, active = lax.while_loop(unfinished, block, state)
    return jnp.where(active > 0, jnp.nan, total)


def walk(
    terms: Terms, logs: Parts, start: Array, high: Array, wanted: Array, negligible: Array
) -> Array:
    """Σ t(k) / p(start) over 0 ≤ k ≤ high where `wanted`, and NaN elsewhere.

    `logs` holds each log y_c(start). The walk stops at a term that is `negligible` times the sum.
    """

    def side(down: Array, total: Array) -> Array:
        room = jnp.where(down, start, high - start)
        return _one_way(terms, logs, start, room, down == 0, total, negligible)

    first = 1 / jax.tree.map(jnp.exp, logs).reduce(jnp.add)
    return lax.fori_loop(0, 2, side, jnp.where(wanted, first, jnp.nan))
