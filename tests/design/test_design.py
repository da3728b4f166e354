"""The reference values were published with the R package bfpwr, by Pawel, Held and Kelter."""

import itertools
import json
from fractions import Fraction
from math import comb

import jax
import numpy as np
import pytest
from matplotlib import image
from oracles import reference
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.files import build_family, build_problem

COIN, UNIFORM = families.Bernoulli(), priors.Beta(1, 1)
# At these n the power is 4/5 exactly. The published answers start after them.
LOST_TIES = {(10, 245, 229): 244, (3, 180, 159): 179}


def belief(value):
    table = {"family": "bernoulli", "prior": value, "theta0": 0, "theta1": 0}
    return build_problem(table).prior if isinstance(value, dict) else value


def exact_uniform_power(n, factor):
    enough = (2**n >= factor * (n + 1) * comb(n, k) for k in range(n + 1))
    return Fraction(sum(enough), n + 1)


def by_the_rule(powers, power, n_min=1, lookahead=10):
    """n and the first crossing, from the powers at 0, 1, …"""
    reaches = [p >= power for p in powers]
    runs = (n for n in itertools.count(n_min) if all(reaches[n : n + lookahead + 1]))
    return next(runs), reaches.index(True, n_min)


@pytest.mark.parametrize("case", reference("sample_size"))
def test_the_published_numbers(case):
    beliefs = (belief(case[role]) for role in ("hypothesis", "alternative", "truth"))
    design, factor = (build_family(case["family"]), *beliefs), case["factor"]
    if "n" in case:
        got = jp.evidence_probability(*design, case["n"], factor)
        assert got == pytest.approx(case["probability"], rel=1e-11)
        assert got == pytest.approx(case["published"], abs=5e-5)
        return
    found, published = jp.sample_size(*design, factor, case["power"]), case["sample_size"]
    assert found.first_crossing == case.get("first_crossing", published)
    if tie := LOST_TIES.get((factor, published, int(found.first_crossing))):
        powers = [exact_uniform_power(n, factor) for n in range(270)]
        assert powers[tie] == Fraction(4, 5)
        assert found.n == by_the_rule(powers, Fraction(4, 5))[0] == published - 2
        found = jp.sample_size(*design, factor, case["power"], n_min=tie + 1)
    assert found.n == published


def scipy_power(log_hypothesis, log_alternative, chances, factor):
    return chances[log_hypothesis - log_alternative >= np.log(factor)].sum()


def test_both_methods_on_a_grid(rng):
    a, theta, factor = rng.uniform(0.3, 9, (3, 1, 1)), rng.uniform(0.1, 0.9, (4, 1)), [0.2, 3, 1e30]
    n = [0, 1, 65, 700, 1000, 5000]
    got = jp.evidence_probability(COIN, priors.Beta(a, 2), 0.3, theta, n, factor)
    expected = np.empty((3, 4, 3, len(n)))
    for i, j, f, m in np.ndindex(expected.shape):
        k = np.arange(n[m] + 1)
        logs = stats.betabinom(n[m], a[i, 0, 0], 2).logpmf(k), stats.binom(n[m], 0.3).logpmf(k)
        expected[i, j, f, m] = scipy_power(*logs, stats.binom(n[m], theta[j, 0]).pmf(k), factor[f])
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-250)


def test_a_bayes_factor_on_the_threshold_counts():
    n = np.array([2, 4, 1000, 10**4, 10**6])
    for hypothesis, alternative, factor in (0.75, 0.25, 9), (0.6, 0.4, 2.25), (0.9, 0.1, 81):
        got = jp.evidence_probability(COIN, hypothesis, alternative, 0.5, n, factor)
        np.testing.assert_allclose(got, stats.binom(n, 0.5).sf(n / 2), rtol=1e-10)
    # Far apart from both, where the table's rows underflow.
    assert jp.evidence_probability(COIN, 0.02, 0.01, 0.99, 900, 10) == pytest.approx(1)
    np.testing.assert_allclose(jp.evidence_probability(COIN, 0.3, 0.3, 0.5, [5, 5000], 1), 1)


