from functools import partial

import jax
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate, continuous_psi

import jaxpost as jp
from jaxpost import families, priors


def exponential_log_psi(theta0, theta1, n):
    """Theorem 17 (i), for the prior Exp(1)."""
    theta, n = (mp.mpf(theta0) + theta1) / 2, mp.mpf(n)
    bessels = (n + theta) * mp.besselk(n + 0.5, theta) + theta * mp.besselk(n - 0.5, theta)
    same = theta ** (n - 0.5) * bessels / (2 ** (n + 0.5) * mp.gamma(n + 1) * mp.sqrt(mp.pi))
    return theta - theta0 + mp.log(same) + n * mp.log(mp.mpf(theta0) * theta1 / theta**2)


def poisson_log_psi(theta0, theta1, n):
    """For the prior Exp(1), the sum is a Bessel function."""
    product = n * (n + 1) * mp.mpf(theta0) * theta1
    return mp.log((n + 1) * mp.besseli(0, 2 * mp.sqrt(product))) - n * theta1 - (n + 1) * theta0


CASES = {
    "exponential": (families.Exponential(), exponential_log_psi),
    "poisson": (families.Poisson(), poisson_log_psi),
}


@pytest.mark.parametrize("name", ["exponential", "poisson"])
def test_values_and_two_derivatives_in_n(name):
    (family, exact), n = CASES[name], np.array([0.1, 0.5, 1, 1.01, 2.5, 300.25])

    def log_psi(n):
        return jp.log_psi(family, priors.Gamma(1, 1), 1.5, 2.25, n)

    with mp.workdps(30):
        expected = [[*mp.diffs(lambda x: exact(1.5, 2.25, x), mp.mpf(size), 2)] for size in n]
    expected = np.array(expected, float).T
    assert_accurate(log_psi(n), expected[0])
    got = jax.vmap(jax.value_and_grad(jax.grad(log_psi)))(n)
    np.testing.assert_allclose(got, expected[1:], rtol=1e-8)


def two_derivatives(family, prior, theta0, theta1, n):
    def log_psi(n):
        return jp.log_psi(family, prior, theta0, theta1, n)

    return np.array(jax.vmap(jax.value_and_grad(jax.grad(log_psi)))(np.array(n)))


def test_a_first_derivative_in_n_keeps_its_digits_at_any_size():
    n = np.array([1e-3, 30, 1e4, 1e7, 1e9, 1e12])
    for thetas in (2.0, 2.0), (1.5, 1.500001), (0.5, 3.0):
        with mp.workdps(60):
            expected = [mp.diff(partial(poisson_log_psi, *thetas), mp.mpf(size)) for size in n]
        log_psi = partial(jp.log_psi, families.Poisson(), priors.Gamma(1, 1), *thetas)
        got = jax.vmap(jax.grad(log_psi))(n)
        np.testing.assert_allclose(got, np.array(expected, float), rtol=1e-6)


@pytest.mark.parametrize("thetas", [(1.0, 3.0), (2.0, 2.0), (1.0, 1.0001), (1e-9, 3.0)])
def test_derivatives_in_n_keep_their_digits_at_any_size(thetas):
    n, expected = [1e-14, 1e4, 1e6, 1e8, 1e10, 1e12], []
    with mp.workdps(90):
        for size in map(mp.mpf, n):
            a, b, c = (poisson_log_psi(*thetas, size + i * 1e-20) for i in (-1, 0, 1))
            expected.append([(c - a) / 2e-20, (a - 2 * b + c) / 1e-40])
    expected = np.array(expected, float)
    got = two_derivatives(families.Poisson(), priors.Gamma(1, 1), *thetas, n)
    # Where θ0 is the prior's mean, the slope passes through 0 at n = 0.
    floor = np.where(np.array(n) < 1, 1e-13, 0.0)[:, None]
    np.testing.assert_array_less(abs(got.T - expected), 1e-7 * np.abs(expected) + floor)


@pytest.mark.parametrize(
    ("family", "prior", "log_w"),
    [
        (families.Exponential(), priors.Gamma(1, 1), np.log(3 / 4)),
        (families.Normal(2), priors.Normal(0, 1), -1 / 4),
    ],
)
def test_derivatives_in_n_tend_to_those_of_theorem_9(family, prior, log_w):
    n = np.array([1e9, 3e9, 1e10, 1e11, 5e11, 1e12])
    first, second = two_derivatives(family, prior, 1.0, 3.0, n)
    np.testing.assert_allclose(first, log_w + 0.5 / n, rtol=1e-13)
    np.testing.assert_allclose(second, -0.5 / n**2, rtol=1e-7)


def test_a_derivative_that_has_lost_its_digits_is_nan():
    def exact(n):
        # The terms peak where the two atoms are equally likely, and fall geometrically.
        middle = int(2 * n / mp.log(3))
        counts = range(max(middle - 200, 0), middle + 200)
        chances = (k * mp.log(3 * n) - 3 * n - mp.loggamma(k + 1) for k in counts)
        odds = (mp.exp(k * mp.log(3) - 2 * n) for k in counts)
        return mp.log(mp.fsum(mp.exp(p) / (1 + x) for p, x in zip(chances, odds, strict=True)))

    n = [3, 100, 1e4, 1e6, 1e8, 1e10]
    with mp.workdps(60):
        logs = [[exact(mp.mpf(size) + i * 1e-12) for i in (-1, 0, 1)] for size in n]
        expected = np.array([(a - 2 * b + c) / 1e-24 for a, b, c in logs], float)
    _, got = two_derivatives(families.Poisson(), priors.Discrete([1, 3], [1, 1]), 1.0, 3.0, n)
    is_given = ~np.isnan(got)
    assert is_given[:3].all()
    assert not is_given[-1]
    np.testing.assert_allclose(got[is_given], expected[is_given], rtol=2e-5)


def test_the_second_derivative_is_the_papers_gamma():
    sigma, theta, n = 100.0, 0.1, np.array([0, 0.5, 1771.2, 7000, 1e5, 1e9])

    def xi(n):
        return jp.log_psi(families.Normal(sigma), priors.Normal(0, 1), theta - 0.4, theta + 0.4, n)

    gamma = (sigma**4 - 2 * n**2) * (2 * n + sigma**2) / (n + sigma**2) ** 2
    expected = (gamma - 4 * theta**2 * sigma**2) / (2 * n + sigma**2) ** 3
    np.testing.assert_allclose(jax.vmap(jax.grad(jax.grad(xi)))(n), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "family"), [("normal", families.Normal(1)), ("exponential", families.Exponential())]
)
def test_atoms(kind, family):
    atoms, weights, n = [1, 2, 3.5], [0.5, 0.2, 0.3], [0.75, 6.5]
    with mp.workdps(25):
        expected = [mp.log(continuous_psi(kind, atoms, weights, 1.5, mp.mpf(size))) for size in n]
    assert_accurate(jp.log_psi(family, priors.Discrete(atoms, weights), 1, 1.5, n), expected)


def test_what_has_no_extension_is_refused():
    with pytest.raises(ValueError, match="n must be a whole number"):
        jp.log_psi(families.Geometric(), priors.Beta(1, 1), 0.5, 0.5, 1.5)
    with pytest.raises(ValueError, match=r"n must be 0, or from 0\.1"):
        jp.log_psi(families.Exponential(), priors.Gamma(1, 1), 1, 1, 0.01)
