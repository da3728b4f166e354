"""Data under a user's own density, whose tail may be a power law such as Cauchy's."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily, Normal, Poisson
from jaxpost.numerics import Domain, Integrand, Scaled, Split, integrate

# A likelihood this narrow, over its distance from the centre, reads a density to its square. A much
# narrower one slips between the floats.
_NARROWEST = 1e-10
_FARTHEST = 1e100  # In scales, as in `integrate`.
_DISTANT = 1e4  # In scales. The chart has lost four digits there.
_FIRST_STEP = 0.1  # The first probes reach 400 times as far, and the chart is exponential.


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


def integrate_line(f: Integrand, domain: Domain, **options: Any) -> Scaled:
    """`integrate` in x, where u = anchor + scale · sinh x, so that a power law is exponential."""
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    anchor = jnp.clip(guess, low, high)

    def in_chart(x: Split) -> Scaled:
        # Close to the origin, steps are measured from it, so that a peak of any width is smooth.
        close = jnp.abs(x.offset) < 0.5
        step = 2 * jnp.cosh(x.origin + x.offset / 2) * jnp.sinh(x.offset / 2)
        reach = scale * jnp.sinh(jnp.where(close, x.origin, x.value))
        origin = anchor + reach
        u = Split(origin, reach - (origin - anchor) + jnp.where(close, scale * step, 0.0))
        return f(u) * Scaled(jnp.log(scale * jnp.cosh(x.value)))

    ends = jnp.arcsinh(jnp.clip((jnp.stack([low, high]) - anchor) / scale, -_FARTHEST, _FARTHEST))
    return integrate(in_chart, Domain(ends[0], ends[1], 0.0, _FIRST_STEP), lattice=False, **options)
