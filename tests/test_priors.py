"""Priors whose marginals need quadrature, against incomplete integrals and identities."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate, bernoulli_psi

import jaxpost as jp
from jaxpost import families, priors

BERNOULLI = families.Bernoulli()
SIZES = [0, 1, 7, 100, 10**4, 10**9]


@pytest.mark.parametrize(
    ("a", "b", "low", "high", "theta0", "theta1"),
    [
        (3, 2, 0.2, 0.6, 0.3, 0.9),
        (0.05, 0.5, 0, 0.5, 0.01, 0.02),
        (2, 0.01, 0.9, 1, 0.95, 0.999),
        (300, 200, 0.1, 0.15, 0.15, 0.12),
    ],
)
def test_truncated_beta(a, b, low, high, theta0, theta1):
    n = 60
    with mp.workdps(200):
        a_, b_ = mp.mpf(a), mp.mpf(b)
        mass = mp.betainc(a_, b_, low, high)
        density = mp.mpf(theta0) ** (a_ - 1) * (1 - mp.mpf(theta0)) ** (b_ - 1) / mass

        def log_marginal(k):
            return mp.log(mp.betainc(a_ + k, b_ + n - k, low, high) / mass)

        exact = mp.log(bernoulli_psi(log_marginal, density, theta0, theta1, n))
    prior = priors.Truncated(priors.Beta(a, b), low, high)
    assert_accurate(jp.log_psi(BERNOULLI, prior, theta0, theta1, n), exact)


@pytest.mark.parametrize(
    ("a", "b", "theta0", "theta1"),
    [(2, 3, 0.4, 0.4), (0.05, 0.05, 1e-9, 2e-9), (1e15, 1e15, 0.5 + 1e-8, 0.6), (1, 4, 0, 0.1)],
)
def test_quadrature_agrees_with_conjugacy(a, b, theta0, theta1):
    beta = priors.Beta(a, b)
    integrated = jp.log_psi(BERNOULLI, priors.Truncated(beta, 0, 1), theta0, theta1, SIZES)
    assert_accurate(integrated, jp.log_psi(BERNOULLI, beta, theta0, theta1, SIZES))


def test_outside_its_support_a_prior_gives_zero():
    prior = priors.Truncated(priors.Beta(3, 2), 0.2, 0.6)
    np.testing.assert_array_equal(jp.psi(BERNOULLI, prior, 0.7, 0.5, [0, 1, 50]), 0)


def test_a_window_deep_in_a_normal_tail():
    # No θ below 0 matters here, so only the normalisation differs, and it cancels from a posterior.
    family, n = families.Normal(1), [10**4, 10**9]
    truncated = jp.log_psi(family, priors.Truncated(priors.Normal(-1e3, 1), 0, np.inf), 1, 1.1, n)
    assert_accurate(truncated, jp.log_psi(family, priors.Normal(-1e3, 1), 1, 1.1, n))
    at_zero = jp.log_psi(family, priors.Truncated(priors.Normal(-1e3, 1), 0, np.inf), 1e-3, 0, 0)
    with mp.workdps(40):
        assert_accurate(at_zero, mp.log(mp.npdf(1000 + mp.mpf(1e-3)) / mp.ncdf(-1000)))


def test_truncating_a_mixture_reweights_its_parts():
    spikes = priors.Discrete([0.5, 0.7, 7.0], [1, 2, 3])
    whole = priors.Truncated(priors.Mixture([spikes, priors.Flat()], [1, 1]), 0.25, 0.75)
    n, theta1 = 9, mp.mpf(0.6)

    def marginal(k):
        atoms = sum(
            w * mp.mpf(t) ** k * (1 - mp.mpf(t)) ** (n - k) for t, w in ((0.5, 1), (0.7, 2))
        )
        return atoms / 6 + mp.betainc(k + 1, n - k + 1, 0.25, 0.75)

    for theta0, value in (0.7, mp.mpf(2) / 6), (0.3, 1):
        exact = bernoulli_psi(lambda k: mp.log(marginal(k)), value, theta0, theta1, n)
        got = jp.log_psi(BERNOULLI, whole, theta0, 0.6, [0, n])
        assert_accurate(got, [mp.log(value), mp.log(exact)])


def beta_as_density(a, b):
    return priors.Density(lambda t: (a - 1.0) * jnp.log(t) + (b - 1.0) * jnp.log(1 - t), 0, 1)


@pytest.mark.parametrize(
    ("a", "b", "theta0", "theta1"),
    [(0.5, 0.5, 0.3, 0.3), (3, 0.05, 1 - 1e-9, 1 - 2e-9), (1e4, 3e4, 0.25, 0.26)],
)
def test_a_density_agrees_with_the_named_prior(a, b, theta0, theta1):
    got = jp.log_psi(BERNOULLI, beta_as_density(a, b), theta0, theta1, SIZES)
    assert_accurate(got, jp.log_psi(BERNOULLI, priors.Beta(a, b), theta0, theta1, SIZES), 1e-9)


def test_new_captured_values_reuse_the_compiled_code(compilations):
    jp.log_psi(BERNOULLI, beta_as_density(2, 2), 0.3, 0.4, 5)
    compilations.clear()
    got = jp.psi(BERNOULLI, beta_as_density(2, 1), 0.3, 0.4, 0)
    assert not compilations
    assert got == pytest.approx(0.6, rel=1e-10)


def test_densities_that_differ_only_in_a_constant_are_told_apart():
    def structure(value):
        return jax.tree.structure(
            priors.Density(lambda t: jax.jit(lambda: value)().sum() * t, 0, 1)
        )

    def leaves(value):
        return jax.tree.leaves(priors.Density(lambda t: jax.jit(lambda: value)().sum() * t, 0, 1))

    for first, second in (
        (0.1, 0.1 + 1e-16),
        (np.arange(100.0), np.arange(100.0) + (np.arange(100) == 50)),
    ):
        same_leaves = all(map(np.array_equal, leaves(first), leaves(second)))
        assert structure(first) != structure(second) or not same_leaves


@pytest.mark.parametrize(("a", "b"), [(0, 1), (1, -0.5)])
def test_an_improper_density_is_an_error(a, b):
    with pytest.raises(ValueError, match="improper"):
        jp.log_psi(BERNOULLI, beta_as_density(a, b), 0.3, 0.4, 5)


def test_gradients_reach_what_a_density_closes_over():
    def of_density(mu):
        prior = priors.Density(lambda t: -((t - mu) ** 2) / 2, -np.inf, np.inf)
        return jp.log_psi(families.Normal(2), prior, 0.3, 0.5, 40)

    def of_normal(mu):
        return jp.log_psi(families.Normal(2), priors.Normal(mu, 1), 0.3, 0.5, 40)

    np.testing.assert_allclose(
        jax.jvp(of_density, (1.5,), (1.0,)), jax.value_and_grad(of_normal)(1.5), rtol=1e-9
    )


@pytest.mark.parametrize("family", [families.Poisson(), families.Exponential()])
def test_a_beta_prior_of_1e15_without_conjugacy(family):
    # Beta(a, b) is Gamma(a, b) to within a²/b.
    got = jp.log_psi(family, priors.Beta(2, 1e15), 1e-15, 2e-15, SIZES[:5])
    assert_accurate(got, jp.log_psi(family, priors.Gamma(2, 1e15), 1e-15, 2e-15, SIZES[:5]))


def test_a_tiny_beta_prior_without_conjugacy():
    # Beta(a, b) then tends to atoms at 0 and 1, where a density of a / (2θ(1 − θ)) is left.
    a, theta0, theta1 = 1e-15, 0.3, 0.4
    chances = [mp.exp(-theta1) * theta1**k / mp.factorial(k) for k in range(40)]
    marginals = [((k == 0) + mp.exp(-1)) / 2 for k in range(40)]
    total = mp.fsum(c * theta0**k * mp.exp(-theta0) / marginals[k] for k, c in enumerate(chances))
    got = jp.log_psi(families.Poisson(), priors.Beta(a, a), theta0, theta1, 1)
    assert_accurate(got, mp.log(total * a / (2 * theta0 * (1 - theta0))))


@pytest.mark.parametrize(
    ("mu", "sigma", "low", "high"),
    [(0, 1, -1e10, np.inf), (0, 1e-10, -1, 1), (1e15, 1, 0, np.inf), (0, 1, -1e300, 1e300)],
)
def test_a_truncation_too_remote_to_matter(mu, sigma, low, high):
    family, prior, theta, n = (
        families.Normal(1),
        priors.Normal(mu, sigma),
        mu + sigma / 4,
        [0, 1, 10**4],
    )
    got = jp.log_psi(family, priors.Truncated(prior, low, high), theta, theta, n)
    assert_accurate(got, jp.log_psi(family, prior, theta, theta, n))


@pytest.mark.parametrize("mu", [88000.0, 3e7, -1.7e9])
def test_a_density_far_from_zero(mu):
    family, prior = (
        families.Normal(1),
        priors.Density(lambda t: -((t - mu) ** 2) / 2, -np.inf, np.inf),
    )
    got = jp.log_psi(family, prior, mu + 0.25, mu + 0.25, SIZES)
    assert_accurate(
        got, jp.log_psi(family, priors.Normal(mu, 1), mu + 0.25, mu + 0.25, SIZES), 1e-9
    )


@pytest.mark.parametrize(
    ("low", "high", "height"), [(0.7, 0.72, 50.0), (0.4, 0.43, 3.0), (0.3, 0.3005, 0.0)]
)
def test_a_narrow_bin_is_found_without_breakpoints(low, high, height):
    prior = priors.Density(lambda t: jnp.log(jnp.where((t > low) & (t < high), height, 1.0)), 0, 1)

    def exact(n):
        def log_marginal(k):
            return mp.log(
                mp.beta(k + 1, n - k + 1) + (height - 1) * mp.betainc(k + 1, n - k + 1, low, high)
            )

        return mp.log(bernoulli_psi(log_marginal, 1, 0.5, 0.5, n))

    assert_accurate(
        jp.log_psi(BERNOULLI, prior, 0.5, 0.5, [0, 1, 10]), [exact(n) for n in (0, 1, 10)], 1e-9
    )


def test_an_atom_that_was_truncated_away_leaves_a_density():
    def exact(n):
        def log_marginal(k):
            return mp.log(mp.mpf(0.5) ** n + 6 * mp.beta(k + 2, n - k + 2))

        return mp.log(bernoulli_psi(log_marginal, 6 * 0.2 * 0.8, 0.2, 0.3, n))

    spikes = priors.Truncated(priors.Discrete([0.2, 0.5], [1, 1]), 0.4, 1)
    prior = priors.Mixture([spikes, priors.Beta(2, 2)], [1, 1])
    assert_accurate(jp.log_psi(BERNOULLI, prior, 0.2, 0.3, [0, 5]), [exact(0), exact(5)])