def test_a_bound_that_the_bayes_factor_only_tends_to_is_no_tie():
    upper = priors.Truncated(UNIFORM, 0.5, 1)
    got = jp.evidence_probability(COIN, upper, UNIFORM, 0.99, [40, 400], [2, 1.99])
    np.testing.assert_allclose(got, [[0, 0], [1, 1]], atol=1e-9)
    slab = priors.Normal(0, 1)
    either = priors.Mixture([priors.Discrete([0.0], [1]), slab], [1, 1])
    got = jp.evidence_probability(families.Normal(1), either, slab, 0.5, [100, 1000], 0.5)
    np.testing.assert_array_equal(got, 1)


def test_assurance_under_a_vague_prior():
    vague, n = priors.Gamma(0.01, 0.01), [1, 10, 1000]
    got = jp.evidence_probability(families.Exponential(), vague, 1, vague, n, 10)
    np.testing.assert_allclose(got, [0.93403, 0.97637, 0.99738], atol=1e-5)


def test_the_most_that_can_be_reached_is_on_the_right_tooth():
    n = np.arange(1, 10**4)
    chances = stats.poisson(n * 0.001).sf(np.ceil(1 + n * 0.002 / np.log(3)) - 1)
    found = jp.sample_size(families.Poisson(), 0.003, 0.001, 0.001, 3, 0.8)
    assert (found.best_n, found.probability) == (n[chances.argmax()], pytest.approx(chances.max()))


def test_rivals_that_interleave_have_many_critical_runs():
    family, atoms = families.Binomial(50), np.linspace(0.1, 0.9, 8)
    spike_and_slab = priors.Mixture([priors.Discrete(atoms[1::2], [1] * 4), UNIFORM], [9, 1])
    rivals = priors.Discrete(atoms[::2], [1] * 4), spike_and_slab
    for n in 20, 400:
        k = np.arange(50 * n + 1)
        first, second = (
            special.logsumexp(stats.binom(50 * n, atoms[i::2, None]).logpmf(k), 0, 0.25)
            for i in (0, 1)
        )
        second = np.logaddexp(second + np.log(0.9), np.log(0.1 / len(k)))
        enough = k[first - second >= np.log(5)]
        runs = np.split(enough, np.flatnonzero(np.diff(enough) > 1) + 1)
        assert jp.evidence_region(family, *rivals, n, 5) == [(run[0], run[-1]) for run in runs]
        assert len(runs) == 4


def poisson_powers(rates, factor, last):
    """For data from the higher of two rates."""
    n, (low, high) = np.arange(last), rates
    least = np.ceil((np.log(factor) + n * (high - low)) / np.log(high / low))
    return stats.poisson(n * high).sf(least - 1) * (n > 0)


def test_the_search_skips_no_crossing(rng):
    low = 10 ** rng.uniform(-4, 1, 12)
    high, power = low + np.sqrt(low) * 10 ** rng.uniform(-1.7, 0, 12), rng.uniform(0.5, 0.99, 12)
    n_min, lookahead = rng.integers(1, 50, 12), rng.integers(0, 40, 12)
    found = jp.sample_size(families.Poisson(), high, low, high, 10, power, n_min, lookahead)
    for i in range(12):
        powers = poisson_powers((low[i], high[i]), 10, 10**5)
        expected = by_the_rule(powers, power[i], n_min[i], lookahead[i])
        assert (found.n[i], found.first_crossing[i]) == expected
        assert found.probability[i] == pytest.approx(powers[expected[0]], rel=1e-9)
        assert found.critical[i][0][1] == np.inf
    assert found.n.max() > 10**4


def after_the_last_miss(powers, power):
    return np.flatnonzero(powers < power * (1 - 1e-11))[-1] + 1


def test_by_default_no_later_tooth_falls_short(rng):
    low = 10 ** rng.uniform(-4, 1, 12)
    high, power = low + np.sqrt(low) * 10 ** rng.uniform(-1.5, 0, 12), rng.uniform(0.5, 0.99, 12)
    found = jp.sample_size(families.Poisson(), high, low, high, 10, power)
    powers = (poisson_powers(rates, 10, 2 * 10**5) for rates in zip(low, high, strict=True))
    assert found.n.tolist() == list(map(after_the_last_miss, powers, power))


