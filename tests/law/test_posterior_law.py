import re

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, priors

COIN = families.Bernoulli()
ATOMS, WEIGHTS = np.array([0.2, 0.35, 0.5, 0.85]), np.array([5, 2, 1, 2]) / 10
PRIOR = priors.Discrete(ATOMS, WEIGHTS)


def assert_matches_table(law, values, chances):
    """Against every value that the posterior takes, with its chance."""
    order = np.argsort(values)
    values, chances = values[order], chances[order]
    below, above = chances.cumsum(), np.append(chances[:0:-1].cumsum()[::-1], 0)
    apart = np.flatnonzero((values[1:] > values[:-1] * (1 + 1e-7)) & (values[:-1] > 1e-290))
    some = apart[np.linspace(0, len(apart) - 1, 12).astype(int)]
    for q in values[some] * (1 + 1e-13), values[some + 1] * (1 - 1e-8):
        np.testing.assert_allclose(law.cdf(q), below[some], rtol=1e-9, atol=1e-200)
        np.testing.assert_allclose(law.sf(q), above[some], rtol=1e-9, atol=1e-200)


def counts_table(law_of, n, chosen, truth):
    k = np.arange(4000)
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = law_of(n, ATOMS[:, None]).logpmf(k) + np.log(WEIGHTS)[:, None]
        values = special.softmax(joint, axis=0)[chosen].sum(axis=0)
    chances = truth.pmf(k)
    return values[chances > 0], chances[chances > 0]


def test_a_set_of_atoms_with_coin_tosses():
    law = jp.posterior_law(COIN, PRIOR, jp.Atoms([0.2, 0.5]), 0.4, 400)
    values, chances = counts_table(stats.binom, 400, [0, 2], stats.binom(400, 0.4))
    assert_matches_table(law, values, chances)
    assert law.expect(jax.nn.log_sigmoid, log_odds=True) == pytest.approx(
        np.log(values) @ chances, rel=1e-10
    )

    order, p = np.argsort(values), np.array([1e-100, 0.03, 0.5, 0.97])
    quantiles = law.quantile(p)
    expected = values[order][np.searchsorted(chances[order].cumsum(), p)]
    np.testing.assert_allclose(quantiles, expected, rtol=1e-10)
    np.testing.assert_allclose(law.quantile(law.cdf(quantiles)), quantiles, rtol=1e-10)


def test_no_data_ties_and_shapes():
    truth, n = [[0.5], [0.0], [1.0]], [0, 1, 2]
    law = jp.posterior_law(
        COIN, priors.Discrete([0, 0.25, 0.75, 1], [1, 1, 1, 1]), {0.75, 1}, truth, n
    )
    assert law.shape == (3, 1, 3)
    # After a failure and a success the posterior is 1/2 again.
    expected = [[1, 1 / 2, 3 / 4], [1, 1, 1], [1, 0, 0]]
    np.testing.assert_allclose(law.cdf(0.5)[:, 0], expected, atol=1e-14)
    np.testing.assert_array_equal(
        law.cdf(np.reshape([-1, 1], (2, 1, 1, 1))).mean(axis=(1, 2, 3)), [0, 1]
    )
    np.testing.assert_allclose(
        law.quantile(np.array([0, 1])[:, None, None, None])[:, 0, 0],
        [[0.5, 1 / 8, 1 / 26], [0.5, 7 / 8, 25 / 26]],
    )


def test_an_interval_with_poisson_data_from_a_prior():
    law = jp.posterior_law(
        families.Poisson(), PRIOR, jp.Interval(0.35, 0.5), priors.Gamma(3, 6), 60
    )
    table = counts_table(lambda n, t: stats.poisson(n * t), 60, [1, 2], stats.nbinom(3, 6 / 66))
    assert_matches_table(law, *table)


def test_a_density_with_geometric_data_whose_tail_is_a_power_law():
    law = jp.posterior_law(families.Geometric(), priors.Beta(2, 3), 0.3, priors.Beta(0.5, 2), 5)
    k = np.arange(3000)
    values, chances = stats.beta(7, 3 + k).pdf(0.3), stats.betanbinom(5, 0.5, 2).pmf(k)
    q = np.array([1e-200, 1e-5, 1, 3.5])
    np.testing.assert_allclose(law.sf(q), (values > q[:, None]) @ chances, rtol=1e-9)


