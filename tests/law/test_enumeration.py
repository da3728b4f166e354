"""The law for counts, listed one by one, against SciPy's incomplete Beta and Gamma functions."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine._programs import programs

COIN = families.Bernoulli()


def law(n, low=0.4, high=0.6, truth=0.5, weights=(1, 2)):
    prior = priors.Mixture([priors.Beta(2, 5), priors.Beta(5, 2)], weights)
    return jp.posterior_law(COIN, prior, jp.Interval(low, high), truth, n)


def exact(n, low=0.4, high=0.6, truth=0.5):
    """The posterior and the probability of each count."""
    k, a, b = np.arange(n + 1), np.array([[2], [5]]), np.array([[5], [2]])
    shares = special.softmax(stats.betabinom(n, a, b).logpmf(k) + np.log([[1], [2]]), axis=0)
    after = stats.beta(a + k, b + n - k)
    lower, upper = after.cdf(high) - after.cdf(low), after.sf(low) - after.sf(high)
    inside = np.where(after.mean() > (low + high) / 2, lower, upper)
    return (shares * inside).sum(axis=0), stats.binom(n, truth).pmf(k)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "traced"])
@pytest.mark.parametrize("n", [0, 30, 1001, 10_000])
def test_an_interval_under_a_mixture(transform, n):
    q, p = np.array([1e-20, 0.03, 0.5, 0.9]), np.array([1e-60, 0.1, 0.7])

    def summaries(truth):
        found = law(n, truth=truth)
        return found.cdf(q), found.sf(q), found.mean(), found.quantile(p)

    with jp.methods_used() as used:
        got = jax.block_until_ready(transform(summaries)(0.58))
    assert set(used) == {"enumeration"}
    values, chances = exact(n, truth=0.58)
    order = np.argsort(values)
    quantiles = values[order][np.searchsorted(chances[order].cumsum(), p)]
    tails = (values <= q[:, None]) @ chances, (values > q[:, None]) @ chances
    for found, expected in zip(got, (*tails, values @ chances, quantiles), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-250)


def test_its_programs_are_small_for_any_number_of_components():
    programs.kept.clear()
    prior = priors.Mixture([priors.Beta(i, 6 - i) for i in range(1, 6)], [1] * 5)
    jp.posterior_law(COIN, prior, jp.Interval(0.4, 0.6), 0.5, 100).cdf(0.5)
    assert sum(program.equations for program in programs.kept.values()) < 5000


def test_a_posterior_that_ties_with_q_is_not_above_it():
    n = np.array([2, 40, 1000, 4000])
    with jp.methods_used() as used:
        got = law(n, 0.5, 1, weights=(1, 1)).cdf(0.5)
    np.testing.assert_allclose(got, stats.binom(n, 0.5).cdf(n / 2), rtol=1e-11)
    assert set(used) == {"enumeration"}


@pytest.mark.parametrize(
    ("n", "high", "q", "method"),
    [(40_000, 0.6, 0.5, "crossings, closed form"), (50, 0.4001, 3e-4, "crossings")],
)
def test_the_later_methods_take_what_it_declines(n, high, q, method):
    with jp.methods_used() as used:
        got = law(n, high=high, truth=0.4).cdf(q)
    values, chances = exact(n, high=high, truth=0.4)
    assert got == pytest.approx((values <= q) @ chances, rel=1e-9)
    assert set(used) == {method}


def test_endless_counts_and_a_gradient():
    def chance(rate):
        return jp.evidence_probability(families.Poisson(), priors.Gamma(2, 2), 1, rate, 40, 10)

    k = np.arange(1000)
    is_enough = stats.nbinom(2, 2 / 42).logpmf(k) - stats.poisson(40).logpmf(k) >= np.log(10)
    chances = stats.poisson(60).pmf(k) * is_enough
    with jp.methods_used() as used:
        got = jax.value_and_grad(chance)(1.5)
    np.testing.assert_allclose(got, [chances.sum(), chances @ (k / 1.5 - 40)], rtol=1e-11)
    assert set(used) == {"enumeration"}
