"""With atoms at 0 and 1, the log odds of 0 after one normal observation x are 1/2 − x."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, priors


def law(weight=1.0, truth=0, n=1):
    return jp.posterior_law(families.Normal(1), priors.Discrete([0, 1], [weight, 1]), 0, truth, n)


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


def chosen(name, centre=0.5, width=1.0):
    """One program for several functions, so that they compile once."""

    def each(q):
        bump = 1 + jnp.exp(-(((q - centre) / width) ** 2) / 2) / width
        return [bump, 1 - q, jnp.floor(2 * q), q > 0, jnp.log(q), 1 / q]

    which = jnp.array(["bump", "rest", "stairs", "positive", "log", "inverse"].index(name))
    return lambda q: jnp.stack(each(q))[which]


@pytest.mark.parametrize(("centre", "width"), [(0.6, 1e-6), (0.3, 1e-9), (0.71, 1e-14)])
def test_a_smooth_bump_of_any_width(centre, width):
    density = stats.norm.pdf(special.logit(centre), 0.5) / (centre * (1 - centre))
    expected = 1 + np.sqrt(2 * np.pi) * density
    assert law().expect(chosen("bump", centre, width)) == pytest.approx(expected, rel=1e-9)


def test_posteriors_nearer_to_an_end_than_a_float_can_say():
    # The log odds are normal with a variance of n, and a mean of 225 or −1,750.
    high, low = law(truth=-4, n=50), law(truth=4, n=500)
    assert high.expect(chosen("rest")) == pytest.approx(np.exp(-200), rel=1e-9, abs=0)
    assert high.expect(chosen("log")) == pytest.approx(-np.exp(-200), rel=1e-9, abs=0)
    assert high.expect(chosen("stairs")) == pytest.approx(1)
    assert low.expect(chosen("positive")) == pytest.approx(1)
    with pytest.raises(ValueError, match="too near 0 or 1"):
        low.expect(chosen("log"))


def test_a_mean_that_rests_on_data_that_never_come():
    # The odds against the truth are a martingale.
    assert law(n=700).expect(chosen("inverse")) == pytest.approx(2, rel=1e-10)
    with pytest.raises(ValueError, match="too near 0 or 1"):
        law(n=5000).expect(chosen("inverse"))
