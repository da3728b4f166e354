"""Special functions that keep their digits where the textbook forms cancel."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, is_tuned_for_cpu, traced_once
from jaxpost.numerics._scaled import Scaled, vanishing_power

NEAR = 0.25
"""The range of |r| on which `log1p_gap` is accurate."""

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # The bits of √½, which centre the mantissa on 1.
# The argument is at most 0.18, so the next term is below 1e-16 of the first.
_ARTANH_SERIES = tuple(2 / (2 * i + 1) for i in range(10))
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10  # The first has 32 bits.
# The argument is at most 0.35, so the next term is 2e-16.
_EXP_SERIES = tuple(1 / math.factorial(i) for i in range(1, 13))
_STIRLING_FROM = 10  # From here on, the seven terms of Stirling's series below reach 1e-16.
_RISING_FACTORIAL = tuple(np.poly(-np.arange(_STIRLING_FROM))[::-1].tolist())
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


# Each rule for a derivative below is much shorter than the one JAX would derive, and so is the
# time that a Hessian takes to compile.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    # Two interleaved Horner chains overlap in the processor, where one would stall it.
    def horner(coefficients: tuple[float, ...]) -> Array:
        return functools.reduce(lambda total, c: total * square + c, reversed(coefficients))

    square = x * x
    return horner(coefficients[::2]) + x * horner(coefficients[1::2])


@_polynomial.defjvp
def _(
    coefficients: tuple[float, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    slopes = tuple(i * coefficient for i, coefficient in enumerate(coefficients))[1:]
    return _polynomial(coefficients, *primals), _polynomial(slopes, *primals) * tangents[0]


def nonzero(x: Array) -> Array:
    """`x` with its zeros replaced by 1, to be made good by `vanishing_power`."""
    return jnp.where(x == 0, 1.0, x)


@jax.custom_jvp
def log1p_gap(r: Array) -> Array:
    """r − log(1 + r) for |r| ≤ `NEAR`, by the series of 2 artanh(r / (2 + r))."""
    v = r / (2 + r)
    return v * (r - v * v * _polynomial(_ARTANH_SERIES[1:], v * v))


log1p_gap.defjvps(lambda change, _, r: change * (r / (1 + r)))


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm.

    On a CPU, XLA's calls libm for each element, which keeps a loop from being vectorised. So a
    tuned program gets it in plain arithmetic, at the price of forty operations to compile.
    """
    if not is_tuned_for_cpu():
        return jnp.log(jnp.asarray(x, float))
    bits = lax.bitcast_convert_type(jnp.asarray(x, float), jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    v = (mantissa - 1) / (mantissa + 1)
    series = v * _polynomial(_ARTANH_SERIES, v * v)
    value = series + exponent.astype(jnp.int32) * math.log(2)
    return jnp.where(
        (x > 0) & (x < jnp.inf), value, jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    )


log.defjvps(lambda change, _, x: change * divide(1.0, x))


@jax.custom_jvp
def exp(x: Array) -> Array:
    """A tuned program gets it without XLA's division, and twice as fast, up to 709.4."""
    if not is_tuned_for_cpu():
        return jnp.exp(x)
    x = jnp.clip(x, -709.0, 710.0)
    power = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = x - power * _LOG_TWO_HIGH - power * _LOG_TWO_LOW
    bits = lax.bitcast_convert_type(power + (2.0**52 + 1023), jnp.int64) << 52
    return lax.bitcast_convert_type(bits, jnp.float64) * (1 + r * _polynomial(_EXP_SERIES, r))


exp.defjvps(lambda change, value, _: change * value)


@traced_once
def log1p(r: Array) -> Array:
    """log(1 + r). XLA's is out by 25 units in the last place near |r| = 0.4."""
    return jnp.where(jnp.abs(r) < NEAR, r - log1p_gap(r), log(1 + r))


@traced_once
def log_quotient(x: Array, y: Array) -> Array:
    """log(x / y), also where the quotient is out of range."""
    quotient = divide(x, y)
    in_range = (quotient > 1e-100) & (quotient < 1e100)
    return log(jnp.where(in_range, quotient, x)) - jnp.where(in_range, 0.0, log(y))


@jax.custom_jvp
def divide(x: Array, y: Array) -> Array:
    """x / y. JAX's own rule for its derivative squares y, and so gives 0 above 1e154."""
    return x / y


@divide.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, y), (dx, dy) = primals, tangents
    inverse = divide(1.0, y)
    quotient = x * inverse
    return quotient, dx * inverse - quotient * (dy * inverse)


