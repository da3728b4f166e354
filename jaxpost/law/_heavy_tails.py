"""Data under a user's own density, whose tail may be a power law such as Cauchy's."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily, Normal, Poisson
from jaxpost.numerics import Split

# A likelihood this narrow, over its distance from the centre, reads a density to its square. A much
# narrower one slips between the floats.
_NARROWEST = 1e-10
_DISTANT = 1e4  # In scales. `integrate_line` has lost four digits there.


def blurred(family: AbstractFamily, n: Array, u: Split) -> tuple[Array, Split, Array]:
    """Fewer data that say the same about a remote θ, and the log of the ratio of their chances."""
    if isinstance(family, Normal):
        fewer = lax.stop_gradient((family.sigma / (_NARROWEST * u.value)) ** 2)
        return jnp.where(fewer < n, fewer, n), u, 0.0
    if isinstance(family, Poisson):
        share = lax.stop_gradient(jnp.minimum(_NARROWEST**-2 / u.value, 1.0))
        return n * share, Split(u.origin * share, u.offset * share), jnp.log(share)
    return n, u, 0.0


def halfway_points(peaks: Array, scale: Array) -> Array:
    """Between distant peaks, since `integrate_line` is fine near one of them only; else ∞."""
    ordered = jnp.sort(peaks)
    gaps = jnp.diff(ordered)
    return jnp.where(gaps > _DISTANT * lax.stop_gradient(scale), ordered[:-1] + gaps / 2, jnp.inf)
