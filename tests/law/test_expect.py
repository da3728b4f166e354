"""With atoms at 0 and 1, the log odds of 0 after one normal observation x are 1/2 − x."""

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost import families, priors


def law(weight=1.0):
    return jp.posterior_law(families.Normal(1), priors.Discrete([0, 1], [weight, 1]), 0, 0, 1)


def window(low, high):
    return lambda x: (x > low) & (x < high)


def exact_window(low, high, weight=1):
    low, high = (mp.log(mp.mpf(q) / (1 - mp.mpf(q)) / weight) - 0.5 for q in (low, high))
    return mp.ncdf(high) - mp.ncdf(low)


@pytest.mark.parametrize("low", [0.6, 1e-5, 0.9999])
def test_a_window_of_any_width(low):
    for share in 1e-2, 1e-5, 1e-9:
        high = low + share * min(low, 1 - low)
        with mp.workdps(50):
            expected = float(exact_window(low, high))
        assert law().expect(window(low, high)) == pytest.approx(expected, rel=1e-8, abs=0)


def test_a_window_of_the_log_odds():
    for low, high in (0.3, 0.31), (-7.0, -7 + 1e-10), (0.0, 1e-30):
        with mp.workdps(80):
            expected = float(mp.ncdf(mp.mpf(high) - 0.5) - mp.ncdf(mp.mpf(low) - 0.5))
        got = law().expect(window(low, high), log_odds=True)
        assert got == pytest.approx(expected, rel=1e-8, abs=0)


def test_the_slopes_in_the_place_of_a_jump_and_in_the_prior():
    def chance(low, weight):
        return law(weight).expect(window(low, 0.61))

    with mp.workdps(50):
        expected = [
            float(mp.diff(lambda low, w: exact_window(low, 0.61, w), (0.6, 2), order))
            for order in ((1, 0), (0, 1))
        ]
    np.testing.assert_allclose(jax.jit(jax.grad(chance, (0, 1)))(0.6, 2.0), expected, rtol=1e-8)


def test_a_window_that_few_counts_reach():
    # The posterior of 0.75 is 1/2 at 50,000 successes, 9/10 at one more, and 81/82 at two more.
    prior, n = priors.Discrete([0.25, 0.75], [1, 1]), 10**5
    counts = jp.posterior_law(families.Bernoulli(), prior, 0.75, 0.5, n)
    for low, high in (0.8, 0.95), (0.5, 81 / 82):
        got = counts.expect(window(low, high))
        assert got == pytest.approx(stats.binom(n, 0.5).pmf(n // 2 + 1), rel=1e-9)
