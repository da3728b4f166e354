"""One suite that every family passes, against SciPy."""

import jax
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi
from scipy import stats

from jaxpost import families, priors
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import adaptive_psi
from jaxpost.numerics import Split

N = 12
LAWS = {
    "bernoulli": (families.Bernoulli(), lambda t: stats.binom(N, t)),
    "binomial": (families.Binomial(3), lambda t: stats.binom(3 * N, t)),
    "poisson": (families.Poisson(), lambda t: stats.poisson(N * t)),
    "geometric": (families.Geometric(), lambda t: stats.nbinom(N, t)),
    "exponential": (families.Exponential(), lambda t: stats.gamma(N, scale=1 / t)),
    "normal": (families.Normal(2), lambda t: stats.norm(t, 2 / N**0.5)),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_statistic_and_its_likelihood(name):
    family, law = LAWS[name]
    u = law(0.3).ppf([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])

    def log_density(theta):
        return law(theta).logpmf(u) if family.lattice else law(theta).logpdf(u)

    @jax.jit
    def computed(u, others):
        ratios = family.likelihood(0.3, float(N), Split(u)).ratio(Split(others[:, None]))
        return family.probability(0.3, float(N), Split(u)).to_log(), ratios.to_log()

    others = np.array([0.01, 0.31, 0.9])
    probability, ratios = computed(u, others)
    np.testing.assert_allclose(probability, log_density(0.3), atol=1e-13)
    np.testing.assert_allclose(
        ratios, [log_density(t) - log_density(0.3) for t in others], atol=1e-12
    )
    low, high, mean, deviation = family.statistic(0.3, float(N))
    np.testing.assert_allclose([low, high], law(0.3).support())
    np.testing.assert_allclose([mean, deviation], [law(0.3).mean(), law(0.3).std()])


def test_a_family_that_claims_no_log_concavity_is_summed_in_full():
    class Modest(families.Poisson):
        log_concave = False

    problem, n = Problem.of(Modest(), priors.Discrete([1, 2, 4], [50, 1, 49]), 1, 2), 30
    got = jax.jit(adaptive_psi)(problem, float(n)).to_log()
    assert_accurate(got, ball_log_psi("poisson", [1, 2, 4], [50, 1, 49], 2, n))
