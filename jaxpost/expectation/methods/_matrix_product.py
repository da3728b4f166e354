"""For a grid of priors by θ1, ψ(n) = Σ_k posterior(prior, k) · P_θ1(k) is a matrix product.

Every entry is positive, so nothing cancels and only their range needs care. A cell that is too
small to trust comes out as NaN, and is left to the other methods.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    Array,
    Batch,
    Cells,
    compiled,
    namespace,
    page_size,
    piece_indices,
    write_blocks,
)
from jaxpost.expectation._problem import Problem, crossed
from jaxpost.expectation.methods._atom_terms import atom_terms
from jaxpost.families import AbstractTrials
from jaxpost.numerics import Split, exp, log, log1p

_MAX_TRIALS = (
    2048  # Beyond this, too many sums underflow, and the ratio recurrence skips more terms.
)
_MAX_EXPONENT = 12_000.0  # The rounding of k · tilt is this many times 1e-16.
_MOST_N = 4 * _MAX_TRIALS  # With more, too small a share of the cells would gain.
_MAX_ATOMS = 64  # The sum over atoms is unrolled, so more would make the program large.
MIN_SIDE = 24  # With fewer priors or θ1, too little work is shared to beat the other methods.
_MAX_SIDE = 256  # A tile of this side takes 512 kB, which stays in a core's second cache.
_RUN = 16  # Values of n in one call, which fill two cache lines of the result.
_BLOCK = 64  # Counts in one product: enough to run at full speed, with little waste at a small n.
_STRIDE = 8  # Counts that share one `exp`, and are reached from it by a table of powers.
_MAX_TILT = 40.0  # Odds that underflow at one end of a stride stay negligible along it.
# Both factors are raised by this, to use the half of the range of floats that lies above 1.
_LOG_LIFT = 345.0
_LOG_LEAST = -708.0 - _LOG_LIFT + 50.0


def _tile(rows: Problem, theta1: Array, n: Array) -> Array:
    """log ψ as (priors, θ1, n)."""
    prepared = atom_terms(rows, n)
    family: Any = jax.tree.map(lambda x: x[0], prepared.family)
    bases, tilts, drifts = map(jnp.transpose, prepared.atoms)
    log_heads, log_tails = log(theta1)[:, None], log1p(-theta1)[:, None]
    counts = jnp.arange(_MAX_TRIALS + _BLOCK, dtype=float)
    # An atom's odds take one `exp` for each stride of k, at the end where they are least.
    least = jnp.minimum((_STRIDE - 1) * tilts, 0.0)
    growth = jnp.exp(np.arange(_STRIDE)[:, None] * tilts[:, None] - least[:, None])
    steepest = jnp.abs(tilts).max(axis=0)

    def at(n: Array) -> Array:
        is_short = family.base(n) <= _MAX_TRIALS
        n = jnp.where(is_short, n, 0.0)
        trials = family.base(n)
        fair = family.probability(0.5, n, Split(jnp.minimum(counts, trials))).log
        log_choose = jnp.where(counts <= trials, fair + trials * math.log(2) + _LOG_LIFT, -jnp.inf)
        offsets = (bases + n * drifts + least - _LOG_LIFT)[:, None]

        def add_block(i: Array, total: Array) -> Array:
            places = i * _BLOCK + np.arange(_BLOCK)
            k = places.astype(float)
            heads = jnp.exp(offsets + k[::_STRIDE, None] * tilts[:, None])
            odds = sum(head[:, None] * x for head, x in zip(heads, growth, strict=True))
            probability = exp(log_choose[places] + k * log_heads + (trials - k) * log_tails)
            return total + probability @ jnp.reshape(1 / odds, (_BLOCK, -1))

        total = jnp.zeros((len(theta1), len(steepest)))
        total = lax.fori_loop(0, trials.astype(int) // _BLOCK + 1, add_block, total)
        log_psi = log(total) - 2 * _LOG_LIFT
        usable = is_short & (trials * steepest < _MAX_EXPONENT) & (steepest < _MAX_TILT)
        return jnp.where(usable & (log_psi > floor), jnp.minimum(log_psi, 0.0), jnp.nan)

    floor = jnp.where((theta1 > 0) & (theta1 < 1), _LOG_LEAST, jnp.inf)[:, None]
    return lax.map(at, n).T


_compiled_tile = compiled(_tile, is_tuned=True)


def _sides(batch: Batch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch shape of everything but θ1, and that of θ1."""
    problem = batch.problem
    others = jax.tree.leaves((problem.prior, problem.theta0))
    return np.broadcast_shapes(*(x.shape[: batch.rank] for x in others)), problem.theta1.shape


