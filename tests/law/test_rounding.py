"""Nearly flat evidence, and data far from 0, against exact arithmetic and closed forms."""

import functools
from fractions import Fraction
from math import comb

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost import families, law, priors

COIN, NORMAL = families.Bernoulli(), families.Normal(1)
FAR = np.array([0, 1e10, -1e12, 1e15])


def exact_coin_power(hypothesis, alternative, n, factor):
    a, b = Fraction(hypothesis), Fraction(alternative)
    enough = [
        k
        for k in range(n + 1)
        if a**k * (1 - a) ** (n - k) >= Fraction(factor) * b**k * (1 - b) ** (n - k)
    ]
    return float(sum(comb(n, k) * b**k * (1 - b) ** (n - k) for k in enough)), enough


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "traced"])
def test_a_nearly_flat_bayes_factor_with_a_coin(transform):
    null = np.array([0.5, 0.5, 0.5, 0.25, 0.25, 0.3])
    rival = null + np.array([1e-12, 1e-15, 1e-7, -1e-13, 1e-9, 1e-12])
    factor, n = np.array([1, 1, 1, 1, 1 + 1e-8, 1 - 1e-11]), [1, 100, 101]
    power = transform(lambda a, b: jp.evidence_probability(COIN, a, b, b, n, factor))
    cases = zip(rival, null, factor, strict=True)
    expected = [[exact_coin_power(a, b, size, k)[0] for size in n] for a, b, k in cases]
    np.testing.assert_allclose(power(rival, null), expected, rtol=1e-11)
    assert jp.evidence_region(COIN, 0.5 + 1e-12, 0.5, 100, 1) == [(51, 100)]


def test_ties_that_the_floats_miss_still_count():
    n = np.array([2, 100, 10**4, 10**8])
    rivals = np.array([0.51, 0.999, 0.5 + 2.0**-40]), np.array([0.49, 0.001, 0.5 - 2.0**-40])
    got = jp.evidence_probability(COIN, *rivals, 0.5, n, 1)
    np.testing.assert_allclose(got, [stats.binom(n, 0.5).sf(n / 2 - 1)] * 3, rtol=1e-10)


def test_a_nearly_flat_bayes_factor_with_other_data():
    # At n·θ events exactly, the second-order term favours the alternative.
    got = jp.evidence_probability(families.Poisson(), 2 + 1e-12, 2, 2, 50, 1)
    assert got == pytest.approx(stats.poisson(100).sf(100), rel=1e-11)
    got = jp.evidence_probability(NORMAL, [1e-12, 1e-30], 0, 0.1, 100, 1)
    np.testing.assert_allclose(got, stats.norm.cdf(1), rtol=1e-10)
    # A narrow slab beats its centre when the mean is over one deviation from it.
    got = jp.evidence_probability(NORMAL, priors.Normal(0, [1e-7, 1e-12]), 0, 0, 4, 1)
    np.testing.assert_allclose(got, 2 * stats.norm.sf(1), rtol=1e-10)


def test_two_nearly_equal_normal_priors():
    def power(mu, sigma):
        return jp.evidence_probability(
            NORMAL, priors.Normal(mu, sigma), priors.Normal(0, 1), 0.1, 100, 1
        )

    shifts = np.array([2, 1e-9, 1e-12, 1e-15, 1e-30])
    np.testing.assert_allclose(power(shifts, 1), stats.norm.cdf(1 - 5 * shifts), rtol=1e-10)
    # The wider prior wins where the mean is over one predictive deviation from 0.
    wider = stats.norm.sf(101**0.5 - 1) + stats.norm.sf(101**0.5 + 1)
    np.testing.assert_allclose(power(0, [1 + 1e-13, 1 + 3e-16, 1]), [wider, wider, 1], rtol=1e-9)


def test_a_nearly_flat_posterior():
    atoms = priors.Discrete([0.5, 0.5 + 1e-12], [3, 3])
    assert jp.posterior_law(COIN, atoms, 0.5, 0.5, 101).sf(0.5) == pytest.approx(0.5, rel=1e-11)
    q = np.array([0.5, 0.5 + 1e-13])
    got = jp.posterior_law(NORMAL, priors.Discrete([0, 1e-12], [1, 1]), 1e-12, 0, 1).sf(q)
    np.testing.assert_allclose(got, stats.norm.sf(4 * (q - 0.5) / 1e-12), rtol=1e-9)


