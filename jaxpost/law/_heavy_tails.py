"""Data under a user's own density, whose tail may be a power law such as Cauchy's."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily, Normal, Poisson
from jaxpost.numerics import Split

# The least width of a likelihood, over its distance from 0. Averaging a smooth density over this
# width changes it by about the square, 1e-20. A much narrower one would slip between the floats.
_NARROWEST = 1e-10
_DISTANT = 1e4  # In scales. `integrate_line` has lost four digits there.


def blurred(family: AbstractFamily, n: Array, u: Split) -> tuple[Array, Split, Array]:
    """A smaller n and its u, whose likelihood is wide enough to integrate against the truth.

    The last result is the log of the chance of the given u over that of the new one.
    """
    if isinstance(family, Normal):
        fewer = lax.stop_gradient((family.sigma / (_NARROWEST * u.value)) ** 2)
        return jnp.where(fewer < n, fewer, n), u, 0.0
    if isinstance(family, Poisson):
        share = lax.stop_gradient(jnp.minimum(_NARROWEST**-2 / u.value, 1.0))
        return n * share, Split(u.origin * share, u.offset * share), jnp.log(share)
    return n, u, 0.0


def halfway_points(peaks: Array, scale: Array) -> Array:
    """Cuts between distant peaks, padded with ∞. `integrate_line` resolves only one of them."""
    ordered = jnp.sort(peaks)
    gaps = jnp.diff(ordered)
    return jnp.where(gaps > _DISTANT * lax.stop_gradient(scale), ordered[:-1] + gaps / 2, jnp.inf)