def test_a_normal_density_far_into_both_tails():
    def exact(q, theta1, n):
        """The posterior mean is normal, and the density is above q when that is near θ0."""
        spread, share = mp.sqrt(1 / (1 + mp.mpf(n) / 4)), mp.mpf(n) / (n + 4)
        reach = spread * mp.sqrt(-2 * mp.log(q * spread * mp.sqrt(2 * mp.pi)))
        ends = [
            (0.5 + side * reach - share * theta1) / (share * 2 / mp.sqrt(n)) for side in (-1, 1)
        ]
        return mp.ncdf(ends[0]) + mp.ncdf(-ends[1]), mp.ncdf(ends[1]) - mp.ncdf(ends[0])

    def law(theta1, n):
        return jp.posterior_law(families.Normal(2), priors.Normal(0, 1), 0.5, theta1, n)

    cases = [(1e-100, 0.5, 50), (0.3, 0.6, 1), (2.0, 1.9, 1000), (199.47, 0.501, 10**6)]
    with mp.workdps(200):
        for q, theta1, n in cases:
            got = law(theta1, n).cdf(q), law(theta1, n).sf(q)
            np.testing.assert_allclose(got, np.array(exact(q, theta1, n), float), rtol=1e-9)
    p = np.array([1e-100, 0.1, 0.999])
    quantiles = law(0.6, 50).quantile(p).tolist()
    np.testing.assert_allclose([float(exact(q, 0.6, 50)[0]) for q in quantiles], p, rtol=1e-9)

    slopes = jax.jit(jax.vmap(jax.grad(lambda q, t: law(t, 50).sf(q), (0, 1))))
    expected = [mp.diff(lambda q, t: exact(q, t, 50)[1], (1, 0.6), n) for n in ((1, 0), (0, 1))]
    got = slopes(np.array([1.0, 1.0]), np.array([0.6, np.inf]))
    np.testing.assert_allclose(got, [[float(x), np.nan] for x in expected], rtol=1e-8)


def test_an_interval_with_exponential_data_and_an_improper_prior():
    law = jp.posterior_law(families.Exponential(), priors.Flat(), jp.Interval(1, np.inf), 1.3, 7)
    q = np.array([1e-30, 0.2, 0.999])
    times = stats.gamma(8).isf(q)
    np.testing.assert_allclose(law.cdf(q), stats.gamma(7, scale=1 / 1.3).sf(times), rtol=1e-9)


def test_the_posterior_is_a_martingale_and_proposition_3():
    slab = priors.Mixture([priors.Discrete([0.0], [1]), priors.Normal(0, 2)], [1, 3])
    law = jp.posterior_law(families.Normal(1), slab, [0.0, 0.7], slab, [0, 3, 10**7])
    prior = np.array([[0.25], [0.75 * stats.norm(0, 2).pdf(0.7)]])
    np.testing.assert_allclose(law.mean(), prior + np.zeros(3), rtol=1e-9)
    psi = jp.posterior_law(families.Normal(1), slab, [0.0, 0.7], [0.0, 0.7], [0, 3, 10**7]).mean()
    np.testing.assert_allclose(law.expect(lambda q: q * q), prior * psi, rtol=1e-9)


BAD = {
    "hypothesis must be one of the prior's atoms": lambda: jp.posterior_law(
        COIN, PRIOR, 0.3, 0.5, 1
    ),
    "must be among the prior's atoms": lambda: jp.posterior_law(COIN, PRIOR, {0.2, 0.3}, 0.5, 1),
    "truth must be within": lambda: jp.posterior_law(COIN, PRIOR, 0.2, 2, 1),
    "low must be less than high": lambda: jp.Interval(1, 0),
    "p must be within [0, 1]": lambda: jp.posterior_law(COIN, PRIOR, 0.2, 0.5, 1).quantile(5),
    "n must be a whole number": lambda: jp.posterior_law(COIN, PRIOR, 0.2, 0.5, 1.5),
    "truth must be a proper prior": lambda: jp.posterior_law(
        families.Poisson(), PRIOR, 0.2, priors.Flat(), 1
    ),
    "one number as its sufficient": lambda: jp.posterior_law(families.Cauchy(), PRIOR, 0.2, 0.5, 1),
}


@pytest.mark.parametrize("message", BAD)
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        BAD[message]()
