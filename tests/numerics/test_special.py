from fractions import Fraction

import jax
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate

from jaxpost.numerics import (
    Scaled,
    exp,
    gamma_density,
    log,
    log1p_gap,
    minus_product,
    power_of_two_below,
    vanishing_power,
)


def test_log_is_within_two_ulps(rng):
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 5000)), 1 + rng.uniform(-0.4, 0.5, 5000)])
    np.testing.assert_allclose(jax.jit(log)(x), np.log(x), rtol=4.5e-16)
    special = jax.jit(log)(np.array([0, 1, np.inf, -1, np.nan]))
    np.testing.assert_array_equal(special, [-np.inf, 0, np.inf, np.nan, np.nan])
    assert jax.grad(log)(4.0) == 0.25


def test_exp_is_within_three_ulps(rng):
    x = np.concatenate([rng.uniform(-708, 709.4, 5000), rng.uniform(-1, 1, 5000)])
    np.testing.assert_allclose(jax.jit(exp)(x), np.exp(x), rtol=6.7e-16)
    special = jax.jit(exp)(np.array([-np.inf, -1e300, -750, 0, 710, np.inf, np.nan]))
    np.testing.assert_array_equal(special, [0, 0, 0, 1, np.inf, np.inf, np.nan])
    assert jax.grad(exp)(2.0) == exp(2.0)


def test_log1p_gap_keeps_its_digits():
    r = np.array([-0.25, -1e-3, 1e-12, 1e-5, 0.25])
    with mp.workdps(60):
        exact = [float(x - mp.log1p(x)) for x in map(mp.mpf, r)]
    np.testing.assert_allclose(log1p_gap(r), exact, rtol=1e-15)


def test_minus_product_survives_total_cancellation(rng):
    x, y = rng.uniform(1, 1e15, 200), rng.uniform(0, 1, 200)
    exact = [float(Fraction(a * b) - Fraction(a) * Fraction(b)) for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(jax.jit(minus_product)(x * y, x, y), exact, rtol=0, atol=1e-7)


def test_gamma_density_at_every_scale(rng):
    shape = np.concatenate([10 ** rng.uniform(-8, 15, 300), rng.uniform(1, 20, 100)])
    near = np.abs(shape + np.sqrt(shape) * rng.normal(0, 3, 400))
    x = np.where(np.arange(400) % 2, near, shape * 10 ** rng.uniform(-150, 3, 400))
    with mp.workdps(60):
        pairs = zip(map(mp.mpf, shape), map(mp.mpf, x), strict=True)
        exact = [(a - 1) * mp.log(b) - b - mp.loggamma(a) for a, b in pairs]
    assert_accurate(jax.jit(gamma_density)(shape, x, shape - x).log, exact, 3e-14)


@pytest.mark.parametrize(("power", "expected"), [(0, (1, 0, 0)), (1, (0, 1, 0)), (2, (0, 0, 2))])
def test_a_power_of_zero_has_its_derivatives(power, expected):
    def f(x):
        return vanishing_power(x, float(power)).to_float()

    assert (f(0.0), jax.jacfwd(f)(0.0), jax.jacfwd(jax.jacfwd(f))(0.0)) == expected


def test_a_zero_weight_has_its_derivative():
    def log_sum(weights):
        return (Scaled.of(weights) * Scaled(np.array([-2000.0, -1999.0]))).sum().to_log()

    np.testing.assert_allclose(jax.jacfwd(log_sum)(np.array([1.0, 0.0])), [1, np.e])


def test_powers_of_two_are_exact():
    powers = np.ldexp(1.0, np.arange(-1000, 1000))
    for x in powers, np.nextafter(2 * powers, 0):
        np.testing.assert_array_equal(jax.jit(power_of_two_below)(x), powers)
