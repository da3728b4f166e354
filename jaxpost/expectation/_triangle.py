"""The tuned kernel for short Bernoulli curves with a discrete prior: equation (11) as it stands.

With every binomial coefficient tabulated and no rescaling, a term costs one division and a
multiply-add for each atom. A cell whose terms could leave the range of floats comes out as NaN.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._counts import ABSENT, Setting
from jaxpost.expectation._problem import SHORT_N, Batch
from jaxpost.numerics import divide, log, log1p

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


def log_psi(setting: Setting, n: Array) -> Array:
    """log ψ at (strips, width) n, which is the same for every strip."""
    sizes = n[0]
    # The term is choose(n, k) / Σ_j exp(base_j + k · tilt_j + n · drift_j).
    bases = list(setting.atoms.bases.T)
    tilts = list(setting.atoms.tilts.T - jnp.log(setting.family.odds(setting.theta1)))
    drifts = list(setting.atoms.drifts.T - log1p(-setting.theta1))
    steps = [jnp.exp(tilt) for tilt in tilts]
    firsts = np.arange(0, SHORT_N + 1, _BLOCK)[:, None]
    leaps = [jnp.exp(firsts * tilt) for tilt in tilts]

    def add_rows(group: Array, out: Array) -> Array:
        size = lax.dynamic_slice_in_dim(sizes, group * ROWS, ROWS)
        choose = jnp.asarray(_pascal())[size.astype(int)]
        heads = [
            jnp.exp(base + size[:, None] * drift) for base, drift in zip(bases, drifts, strict=True)
        ]

        def add_block(block: Array, total: Array) -> Array:
            parts = [head * leap[block] for head, leap in zip(heads, leaps, strict=True)]
            counts = lax.dynamic_slice_in_dim(choose, block * _BLOCK, _BLOCK, axis=1)
            for i in range(_BLOCK):
                total += divide(counts[:, i, None], functools.reduce(jnp.add, parts))
                parts = [part * step for part, step in zip(parts, steps, strict=True)]
            return total

        total = lax.fori_loop(
            0, size.max().astype(int) // _BLOCK + 1, add_block, jnp.zeros_like(heads[0])
        )
        return lax.dynamic_update_slice_in_dim(out, total, group * ROWS, 0)

    # Repeats of the last n are padding.
    length = jnp.where(sizes != sizes[-1], jnp.arange(len(sizes)) + 2, 1).max()
    psi = lax.fori_loop(0, -(-length // ROWS), add_rows, jnp.full(n.shape[::-1], jnp.nan))

    def reach(base: Array, tilt: Array, drift: Array) -> Array:
        steepest = jnp.abs(jnp.stack([tilt, drift, tilt + drift])).max(axis=0)
        return (_LOG_RANGE - jnp.where(base > ABSENT, jnp.abs(base), 0.0)) / steepest

    longest = functools.reduce(jnp.minimum, jax.tree.map(reach, bases, tilts, drifts))
    return jnp.where((sizes[:, None] < longest) & (setting.depth < jnp.inf), log(psi), jnp.nan).T
