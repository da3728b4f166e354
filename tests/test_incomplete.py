"""Conjugate priors on an interval in closed form, against mpmath's incomplete functions."""

import jax
import mpmath as mp
import numpy as np
import pytest

from jaxpost import families, priors
from jaxpost.engine import compiled
from jaxpost.numerics import Split

CASES = 120


def _log_marginal(family, prior, pivot, n, u):
    measure = priors.with_closed_forms(prior).measure(family)
    return measure.joint(family.likelihood(pivot, n, Split(u[None]))).sum().to_log()[0]


log_marginals = compiled(jax.vmap(_log_marginal))


def beta_mass(a, b, low, high):
    if low + high > 2 * a / (a + b):  # mpmath subtracts lower tails.
        a, b, low, high = b, a, 1 - mp.mpf(high), 1 - mp.mpf(low)
    return mp.betainc(a, b, low, high)


def beta_case(rng):
    a, b = np.exp(rng.normal(0.5, 1.5, 2))
    low, pivot, high = np.sort(rng.random(3))
    low, high = rng.choice([0, low, low]), rng.choice([1, high, high])
    n = np.round(10 ** rng.uniform(0, 3))
    k = np.round(n * rng.random())
    mass = beta_mass(a + mp.mpf(k), b + mp.mpf(n - k), low, high) / beta_mass(a, b, low, high)
    return (a, b, low, high, pivot, n, k), mass / mp.mpf(pivot) ** k / (1 - mp.mpf(pivot)) ** (
        n - k
    )


def gamma_case(rng):
    shape, rate = np.exp(rng.normal(0.5, 1.2, 2))
    low, pivot, high = np.sort(rng.exponential(2, 3))
    low, high = rng.choice([0, low, low]), rng.choice([np.inf, high, high])
    n = np.round(10 ** rng.uniform(0, 3))
    k = np.round(n * rng.exponential(2))

    def area(shape, rate):
        return mp.gammainc(shape, rate * low, rate * high) / rate**shape

    mass = area(shape + mp.mpf(k), rate + mp.mpf(n)) / area(mp.mpf(shape), mp.mpf(rate))
    return (shape, rate, low, high, pivot, n, k), mass * mp.exp(n * mp.mpf(pivot)) / mp.mpf(
        pivot
    ) ** k


def normal_case(rng):
    mu, sigma, mean = rng.normal(), np.exp(rng.normal()), rng.normal(0, 2)
    low, pivot, high = np.sort(rng.normal(0, 2, 3))
    low, high = rng.choice([-np.inf, low, low]), rng.choice([np.inf, high, high])
    n = np.round(10 ** rng.uniform(0, 6))

    def mass(centre, scale):
        side = 1 if centre < pivot else -1
        return abs(np.diff([mp.ncdf(side * (centre - end) / scale) for end in (low, high)])[0])

    variance = mp.mpf(sigma) ** 2
    precision = n + 1 / variance
    share = mass((n * mp.mpf(mean) + mu / variance) / precision, precision**-0.5)
    whole = mp.npdf(mean, mu, mp.sqrt(variance + 1 / mp.mpf(n))) / mp.npdf(
        mean, pivot, 1 / mp.sqrt(n)
    )
    return (mu, sigma, low, high, pivot, n, mean), whole * share / mass(mp.mpf(mu), sigma)


KINDS = {
    "beta": (beta_case, families.Bernoulli(), priors.Beta),
    "gamma": (gamma_case, families.Poisson(), priors.Gamma),
    "normal": (normal_case, families.Normal(np.ones(CASES)), priors.Normal),
}


@pytest.mark.parametrize("kind", KINDS)
def test_marginals_are_right_or_declined(rng, kind):
    draw, family, conjugate = KINDS[kind]
    with mp.workdps(120):
        cases, exact = zip(*(draw(rng) for _ in range(CASES)), strict=True)
        exact = np.array([float(mp.log(x)) for x in exact])
    first, second, low, high, *data = np.transpose(cases)
    got = log_marginals(family, priors.Truncated(conjugate(first, second), low, high), *data)
    served = ~np.isnan(got)
    assert served.mean() > 0.75
    np.testing.assert_allclose(got[served], exact[served], rtol=2e-13, atol=2e-13)


def test_the_derivative_in_a_whole_shape_goes_on_where_the_fraction_ends():
    def value(shapes):
        prior = priors.Truncated(priors.Beta(shapes[0], shapes[1]), 0.2, 0.7)
        return _log_marginal(families.Bernoulli(), prior, 0.5, np.array(3.0), np.array(1.0))

    def exact(a, b):
        return mp.log(mp.betainc(a + 1, b + 2, 0.2, 0.7) / mp.betainc(a, b, 0.2, 0.7))

    with mp.workdps(30):
        expected = [float(mp.diff(exact, (2, 3), order)) for order in ((1, 0), (0, 1))]
    np.testing.assert_allclose(compiled(jax.jacfwd(value))(np.array([2.0, 3])), expected, 1e-11)
