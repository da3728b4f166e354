"""What tests/test_every_family.py does not reach: extreme parameters, and the signs of steps."""

import jax
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi, ball_psi
from scipy import stats

import jaxpost as jp
from jaxpost import estimators, families, priors
from jaxpost.expectation._increment import step_bounds
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import adaptive_psi


def test_the_negative_binomial_with_a_beta_prior():
    def log_psi(r, theta1):
        def term(k):
            posterior = (
                mp.mpf(0.3) ** (r + 1) * (1 - mp.mpf(0.3)) ** (k + 2) / mp.beta(r + 2, k + 3)
            )
            return mp.binomial(k + r - 1, k) * theta1**r * (1 - theta1) ** k * posterior

        return mp.log(mp.fsum(map(term, range(4 * r + 100))))

    with jp.methods_used() as used:
        got = jp.log_psi(families.NegativeBinomial([1, 7]), priors.Beta(2, 3), 0.3, 0.5, [1, 20])
    assert used == {"ratio recurrence": 4}
    with mp.workdps(30):
        assert_accurate(got, [[log_psi(r * n, mp.mpf(0.5)) for n in (1, 20)] for r in (1, 7)])


def test_the_steps_of_the_negative_binomial_are_bracketed():
    atoms, weights, bounds = [0.5, 0.52, 0.7], [20, 1, 10], jax.jit(step_bounds)
    # With 30 successes only some of the stages are computed, and the bracket is wider.
    for r, n, width in (3, 0, 1e-8), (3, 5, 1e-8), (30, 2, 0.5):
        problem = Problem.of(
            families.NegativeBinomial(r), priors.Discrete(atoms, weights), 0.5, 0.52
        )
        low, high, log = bounds(problem, float(n))
        before, after = (ball_psi("geometric", atoms, weights, 0.52, r * m) for m in (n, n + 1))
        step = float(after - before) / np.exp(log)
        assert low <= step <= high <= low + width * abs(step)


@pytest.mark.parametrize("successes", [0, 2.5, np.inf])
def test_successes_are_whole(successes):
    with pytest.raises(ValueError, match="successes must be a whole number"):
        families.NegativeBinomial(successes)


@pytest.mark.parametrize("mean", [1500, 1e7, 1e13])
def test_large_poisson_counts_have_the_right_law(mean):
    x = np.asarray(estimators.sample(0, families.Poisson(), mean, (200_000,)))
    places = np.round(mean + mean**0.5 * np.linspace(-3, 3, 25))
    # The normal law is right to about 1 / √mean.
    law = stats.poisson(mean) if mean < 1e6 else stats.norm(mean, mean**0.5)
    np.testing.assert_allclose((x[:, None] <= places).mean(axis=0), law.cdf(places), atol=0.005)
    assert x.var() == pytest.approx(mean, rel=0.013)


def test_a_family_that_claims_no_log_concavity_is_summed_in_full():
    class Modest(families.Poisson):
        log_concave = False

    problem, n = Problem.of(Modest(), priors.Discrete([1, 2, 4], [50, 1, 49]), 1, 2), 30
    got = jax.jit(adaptive_psi)(problem, float(n)).to_log()
    assert_accurate(got, ball_log_psi("poisson", [1, 2, 4], [50, 1, 49], 2, n))
