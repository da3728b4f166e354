"""A user's function of the posterior, which may be nearer to 0 or 1 than a float can say."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array, Closure, compiled, namespace, surely, vector_field
from jaxpost.law._hypotheses import Contrast
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.numerics import Split, evaluate_near, find_features

_NEARLY_SURE = 1e-3  # Within this of 1, a float has lost three digits of the complement.
_TINY = 3e-308  # Just above the least float that XLA does not read as 0.
# Near an end of the range f is read four times. The first three readings are at the rounded
# posterior, at the next float in from the end, and much farther in; they tell a jump from a slope.
# The fourth shows whether f depends on a distance from 1 that has underflowed.
_BELOW_ONE = np.array([[0], [0.5], [500], [0]]) * EPSILON
_ABOVE_ZERO = np.array([[0], [_TINY], [1e-150], [0]])
_LEAST_REST = np.array([[1], [1], [1], [1e4]]) * _TINY
_NEAR_OVERFLOW = 1e295  # A value of f this large may have neighbours that have overflowed.
_STEEP = 1e7  # If f grows by this factor towards an end, it has a pole there, not a logarithm.
_FINE = 1e-8  # In log odds. Their rounding would blur a narrower bump by over 1e-8 of its width.
_MOST_FINE = 16  # Room for so many such bumps.


class Function(eqx.Module):
    """A function of the posterior or of its log odds, with the `places` of its features."""

    f: Closure
    takes_log_odds: Array
    places: Array = vector_field()

    def argument(self, contrast: Contrast, log_odds: Array) -> Array:
        return jnp.where(self.takes_log_odds, log_odds, contrast.value(log_odds))

    def log_odds(self, contrast: Contrast, argument: Array) -> Array:
        return jnp.where(self.takes_log_odds, argument, contrast.log_odds_of(argument))

    def at(
        self, contrast: Contrast, log_odds: Array, moved: Array = np.nan, exact: Split | None = None
    ) -> tuple[Array, Array]:
        """f at a row of log odds, and the log of the error that rounding its argument may bring.

        Where `moved` is not NaN, f is given that in place of the argument that the log odds imply.
        Where `exact` is not NaN, it has further digits of that argument.
        """
        is_own = jnp.isnan(moved)
        x = jnp.where(is_own, self.argument(contrast, log_odds), moved)
        rest = contrast.value(-log_odds)
        is_rounded = is_own & ~self.takes_log_odds.astype(bool) & jnp.isfinite(log_odds)
        is_high = is_rounded & ~contrast.is_density & (rest < _NEARLY_SURE)
        is_low = is_rounded & (x == 0)
        rounded = x - is_high * _BELOW_ONE + is_low * _ABOVE_ZERO

        def near(rounded: Array, origin: Array, offset: Array) -> Array:
            return evaluate_near(self.f, rounded, Split(origin, offset))

        offset = jnp.where(is_high, -jnp.maximum(rest, _LEAST_REST), 0.0)
        parts = rounded, jnp.where(is_high, 1.0, rounded), offset
        if exact is not None:
            pairs = zip(parts[1:], exact, strict=True)
            parts = rounded, *(jnp.where(jnp.isnan(exact.origin), *pair) for pair in pairs)
        readings = jax.vmap(near)(*(part.ravel() for part in parts)).reshape(rounded.shape)
        here, beside, farther, lifted = lax.stop_gradient(readings)
        step, stride = here - beside, beside - farther
        # Near 1 the posterior lies between floats, and f is carried there along its slope.
        residual = jnp.where(is_high, lax.stop_gradient((1 - x) - rest), 0.0)
        slope = jnp.where(is_high, stride / (_BELOW_ONE[2] - _BELOW_ONE[1]), 0.0)
        errors = jnp.abs(residual * (step / _BELOW_ONE[1] - slope))
        errors = jnp.where(is_low, jnp.abs(step), errors)
        # The posterior has only been rounded onto an end, so a jump there is not reached.
        is_jump = (is_low | (is_high & (x == 1))) & ~(jnp.abs(step) <= jnp.abs(stride))
        values = jnp.where(is_jump, readings[1], readings[0] + residual * slope)
        errors = jnp.where(is_jump, jnp.abs(stride), errors + jnp.abs(here - lifted))
        # Past the least float, a pole of f is taken to go on as the same power.
        growth = jnp.log(jnp.abs(jnp.where(is_low, beside / farther, here / lifted)))
        span = np.log(_ABOVE_ZERO[2] / _TINY), np.log(_LEAST_REST[3] / _TINY)
        depth = jnp.where(is_low | is_high, jnp.abs(log_odds) + np.log(_TINY), 0.0)
        is_growing = (depth > 0) & (growth > 0) & (growth < jnp.inf)
        log_errors = jnp.log(jnp.nan_to_num(errors, posinf=0.0))
        log_errors += jnp.where(is_growing, growth * depth / jnp.where(is_low, *span), 0.0)
        # Beside the largest values there are others that overflow, and are left out.
        is_huge = ~is_growing & jnp.isfinite(values) & (jnp.abs(values) > _NEAR_OVERFLOW)
        log_errors = jnp.where(is_huge, jnp.log(jnp.abs(values)), log_errors)
        return values, lax.stop_gradient(log_errors)

    def with_ties(self, law: LogOddsLaw, log_odds: Array, noise: Array) -> tuple[Array, Array]:
        """As `at`. Log odds that tie with a feature count as on it, as they do in `cdf`."""
        moved = jnp.full_like(log_odds, jnp.nan)
        if len(self.places):
            x = self.argument(law.contrast, log_odds)
            thresholds = self.log_odds(law.contrast, self.places)
            margins = noise[:, None] + law.margin(thresholds)
            is_tie = jnp.abs(log_odds[:, None] - thresholds) < margins
            on_place = x + lax.stop_gradient(self.places[is_tie.argmax(axis=1)] - x)
            moved = jnp.where(is_tie.any(axis=1), on_place, moved)
        return self.at(law.contrast, log_odds, moved)


@compiled
def _with_further_places(f: Closure, places: Array, *, takes_log_odds: bool) -> Array:
    """The places of f's features, and others at which the sum must end a piece."""
    f, known = lax.stop_gradient((f, places))
    # The mean of 1/q may rest on very unlikely data, beyond a valley in the terms at which the sum
    # would stop. Even odds lie in that valley, so a piece that starts there finds those data.
    probes = np.array((0.0, -700.0, 700.0) if takes_log_odds else (0.5, 1e-300, 1 - EPSILON))
    sizes = jnp.abs(f(probes))
    even = jnp.where((sizes[1:] > _STEEP * jnp.fmax(sizes[0], 1)).any(), probes[0], jnp.nan)

    # A bump that the rounding of the log odds would blur gets a narrow bin on each side.
    unit = jnp.ones_like(known) if takes_log_odds else known * jnp.abs(1 - known)
    steps = jnp.stack([16 * EPSILON * jnp.abs(known), _FINE * unit, 1e5 * _FINE * unit])
    values = f(known + np.array([[[-1]], [[1]]]) * steps)
    changes = jnp.abs(values[:, 1] - values[:, 0]).min(axis=0)
    is_fine = changes > 0.01 * jnp.abs(values).max(axis=(0, 1))
    (index,) = jnp.nonzero(is_fine, size=_MOST_FINE, fill_value=len(known))
    centres, reaches = (jnp.append(x, jnp.nan)[index] for x in (known, 2 * steps[1]))
    return jnp.hstack([places, even, centres - reaches, centres + reaches])


def features_of(f: Callable[[Array], Array], low: float, high: float) -> Array:
    """As `find_features` gives them, for a function of any sign and size.

    The list is empty if there are known to be none, and the sum then compiles in half the time.
    """

    def log_size(x: Array) -> Array:
        value = jnp.asarray(f(x), float)
        return jnp.log(jnp.abs(value)) + (value < 0)

    places = find_features(Closure("f", log_size), np.array(low), np.array(high), np.zeros(0))
    places = _with_further_places(Closure("f", f), places, takes_log_odds=low < 0)
    return np.zeros(0) if surely(namespace(places).isnan(places)) else places
