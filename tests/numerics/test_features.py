"""Narrow features are found unlisted."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax import lax
from jax.scipy.stats import beta, norm
from oracles import assert_accurate, bernoulli_psi

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import Closure
from jaxpost.numerics import are_too_many, find_features

COIN = families.Bernoulli()
CENTRES = np.array([0.2, 0.2000001, 0.7])
ONE_TALL_BIN = (np.arange(3000) == 1234) * 1.0


def places(function, low=0.0, high=1.0):
    return np.asarray(find_features(Closure("f", function), low, high, np.zeros(0)))


def bumps_in_a_loop(t):
    def add(i, total):
        return total + jnp.exp(-(((t - jnp.asarray(CENTRES)[i]) / 1e-9) ** 2))

    return jnp.log(lax.fori_loop(0, 3, add, 1 + 0 * t))


def bumps_in_a_while_loop(t):
    def add(state):
        i, total = state
        return i + 1, jnp.logaddexp(total, norm.logpdf(t, jnp.asarray(CENTRES)[i], 1e-9))

    return lax.while_loop(lambda state: state[0] < 3, add, (0, 0.0))[1]


@pytest.mark.parametrize(
    ("function", "features", "within"),
    [
        (lambda t: jnp.where(abs(t - 0.3) < 1e-12, 5.0, 0.0), [0.3 - 1e-12, 0.3 + 1e-12], 6e-17),
        (lambda t: jnp.logaddexp(0, beta.logpdf(t, 1e10, 2e10) - 20), [1 / 3], 3e-6),
        (lambda t: jnp.log1p(1e-18 / (1e-18 + (t - 0.3) ** 2)), [0.3], 1e-9),
        (lambda t: jnp.asarray(ONE_TALL_BIN)[(3000 * t).astype(int)], [1234 / 3000], 6e-17),
        (lambda t: jnp.interp(t, CENTRES, np.array([0, 9.0, 0])), CENTRES, 0),
        (bumps_in_a_loop, CENTRES, 1e-9),
        (bumps_in_a_while_loop, CENTRES, 1e-8),
    ],
    ids=["bin", "beta", "lorentz", "table", "interpolation", "loop", "while"],
)
def test_a_feature_is_placed_within_its_width(function, features, within):
    found = places(function)
    for feature in features:
        assert np.nanmin(abs(found - feature)) <= within


def test_a_smooth_density_is_not_cut():
    assert np.isnan(places(lambda t: -jnp.log(1 + t * t), -np.inf, np.inf)).all()


def test_the_tests_of_a_bisection_are_no_features():
    def root(t):
        def halve(_, ends):
            middle = sum(ends) / 2
            is_low = middle**3 + middle < t
            return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

        return lax.fori_loop(0, 55, halve, (0.0, 1.0))[0]

    assert np.isnan(places(root)).all()


def test_endless_steps_are_too_many_only_if_they_carry_mass():
    def stairs(drop):
        return places(lambda t: -drop * jnp.floor(t), 0, 5000)

    assert set(range(1, 51)) <= set(stairs(1.0))
    assert are_too_many(stairs(1e-4))


def test_a_callback_is_seen_through_its_values():
    def kinked(t):
        like = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(lambda x: -abs(x - 0.3), like, t, vmap_method="expand_dims")

    assert np.nanmin(abs(places(kinked) - 0.3)) < 1e-3


def spiked(centre, width, weight, low=0, high=1):
    """The density 1 + weight · N(centre, width²)."""
    return priors.Density(
        lambda t: jnp.logaddexp(0.0, np.log(weight) + norm.logpdf(t, centre, width)), low, high
    )


def spiked_log_psi(centre, width, weight, n):
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    points = [mp.mpf(centre) + mp.mpf(width) * x for x in nodes]

    def log_marginal(k):
        spike = mp.fdot(weights / weights.sum(), [t**k * (1 - t) ** (n - k) for t in points])
        return mp.log(mp.beta(k + 1, n - k + 1) + weight * spike)

    return mp.log(bernoulli_psi(log_marginal, 1, 0.4, 0.45, n))


def test_a_spike_of_any_width_place_and_weight(rng):
    cases = [(0.5, 1e-6, 1.0), (0.731, 1e-15, 1.0), (0.25, 1e-30, 3.0), (1e-50, 1e-55, 0.5)]
    cases += [(0.6, 1e-7, 1e-7), (1 - 1e-9, 1e-11, 1.0)]
    for _ in range(12):
        cases.append(
            (rng.uniform(0.5, 0.9), 10 ** rng.uniform(-16, -2.5), 10 ** rng.uniform(-6, 2))
        )
    for case in cases:
        got = jp.log_psi(COIN, spiked(*case), 0.4, 0.45, [0, 20])
        assert_accurate(got, [spiked_log_psi(*case, n) for n in (0, 20)], 1e-9)


@pytest.mark.parametrize(
    ("centre", "width"), [(1000, 0.2), (0, 1e-100), (-3e7, 1e-3), (1e20, 1e6), (1e100, 1e90)]
)
def test_a_narrow_component_on_the_line(centre, width):
    def log_density(t):
        return jnp.logaddexp(norm.logpdf(t, 0, 300), norm.logpdf(t, float(centre), width))

    assert_accurate(priors.Density(log_density, -np.inf, np.inf).log_area(), np.log(2), 1e-9)


@pytest.mark.parametrize("pole", [0.3, 1e-5])
def test_an_unlisted_pole(pole):
    area = priors.Density(lambda t: -0.9 * jnp.log(abs(t - pole)), 0, 1).log_area()
    assert_accurate(area, np.log(10 * (pole**0.1 + (1 - pole) ** 0.1)), 1e-9)


def test_the_slope_in_a_jumps_place_under_jit():
    def log_psi(c):
        prior = priors.Density(lambda t: jnp.where(t < c, 0.0, 1.0), 0, 1)
        return jp.log_psi(COIN, prior, 0.3, 0.3, 0)

    slope = jax.jit(jax.grad(log_psi))
    for c in 0.5, 0.7312:
        assert_accurate(slope(c), (np.e - 1) / (c + np.e * (1 - c)), 1e-9)


def test_second_derivatives_in_a_bins_place_and_height():
    def log_area(c, height):
        return priors.Density(lambda t: height * (t < c * c), 0, 1).log_area()

    def exact(c, height):
        return jnp.log(1 + c * c * jnp.expm1(height))

    def hessian(f):
        return jax.jit(jax.jacfwd(jax.jacfwd(lambda x: f(*x))))

    found = hessian(log_area)
    # At a height of 0 the density is level, and only its derivative jumps.
    for x in np.array([[0.6, 2.0], [1e-3, 0.0]]):
        np.testing.assert_allclose(found(x), hessian(exact)(x), rtol=1e-9, atol=1e-14)


def test_a_second_derivative_beside_a_pole_at_0():
    def log_psi(a):
        def log_density(t):
            return jnp.logaddexp((a - 1) * jnp.log(t) + jnp.log(a), jnp.log(t**-0.5 / 2))

        return jp.log_psi(COIN, priors.Density(log_density, 0, 1), 0.3, 0.4, 5)

    def exact(a):
        def log_marginal(k):
            return mp.log(a * mp.beta(k + a, 6 - k) + mp.beta(k + 0.5, 6 - k) / 2)

        return mp.log(bernoulli_psi(log_marginal, a * 0.3 ** (a - 1) + 0.3**-0.5 / 2, 0.3, 0.4, 5))

    assert_accurate(jax.jit(jax.jacfwd(jax.jacfwd(log_psi)))(0.7), mp.diff(exact, 0.7, 2), 1e-9)
