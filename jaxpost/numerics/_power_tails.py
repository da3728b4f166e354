"""The parts of an integral that lie beyond the reach of floats, beside a pole or far out.

Each end is continued as the power law that it has settled into, which is a straight line in the
log of the integrand against the log of the distance.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import EPSILON, Array

_STEP = 60.0  # Logs near 640 are rounded by 1e-13, so a slope over this step is good to 2e-15.

INWARD = _STEP * np.arange(3.0)
"""Where to read the integrand, from each end: two slopes show whether it has settled."""


class Tails(NamedTuple):
    """Each field has one entry for each end."""

    log_area: Array
    relative_error: Array
    diverges: Array

    @staticmethod
    def of(logs: Array, exact_decays: tuple[Array, ...]) -> "Tails":
        """From the (2, 3) logs of the integrand at the `INWARD` steps from each end.

        A slope that agrees with one of the `exact_decays` is replaced by it.
        """
        decay, earlier = jnp.diff(logs).T / _STEP
        noise = 8 * EPSILON * jnp.maximum(jnp.abs(logs[:, 0]), 700) / _STEP
        error = (jnp.abs(earlier - decay) + noise / 8) / jnp.abs(decay)
        if exact_decays:
            exact = jnp.stack([*exact_decays, np.nan][:2])
            is_known = jnp.abs(decay - exact) < 10 * noise
            decay = jnp.where(is_known, exact, decay)
            noise, error = jnp.where(is_known, 0.0, noise), jnp.where(is_known, 0.0, error)
        log_area = logs[:, 0] - jnp.log(jnp.maximum(decay, noise))
        # An end whose logarithm is huge may be level only to within rounding.
        diverges = (decay < noise) & (noise < 1e-9) | (decay < -noise)
        log_area = jnp.where(decay < jnp.inf, log_area, -jnp.inf)
        return Tails(log_area, jnp.minimum(error, 1), diverges)
