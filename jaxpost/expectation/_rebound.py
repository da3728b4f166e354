"""Features of one curve of log ψ, which is NaN where it is not known."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array


def later_gains(log_psi: Array) -> Array:
    """For each n, how far ψ climbs above ψ(n) afterwards."""
    psi = jnp.exp(jnp.where(jnp.isnan(log_psi), -jnp.inf, log_psi))
    return lax.cummax(psi, reverse=True) - psi


def rebound(log_psi: Array, falls: Array) -> Array:
    """The largest ψ(k) − ψ(j) with k > j, where the step into j is one of the `falls`."""
    return jnp.where(falls, later_gains(log_psi)[1:], 0.0).max(initial=0.0)