def test_evidence_that_rounding_decides_is_refused():
    with pytest.raises(ValueError, match="more than rounding"):
        jp.posterior_law(NORMAL, priors.Discrete([0, 1e-13], [1, 2]), 0, 0, 1).sf([1 / 3, 0.5])
    # The Bayes factor is below 1 by 1e-30 at the likely counts.
    rivals = (priors.Discrete([atom, 0.9], [1, 1]) for atom in (0.3, 0.5))
    with pytest.raises(ValueError, match="more than rounding"):
        jp.evidence_probability(COIN, *rivals, 0.9, 200, 1)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "traced"])
def test_a_normal_design_far_from_0(transform):
    def power(centre):
        slab = priors.Normal(centre, 1)
        return jp.evidence_probability(NORMAL, slab, centre, slab, n, 10)

    n = np.array([5, 10**6])
    z = np.sqrt((2 * np.log(10) + np.log1p(n)) / n)
    np.testing.assert_allclose(transform(power)(FAR), [2 * stats.norm.sf(z)] * 4, rtol=1e-10)


def test_normal_data_in_two_places_that_no_one_centre_serves():
    rivals = (priors.Discrete([x, 1e15 + x], [1, 1]) for x in (0, 1))
    with pytest.raises(ValueError, match="more than rounding"):
        jp.evidence_probability(NORMAL, *rivals, priors.Discrete([0, 1e15], [1, 1]), 10, 3)


def test_an_interval_far_from_0():
    prior, side = priors.Normal(FAR, 1), jp.Interval(FAR + 0.5, np.inf)
    got = jp.posterior_law(NORMAL, prior, side, FAR + 0.625, 99).cdf(0.9)
    mean = (0.5 + stats.norm.ppf(0.9) / 10) / 0.99
    np.testing.assert_allclose(got, stats.norm(0.625, 99**-0.5).cdf(mean), rtol=1e-9)


def test_observations_and_paths_far_from_0(rng):
    x, prior = rng.integers(-8, 17, 50) / 8, priors.Normal(FAR, 1)
    n, data = np.arange(51), FAR[:, None] + x
    expected = stats.norm(np.append(0, x.cumsum()) / (n + 1), (n + 1) ** -0.5).pdf(0.5)
    running = functools.partial(jp.posterior, NORMAL, prior, FAR + 0.5, running=True)
    np.testing.assert_allclose(running(data), [expected] * 4, rtol=1e-11)
    np.testing.assert_allclose(jax.jit(running)(data), [expected] * 4, rtol=1e-11)
    paths = law.posterior_paths(0, NORMAL, prior, FAR + 0.5, prior, 50, 3)
    np.testing.assert_allclose(paths, [paths[0]] * 4, rtol=1e-11)
    # One more observation under θ1 = 1 makes the posterior mean normal.
    after = stats.norm((x.sum() + 1) / 52, np.sqrt(1 / 52 + 1 / 52**2)).pdf(0.5)
    step = law.one_step(NORMAL, prior, FAR + 0.5, FAR + 1, data)
    np.testing.assert_allclose(step.expected, after, rtol=1e-10)


def test_a_prior_truncated_far_out_in_its_tail():
    low = np.array([3, 1e3, 1e6])
    prior, high = priors.Truncated(priors.Normal(0, 1), low, np.inf), low + 1 / low
    got = jp.posterior(NORMAL, prior, jp.Interval(high, np.inf), [0.25])
    with mp.workdps(60):
        tails = [[mp.erfc(mp.mpf(x) - 0.125) for x in pair] for pair in zip(low, high, strict=True)]
        np.testing.assert_allclose(got, [float(b / a) for a, b in tails], rtol=1e-10)


def test_true_and_false_are_a_success_and_a_failure():
    prior, x = priors.Discrete([0.25, 0.75], [1, 1]), np.array([True, True, False])
    assert jp.posterior(COIN, prior, 0.75, x) == pytest.approx(0.75)
    assert jax.jit(lambda x: jp.posterior(COIN, prior, 0.75, x))(x) == pytest.approx(0.75)
    assert law.one_step(COIN, prior, 0.75, 0.5, x.tolist()).posterior == pytest.approx(0.75)