def test_the_size_does_not_depend_on_the_unit_of_time():
    days = np.array([1, 30.4375, 24 * 30.4375])
    rate, cut = priors.Gamma(2, 20 * days), 0.1 / days
    rivals = priors.Truncated(rate, 0, cut), priors.Truncated(rate, cut, np.inf)
    found = jp.sample_size(families.Poisson(), *rivals, 0.06 / days, 10, 0.8)
    assert found.n[:2].tolist() == [287, 8735]
    assert 8734 < found.n[2] / 24 <= 8735


@pytest.mark.parametrize("factor", [0.05, 1, 10])
def test_teeth_of_rare_successes_in_both_methods(factor, rng):
    low, power = 10 ** rng.uniform(-2.5, -0.5, 8), rng.uniform(0.6, 0.995, 8)
    high, n = low * rng.uniform(1.5, 3, 8), np.arange(10**5)[:, None]
    drift = np.log((1 - low) / (1 - high))
    least = np.ceil((np.log(factor) + n * drift) / (np.log(high / low) + drift))
    powers = np.where(n > 0, stats.binom(n, high).sf(least - 1), 0)
    expected = list(map(after_the_last_miss, powers.T, power))
    assert jp.sample_size(COIN, high, low, high, factor, power).n.tolist() == expected
    # A batch of families is not for the table of marginals.
    coins = families.Binomial(np.ones(8))
    assert jp.sample_size(coins, high, low, high, factor, power).n.tolist() == expected


def test_an_unreachable_power_gives_the_most_that_can_be_reached():
    # The chance of misleading evidence peaks at Φ(−√(2 log factor)), when n·δ² = 2 log factor.
    found = jp.sample_size(families.Normal(1), 0.01, 0.0, 0.0, 8, [0.5, 0.0207])
    assert found.reachable.tolist() == [False, True]
    assert (found.n[0], found.first_crossing[0], found.critical[0]) == (-1, -1, None)
    assert (found.best_n[0], found.searched_to[0]) == (round(2 * np.log(8) / 1e-4), 10**8)
    assert found.probability[0] == pytest.approx(stats.norm.cdf(-np.sqrt(2 * np.log(8))))


def test_under_tracing():
    def needed(delta):
        return jp.sample_size(families.Normal(1), delta, 0.0, delta, 10, 0.8)

    found = jax.jit(jax.vmap(needed))(np.array([0.1, np.nan]))
    z = stats.norm.ppf(0.8)
    assert found.n.tolist() == [np.ceil(((z + np.sqrt(z * z + 2 * np.log(10))) / 0.1) ** 2), -1]
    assert found.valid.tolist() == [True, False]


TRIAL = "sample-size --family bernoulli --hypothesis beta:1,1[0.2,1] --alternative beta:1,1[0,1/5]"


def test_the_command_prints_a_distant_bound_in_full(run):
    rivals = "--hypothesis 1000000000001 --alternative 1000000000000"
    out = run(f"sample-size --family normal:1 {rivals} --factor 10 --power 0.8")[1]
    # The mean must pass the midpoint by log(10) / n.
    assert (out.splitlines()[0], "at least 1000000000000.730" in out) == ("n = 10", True)


def test_the_command(run, tmp_path):
    code, out, _ = run(f"{TRIAL} --truth 0.4 --factor 10 --power 0.9 --plot power.png")
    assert (code, out.splitlines()[0]) == (0, "n = 53")
    assert "first reaches 0.9 at n = 47" in out
    assert "is 17 to 53." in out
    assert image.imread(tmp_path / "power.png").std() > 0
    result = json.loads(run(f"{TRIAL} --factor 10 --power 9/10 --json")[1])
    assert (result["n"], result["first_crossing"], result["critical"]) == (110, 96, [[31, 110]])
    code, out, _ = run(f"{TRIAL} --truth 0.2 --factor 10 --power 0.9 --n-max 300")
    assert (code, "cannot be reached with n up to 300" in out) == (1, True)
    code, out, err = run(f"{TRIAL} --factor 10 --power 90")
    assert (code, out, "power must be between 0 and 1" in err) == (2, "", True)
