"""The tuned kernel for short Bernoulli curves with a discrete prior: equation (11) as it stands.

With every binomial coefficient tabulated and no rescaling, a term costs one division and a
multiply-add for each atom. A cell whose terms could leave the range of floats comes out as NaN.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._counts import ABSENT, Atoms, Setting
from jaxpost.expectation._problem import SHORT_N, Batch
from jaxpost.numerics import log, log1p

ROWS = 8
_MOST_ATOMS = 8
_BLOCK = 16
_LOG_RANGE = 690.0


@functools.cache
def _pascal() -> np.ndarray:
    size = SHORT_N + 1
    return np.array([[math.comb(n, k) for k in range(size + _BLOCK)] for n in range(size)], float)


def suits(batch: Batch) -> bool:
    prior = batch.problem.prior
    return batch.short and prior.is_discrete and prior.listed_atoms().shape[-1] <= _MOST_ATOMS


def _sum_rows(
    parts: Atoms, sizes: Array, add: Callable[[Any, Array, Array, list[Array]], Any], zero: Any
) -> Any:
    """Fold `add(totals, k, choose(n, k), each part at k)` over k, for each n in `sizes`."""
    steps = [jnp.exp(tilt) for tilt in parts.tilts]
    firsts = np.arange(0, SHORT_N + 1, _BLOCK)[:, None]
    leaps = [jnp.exp(firsts * tilt) for tilt in parts.tilts]

    def add_rows(group: Array, out: Any) -> Any:
        size = lax.dynamic_slice_in_dim(sizes, group * ROWS, ROWS)
        choose = jnp.asarray(_pascal())[size.astype(int)]
        heads = jax.tree.map(
            lambda base, drift: jnp.exp(base + size[:, None] * drift), parts.bases, parts.drifts
        )

        def add_block(block: Array, totals: Any) -> Any:
            values = [head * leap[block] for head, leap in zip(heads, leaps, strict=True)]
            counts = lax.dynamic_slice_in_dim(choose, block * _BLOCK, _BLOCK, axis=1)
            for i in range(_BLOCK):
                totals = add(totals, block * _BLOCK + i, counts[:, i, None], values)
                values = [value * step for value, step in zip(values, steps, strict=True)]
            return totals

        start = jax.tree.map(lambda _: jnp.zeros_like(heads[0]), zero)
        totals = lax.fori_loop(0, size.max().astype(int) // _BLOCK + 1, add_block, start)
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, group * ROWS, 0), out, totals
        )

    # Repeats of the last n are padding.
    length = jnp.where(sizes != sizes[-1], jnp.arange(len(sizes)) + 2, 1).max()
    blank = jax.tree.map(lambda _: jnp.full((len(sizes), len(steps[0])), jnp.nan), zero)
    return lax.fori_loop(0, -(-length // ROWS), add_rows, blank)


@jax.custom_jvp
def _log_sum(parts: Atoms, sizes: Array) -> Array:
    """log Σ_k choose(n, k) / Σ_j exp(base_j + k · tilt_j + n · drift_j), over (n, strips)."""

    def add(total: Array, _: Array, count: Array, values: list[Array]) -> Array:
        return total + count / functools.reduce(jnp.add, values)

    return log(_sum_rows(parts, sizes, add, 0.0))


@_log_sum.defjvp
def _(primals: tuple[Atoms, Array], tangents: tuple[Atoms, Array]) -> tuple[Array, Array]:
    # With t a term and q a part's share, Σ t·q and Σ t·q·k give every derivative at once.
    (parts, sizes), (changes, _) = primals, tangents

    def add(moments: Any, k: Array, count: Array, values: list[Array]) -> Any:
        inverse = 1 / functools.reduce(jnp.add, values)
        shares = [count * inverse * (value * inverse) for value in values]
        return [(a + x, b + k * x) for (a, b), x in zip(moments, shares, strict=True)]

    moments = _sum_rows(parts, sizes, add, [(0.0, 0.0)] * len(parts.bases))
    total = sum(mass for mass, _ in moments)
    slope = -sum(
        mass / total * (base + sizes[:, None] * drift) + moment / total * tilt
        for (mass, moment), base, tilt, drift in zip(moments, *changes, strict=True)
    )
    return log(total), slope


def log_psi(setting: Setting, n: Array) -> Array:
    """log ψ at (strips, width) n, which is the same for every strip."""
    sizes = n[0]
    parts = Atoms(
        list(setting.atoms.bases.T),
        list(setting.atoms.tilts.T - jnp.log(setting.family.odds(setting.theta1))),
        list(setting.atoms.drifts.T - log1p(-setting.theta1)),
    )

    def reach(base: Array, tilt: Array, drift: Array) -> Array:
        steepest = jnp.abs(jnp.stack([tilt, drift, tilt + drift])).max(axis=0)
        return (_LOG_RANGE - jnp.where(base > ABSENT, jnp.abs(base), 0.0)) / steepest

    longest = functools.reduce(jnp.minimum, jax.tree.map(reach, *parts))
    in_range = (sizes[:, None] < longest) & (setting.depth < jnp.inf)
    return jnp.where(in_range, _log_sum(parts, sizes), jnp.nan).T
