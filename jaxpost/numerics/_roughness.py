"""Find where a function is rough from its values on a grid, without looking inside it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array

_POINTS = 8192  # A feature that is narrower than their spacing can be missed.
_MOST = 64  # Places that are returned, the roughest first.
_UNIT = (np.arange(_POINTS) + 0.5) / _POINTS
_STENCIL = 5  # The points in a fourth difference.
LOST = 1e10
"""So far below its top, as in the tail of exp(−exp(x)), log f has no digits and f no mass."""


def grid_over(low: Array, high: Array, unit: np.ndarray) -> Array:
    """Spread increasing points of (0, 1) over a range: evenly, or geometrically out to 10⁶."""
    upward, downward = low + 10.0 ** (12 * unit - 6), high - 10.0 ** (6 - 12 * unit)
    line = 0.02 * np.sinh(18.5 * (2 * unit - 1))
    grid = jnp.where(low > -jnp.inf, upward, jnp.where(high < jnp.inf, downward, line))
    return jnp.where(high - low < jnp.inf, low + (high - low) * unit, grid)


def rough_places(log_f: Callable[[Array], Array], low: Array, high: Array, known: Array) -> Array:
    """The places of the sharpest jumps, kinks and bumps that are not `known`, padded with NaN.

    They are the local peaks of the fourth difference of log f on a fine grid.
    """
    grid = grid_over(low, high, _UNIT)
    logs = lax.stop_gradient(log_f(grid))
    present = jnp.isfinite(logs)
    # Where f ends is a jump like any other.
    roughness = jnp.fmax(jnp.abs(jnp.diff(logs, 4)), jnp.abs(jnp.diff(present * 1.0, 4)))
    roughness = jnp.where(jnp.isinf(roughness), 1.0, roughness)
    size = jnp.where(present, jnp.abs(logs), 0.0) + jnp.abs(
        jnp.diff(logs, append=0.0) * grid / jnp.diff(grid, append=jnp.inf)
    )
    rough = roughness > 1e-9 + 1e-14 * jnp.nan_to_num(size[2:-2], posinf=0.0)
    is_lost = present & (logs < jnp.where(present, logs, -jnp.inf).max() - LOST)
    rough &= jnp.convolve(is_lost * 1.0, np.ones(_STENCIL), "valid") == 0

    reach = _STENCIL // 2
    count = len(roughness) - 2 * reach
    middle = slice(reach, reach + count)
    peak = rough[middle]
    for shift in range(1, reach + 1):
        peak &= roughness[middle] > roughness[reach - shift :][:count]
        peak &= roughness[middle] >= roughness[reach + shift :][:count]
    before, places, after = grid[:count], grid[2 * reach :][:count], grid[-count:]
    peak &= ~((before <= known[:, None]) & (known[:, None] <= after)).any(axis=0)
    strength, index = lax.top_k(jnp.where(peak, roughness[middle], 0.0).astype(jnp.float32), _MOST)
    return jnp.where(strength > 0, places[index], jnp.nan)
