"""Special functions that keep their digits where the textbook forms cancel."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.numerics._scaled import Scaled, vanishing_power

NEAR = 0.25
"""The range of |r| on which `log1p_gap` is accurate."""

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_STIRLING_FROM = 10
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def nonzero(x: Array) -> Array:
    """`x` with its zeros replaced by 1, to be made good by `vanishing_power`."""
    return jnp.where(x == 0, 1.0, x)


def log1p_gap(r: Array) -> Array:
    """r − log(1 + r) for |r| ≤ `NEAR`, by the series of 2 artanh(r / (2 + r))."""
    v = r / (2 + r)
    return v * (r - v * v * _polynomial([2 / (2 * i + 3) for i in range(9)], v * v))


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm in arithmetic that vectorises; XLA's calls libm for each element."""
    bits = lax.bitcast_convert_type(jnp.asarray(x, float), jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    v = (mantissa - 1) / (mantissa + 1)
    series = v * _polynomial([2 / (2 * i + 1) for i in range(10)], v * v)
    value = series + exponent.astype(jnp.int32) * math.log(2)
    return jnp.where(
        (x > 0) & (x < jnp.inf), value, jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    )


log.defjvps(lambda change, _, x: change / x)


def log_quotient(x: Array, y: Array) -> Array:
    """log(x / y), also where the quotient is out of range."""
    quotient = x / y
    in_range = (quotient > 1e-100) & (quotient < 1e100)
    return jnp.log(jnp.where(in_range, quotient, x)) - jnp.where(in_range, 0.0, jnp.log(y))


def _halves(x: Array) -> tuple[Array, Array]:
    # Masking the bits, unlike Veltkamp's splitting, is immune to fused multiply-adds.
    bits = lax.bitcast_convert_type(lax.stop_gradient(jnp.asarray(x, float)), jnp.int64)
    high = lax.bitcast_convert_type(bits & -(1 << 27), jnp.float64)
    return high, x - high


def minus_product(c: Array, x: Array, y: Array) -> Array:
    """c − x·y, without rounding the product first."""
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    return c - x_high * y_high - x_high * y_low - x_low * y_high - x_low * y_low


def gamma_density(shape: Array, x: Array, excess: Array) -> Scaled:
    """x^(shape − 1) e^(−x) / Γ(shape), given `excess` = shape − x to full relative accuracy.

    A large shape uses the saddle-point form, a deviance plus Stirling's error, where differences
    of log Γ would lose log₁₀(shape) digits. A small one is raised into Stirling's range.
    """
    large = (shape >= _STIRLING_FROM) & (x > 0)
    raised = jnp.where(large, shape, shape + _STIRLING_FROM)
    inverse = 1 / raised
    constant = _LOG_ROOT_TWO_PI + inverse * _polynomial(_STIRLING_SERIES, inverse * inverse)
    small = jnp.minimum(shape, _STIRLING_FROM)
    rising = math.prod((small + i for i in range(1, _STIRLING_FROM)), start=small)

    # Logarithms are most of the cost, so the two forms share three.
    ratio = x * inverse
    in_range = (ratio > 1e-100) & (ratio < 1e100)
    log_x = jnp.log(nonzero(x))
    log_shape = jnp.log(raised)
    log_other = jnp.log(jnp.where(large, jnp.where(in_range, ratio, 1.0), rising))

    log_ratio = jnp.where(in_range, log_other, log_x - log_shape)
    r = -excess * inverse
    deviance = shape * jnp.where(jnp.abs(r) < NEAR, log1p_gap(r), r - log_ratio)
    saddle = log_shape / 2 - log_x - deviance
    direct = (shape - 1) * log_x - x - ((raised - 0.5) * log_shape - raised - log_other)
    return Scaled(jnp.where(large, saddle, direct) - constant) * vanishing_power(x, shape - 1)
