"""Sum a sequence of terms on the integers by their ratios, for a tile of cells at once.

From one known term, its neighbours follow by a few multiplications and one division each. A block
of terms is unrolled into one expression, which XLA turns into one vectorised loop over the cells.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation.methods._atom_gradient import block_moments, in_turn
from jaxpost.expectation.methods._atom_terms import Atomwise
from jaxpost.families import Linear
from jaxpost.numerics import divide, log, power_of_two_below

# Terms in one unrolled expression. Each block starts with an `exp` and ends with a `log`, whose
# cost this many terms hide.
BLOCK = 32
_MAX_BLOCKS = 600  # They span 16 times the largest standard deviation that the method accepts.
UNROLLED_ATOMS = 8  # More would not fit in the 16 vector registers of a CPU.
_CHAINS = 4  # A multiplication takes four cycles, so four independent chains keep a CPU busy.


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
    return list(x) if len(x) <= UNROLLED_ATOMS else x


class _Factor(NamedTuple):
    """A `Linear` along one side of the sum, times a power of two that keeps it near 1 and exact."""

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

    def values(self, done: Array) -> Iterator[Array]:
        whole = self.first + done * self.change
        for _ in range(BLOCK):
            yield whole if self.extra is None else whole + self.extra
            whole += self.change

    def block_product(self, done: Array) -> Array:
        """The product of `values`, taken in pairs from both ends inwards."""
        first = self.first + done * self.change
        last = first + (BLOCK - 1) * self.change
        outer = first * last if self.extra is None else (first + self.extra) * (last + self.extra)
        # From `change` itself, XLA would store every multiple of this ahead of the loop.
        square = (last - first) ** 2
        pairs = [outer + i * (BLOCK - 1 - i) / (BLOCK - 1) ** 2 * square for i in range(BLOCK // 2)]
        # Short chains overlap in the processor.
        return math.prod(math.prod(pairs[i::_CHAINS]) for i in range(_CHAINS))


class _Stride(NamedTuple):
    """A `Ratio` along one side of the sum. Going down, it is inverted and starts one term lower."""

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
    terms: Terms, logs: Parts, start: Array, room: Array, up: Array, total: Array, ceiling: Array
) -> Array:
    """Add the terms above or below `start`, until they are negligible or `room` runs out."""
    direction = jnp.where(up, 1.0, -1.0)
    chance, *slabs = (_Stride.of(ratio, start, up) for ratio in (terms.chance, *terms.slabs))
    steps = jax.tree.map(lambda tilt: jnp.exp(direction * tilt), terms.tilts)
    # Past the end of the range p is 0, but a divisor may reach 0 too.
    may_vanish = terms.chance.above.slope > 0 or bool(slabs)

    def along_block(done: Array, runs: list[list[Array]]) -> Iterator[tuple[Array, ...]]:
        """For each term: p as a quotient, and the parts."""
        tops, bottoms = (_running(1.0, side.values(done)) for side in (chance.top, chance.bottom))
        return zip(tops, bottoms, *runs, strict=True)

    def cleared(term: Array, top: Array) -> Array:
        return jnp.where(top == 0, 0.0, term) if may_vanish else term

    def block_sum(done: Array, heads: Parts, active: Array) -> Array:
        runs = _atom_runs(heads.atoms, steps, chance.gain)
        for head, (gain, top, bottom) in zip(heads.slabs, slabs, strict=True):
            quotients = map(divide, top.values(done), bottom.values(done))
            runs.append(_running(head, (gain / chance.gain * q for q in quotients)))
        total = sum(
            cleared(divide(top, bottom * functools.reduce(jnp.add, parts)), top)
            for top, bottom, *parts in along_block(done, runs)
        )
        return jnp.where(active, total, 0.0)

    def share(top: Array, bottom: Array, *parts: Array) -> Array:
        inverse = 1 / (bottom * functools.reduce(jnp.add, parts))
        return cleared(top * inverse * (parts[0] * bottom * inverse), top)

    def block_shares(done: Array, heads: Parts, active: Array) -> Array:
        runs = _atom_runs(heads.atoms, steps, chance.gain)
        shares = itertools.starmap(share, along_block(done, runs))
        sums = block_moments(shares, direction * (done + 1), direction)
        return lax.complex(*(jnp.where(active, x, 0.0) for x in sums))

    def part_logs(done: Array, log_p: Array, slab_logs: list[Array]) -> Parts:
        """Each log(y_c / p) after `done` steps."""
        atoms = jax.tree.map(lambda x, tilt: x + direction * done * tilt, logs.atoms, terms.tilts)
        return jax.tree.map(lambda x: x - log_p, Parts(atoms, slab_logs))

    def block(state: tuple) -> tuple:
        done, log_p, slab_logs, total, active = state
        # Each block starts afresh from logs, so a part that has underflowed can come back.
        heads = jax.tree.map(jnp.exp, part_logs(done, log_p, slab_logs))
        total += (block_shares if jnp.iscomplexobj(total) else block_sum)(done, heads, active > 0)
        log_p += chance.log_growth(done)
        slab_logs = [x + slab.log_growth(done) for x, slab in zip(slab_logs, slabs, strict=True)]
        done += BLOCK
        spent = part_logs(done, log_p, slab_logs).reduce(jnp.maximum) >= ceiling
        return done, log_p, slab_logs, total, jnp.where(spent | (done >= room), 0.0, active)

    def unfinished(state: tuple) -> Array:
        return (state[-1].sum() > 0) & (state[0] < BLOCK * _MAX_BLOCKS)

    active = jnp.where(room > 0, 1.0, 0.0)
    active = jnp.broadcast_to(active, total.shape)
    state = (0.0, jnp.zeros_like(start), logs.slabs, total, active)
    *_, total, active = lax.while_loop(unfinished, block, state)
    return jnp.where(active > 0, jnp.nan, total)


def sum_by_ratios(
    terms: Terms,
    logs: Parts,
    start: Array,
    high: Array,
    wanted: Array,
    ceiling: Array,
    moments: bool,
) -> Array:
    """Σ t(k) / p(start) over 0 ≤ k ≤ high where `wanted`, and NaN elsewhere.

    `logs` holds each log y_c(start). The sum stops where some log(y_c / p) reaches `ceiling`.
    With `moments`, which needs a list of atoms and no slabs, it gives `Moments.sums` about `start`.
    """

    def side(down: Array, total: Array) -> Array:
        room = jnp.where(wanted, jnp.where(down, start, high - start), 0.0)
        return _one_way(terms, logs, start, room, down == 0, total, ceiling)

    if moments:
        atoms, tilts = (list(in_turn(jnp.stack(x))) for x in (logs.atoms, terms.tilts))
        logs, terms = Parts(atoms, []), terms._replace(tilts=tilts)
    parts = jax.tree.map(jnp.exp, logs)
    first = jnp.where(wanted, 1 / parts.reduce(jnp.add), jnp.nan)
    first = (first * first * parts.atoms[0]).astype(complex) if moments else first
    return lax.fori_loop(0, 2, side, first)
