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