def suits_grids(problem: Problem, length: int) -> bool:
    """Whether curves of this kind and length gain when many priors each meet many θ1."""
    return (
        isinstance(problem.family, AbstractTrials)
        and problem.prior.is_discrete
        and problem.prior.listed_atoms().shape[-1] <= _MAX_ATOMS
        and all(x.size == 1 for x in jax.tree.leaves(problem.family))
        and length <= _MOST_N
    )


def is_grid(batch: Batch) -> bool:
    """Whether many discrete priors each meet many θ1, with one family of trials and one n."""
    sides = [math.prod(side) for side in _sides(batch)]
    return (
        suits_grids(batch.problem, batch.n.size)
        and batch.n.size == batch.n.shape[-1] > 0
        and math.prod(sides) == batch.size
        and min(sides) >= MIN_SIDE
    )


def subgrid_shape(priors: int, truths: int, length: int) -> tuple[int, int]:
    """Near-equal pieces of a grid, whose curves of this length fit in a fixed amount of memory."""

    def even(count: int, most: int) -> int:
        return max(-(-count // -(-count // most)), MIN_SIDE)

    area = page_size(length)
    columns = even(truths, max(math.isqrt(area), area // priors))
    return even(priors, max(area // columns, 1)), columns


def _pieces(batch: Batch) -> tuple[tuple[int, int], tuple[int, ...]]:
    priors, truths = map(math.prod, _sides(batch))
    shape = subgrid_shape(priors, truths, batch.n.shape[-1])
    return shape, (-(-priors // shape[0]), -(-truths // shape[1]))


def count_subgrids(batch: Batch) -> int:
    return math.prod(_pieces(batch)[1])


def take_subgrid(batch: Batch, index: Array) -> tuple[Array, Batch]:
    """One piece of a grid, and the flat indices of its problems."""
    shape, pieces = _pieces(batch)
    rows, columns, theta1 = _select(batch, namespace(batch).unravel_index(index, pieces), shape)
    indices, part = (rows[:, None] + columns).ravel(), crossed(batch.take(rows), theta1)
    if batch.wanted is not None:
        part = part.replace(wanted=batch.take(indices).wanted.reshape(*part.shape, -1))
    return indices, part


def _select(batch: Batch, piece: Array, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """For one piece, the offsets in the flat batch of its priors and of its θ1, and those θ1."""
    xp, sides = namespace(batch), _sides(batch)
    strides = np.cumprod((1, *batch.shape[:0:-1]))[::-1]
    priors, truths = map(piece_indices, piece, shape, map(math.prod, sides))
    rows, columns = (
        xp.stack(xp.unravel_index(index, side), axis=-1) @ strides
        for index, side in zip((priors, truths), sides, strict=True)
    )
    return rows, columns, batch.problem.theta1.ravel()[truths]


def _tile_side(count: int) -> int:
    """Near-equal tiles, of one of a few sizes."""
    side = -(-count // -(-count // _MAX_SIDE))
    step = max(2 ** (side.bit_length() - 5), 8)
    return -(-side // step) * step


def fill_grid(batch: Batch, out: Array) -> Array:
    """Write log ψ into `out`, (problems, n), for a batch that `is_grid`."""
    xp = namespace(batch)
    counts = [*map(math.prod, _sides(batch)), batch.n.shape[-1]]
    sizes = _tile_side(counts[0]), _tile_side(counts[1]), 1 if counts[2] == 1 else _RUN
    tiles = [-(-count // size) for count, size in zip(counts, sizes, strict=True)]

    def work(i: Array, _: Array) -> tuple[Any, Array]:
        *piece, stretch = xp.unravel_index(i, tiles)
        rows, columns, theta1 = _select(batch, piece, sizes[:2])
        run = piece_indices(stretch, sizes[2], counts[2])
        values = _compiled_tile(batch.take(rows).problem, theta1, batch.n.ravel()[run])
        return Cells(rows[:, None] + columns, stretch * sizes[2]), values

    return write_blocks(work, math.prod(tiles), out)