def power_of_two_below(x: Array) -> Array:
    """The largest that is at most |x|. `ldexp` goes through `pow`, which a GPU rounds."""
    bits = lax.bitcast_convert_type(jnp.asarray(x, float), jnp.int64)
    return lax.bitcast_convert_type(bits & (0x7FF << 52), jnp.float64)


def _halves(x: Array) -> tuple[Array, Array]:
    # Masking the bits, unlike Veltkamp's splitting, is immune to fused multiply-adds.
    bits = lax.bitcast_convert_type(jnp.asarray(x, float), jnp.int64)
    high = lax.bitcast_convert_type(bits & -(1 << 27), jnp.float64)
    return high, x - high


@jax.custom_jvp
def minus_product(c: Array, x: Array, y: Array) -> Array:
    """c − x·y, without rounding the product first."""
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    return c - x_high * y_high - x_high * y_low - x_low * y_high - x_low * y_low


@minus_product.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (_, x, y), (dc, dx, dy) = primals, tangents
    return minus_product(*primals), dc - dx * y - x * dy


@functools.cache
def pascal_triangle(size: int) -> np.ndarray:
    """choose(n, k) for n and k below `size`, each rounded once."""
    table = np.zeros((size, size), object)
    table[:, 0] = 1
    for n in range(1, size):
        table[n, 1:] = table[n - 1, 1:] + table[n - 1, :-1]
    return table.astype(float)


def _stirling(inverse: Array) -> Array:
    """log Γ(s) − (s − ½) log s + s, given 1 / s for an s of at least `_STIRLING_FROM`."""
    return _LOG_ROOT_TWO_PI + inverse * _polynomial(_STIRLING_SERIES, inverse * inverse)


def _rising_factorial(shape: Array) -> Array:
    """Γ(shape + `_STIRLING_FROM`) / Γ(shape), for a shape below `_STIRLING_FROM`."""
    return _polynomial(_RISING_FACTORIAL, jnp.where(shape < _STIRLING_FROM, shape, 1.0))


@traced_once
def log_density_at_mean(shape: Array) -> Array:
    """The log of `gamma_density(shape, shape, 0) / shape`, in half as many operations."""
    is_large = shape >= _STIRLING_FROM
    raised = jnp.where(is_large, shape, shape + _STIRLING_FROM)
    log_shape = log(shape)
    small = (shape - 2) * log_shape + _STIRLING_FROM - (raised - 0.5) * log(raised)
    small += log(_rising_factorial(shape))
    return jnp.where(is_large, -1.5 * log_shape, small) - _stirling(1 / raised)


@traced_once
def gamma_density(shape: Array, x: Array, excess: Array) -> Scaled:
    """x^(shape − 1) e^(−x) / Γ(shape), given `excess` = shape − x to full relative accuracy.

    A large shape uses the saddle-point form, a deviance plus Stirling's error, where differences
    of log Γ would lose log₁₀(shape) digits. A small one is raised into Stirling's range.
    """
    large = (shape >= _STIRLING_FROM) & (x > 0)
    raised = jnp.where(large, shape, shape + _STIRLING_FROM)
    inverse = 1 / raised
    constant, rising = _stirling(inverse), _rising_factorial(shape)

    # Logarithms are most of the cost, so the two forms share three.
    ratio = x * inverse
    in_range = (ratio > 1e-100) & (ratio < 1e100)
    log_x = log(nonzero(x))
    log_shape = log(raised)
    log_other = log(jnp.where(large, jnp.where(in_range, ratio, 1.0), rising))

    log_ratio = jnp.where(in_range, log_other, log_x - log_shape)
    r = -excess * inverse
    deviance = shape * jnp.where(jnp.abs(r) < NEAR, log1p_gap(r), r - log_ratio)
    saddle = log_shape / 2 - log_x - deviance
    direct = (shape - 1) * log_x - x - ((raised - 0.5) * log_shape - raised - log_other)
    return Scaled(jnp.where(large, saddle, direct) - constant) * vanishing_power(x, shape - 1)
