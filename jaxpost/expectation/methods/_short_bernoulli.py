"""The method for batches of short Bernoulli curves with few atoms: equation (11) as it stands.

With every binomial coefficient tabulated and no rescaling, a term costs one division, and one
multiplication and addition for each atom. A term is at most 1, so its divisor cannot underflow. If
the divisor overflows the term is dropped, and a cell so small that this could matter is NaN.
"""

import functools
import math
from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array, Batch
from jaxpost.expectation._problem import SHORT_N, is_short
from jaxpost.expectation.methods._atom_gradient import Moments, block_moments, in_turn, with_moments
from jaxpost.expectation.methods._atom_terms import ABSENT, AtomLogs, AtomTerms
from jaxpost.families import Bernoulli
from jaxpost.numerics import exp, log, log1p, pascal_triangle

ROWS = 8  # Values of n that are summed together, which all run to the largest count among them.
_MOST_ATOMS = 8  # Each is unrolled, and more would not fit in a CPU's vector registers.
_BLOCK = 8  # Counts in one unrolled expression. A longer block would waste terms at a small n.
_LOG_RANGE = 700.0  # Floats reach e^709.
_LOG_MARGIN = 40.0  # Dropped terms are then below 1e-17 of the sum.

type BlockSum = Callable[[Array, list[Array], list[Array], list[Array]], Array]
"""Of the first k, each choose(n, k), the parts at the first k, and the parts' ratios."""


def suits(batch: Batch) -> bool:
    family, prior = batch.problem.family, batch.problem.prior
    is_few = prior.is_discrete and prior.listed_atoms().shape[-1] <= _MOST_ATOMS
    return isinstance(family, Bernoulli) and is_few and is_short(batch)


def _parts(prepared: AtomTerms) -> AtomLogs:
    """A term is choose(n, k) / Σ_j exp(base_j + k · tilt_j + n · drift_j), over (j, strips)."""
    bases, tilts, drifts = map(jnp.transpose, prepared.atoms)
    return AtomLogs(bases, tilts - prepared.log_odds1, drifts - log1p(-prepared.theta1))


def _longest(prepared: AtomTerms) -> Array:
    """The n up to which each problem's parts are in range at k = 0."""
    bases, tilts, drifts = _parts(prepared)
    reach = (_LOG_RANGE - jnp.where(bases > ABSENT, abs(bases), 0.0)) / abs(drifts)
    return functools.reduce(jnp.minimum, jnp.where(_BLOCK * abs(tilts) < _LOG_RANGE, reach, 0.0))


def _along_block(values: list[Array], steps: list[Array]) -> Iterator[list[Array]]:
    for _ in range(_BLOCK):
        yield values
        values = [value * step for value, step in zip(values, steps, strict=True)]


def _terms(_: Array, counts: list[Array], values: list[Array], steps: list[Array]) -> Array:
    pairs = zip(counts, _along_block(values, steps), strict=True)
    return sum(count / functools.reduce(jnp.add, parts) for count, parts in pairs)


def _shares(first: Array, counts: list[Array], values: list[Array], steps: list[Array]) -> Array:
    def shares() -> Iterator[Array]:
        for count, parts in zip(counts, _along_block(values, steps), strict=True):
            inverse = 1 / functools.reduce(jnp.add, parts)
            yield count * inverse * (parts[0] * inverse)

    return lax.complex(*block_moments(shares(), first))


def _sum_rows(
    parts: AtomLogs, sizes: Array, block_sum: BlockSum, dtype: type, finish: Callable[..., Array]
) -> Array:
    """`finish(total, n)` for each n in `sizes`, where `total` adds `block_sum` over k.

    The parts are (atoms, ..., strips), and the result is (..., n, strips).
    """
    bases, tilts, drifts = (x[..., None, :] for x in parts)
    steps, leaps = jnp.exp(tilts), jnp.exp(_BLOCK / 2 * tilts)
    choose = jnp.asarray(pascal_triangle(SHORT_N + 1)).reshape(SHORT_N + 1, -1, _BLOCK)

    def add_rows(group: Array, out: Array) -> Array:
        size = lax.dynamic_slice_in_dim(sizes, group * ROWS, ROWS)[:, None]
        rows, heads = size[:, 0].astype(int), exp(bases + size * drifts)

        def add_block(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            total, roots = state
            counts = choose.at[rows, block].get(mode="clip", wrap_negative_indices=False)
            counts = [counts[:, i, None] for i in range(_BLOCK)]
            # Applied in two halves, exp(k · tilt) need not be in range itself.
            values = [head * root * root for head, root in zip(heads, roots, strict=True)]
            return total + block_sum(block * _BLOCK, counts, values, list(steps)), roots * leaps

        start = jnp.zeros_like(heads[0], dtype), jnp.ones_like(leaps)
        total, _ = lax.fori_loop(0, rows.max() // _BLOCK + 1, add_block, start)
        return lax.dynamic_update_slice_in_dim(out, finish(total, size), group * ROWS, -2)

    # Repeats of the last n are padding.
    length = jnp.where(sizes != sizes[-1], jnp.arange(len(sizes)) + 2, 1).max()
    blank = jnp.full((*bases.shape[1:-2], len(sizes), bases.shape[-1]), jnp.nan, dtype)
    return lax.fori_loop(0, -(-length // ROWS), add_rows, blank)


def least_trusted(n: Array) -> Array:
    """The log of the least sum to which the terms whose divisors overflow would add nothing."""
    return n * math.log(2) + _LOG_MARGIN - _LOG_RANGE


def _checked_log(prepared: AtomTerms) -> Callable[[Array, Array], Array]:
    longest = _longest(prepared)

    def checked_log(total: Array, n: Array) -> Array:
        log_psi = log(total)
        is_trusted = (n < longest) & (log_psi - prepared.depth > least_trusted(n))
        return jnp.where(is_trusted, log_psi, jnp.nan)

    return checked_log


def _log_psi(prepared: AtomTerms, n: Array) -> Array:
    return _sum_rows(_parts(prepared), n[0], _terms, float, _checked_log(prepared)).T


def _moments(prepared: AtomTerms, n: Array) -> Moments:
    parts = AtomLogs(*map(in_turn, _parts(prepared)))
    sums = _sum_rows(parts, n[0], _shares, complex, lambda total, _: total)
    log_psi = _checked_log(prepared)(sum(sums.real), n[0][:, None])
    return Moments(log_psi.T, 0.0, sums.swapaxes(1, 2))


log_psi = with_moments(_log_psi, _moments)
"""log ψ at (strips, width) n, which is the same for every strip and so may be given once."""
