"""Sections 2 and 3, on random tables in exact arithmetic and on families."""

from fractions import Fraction

import numpy as np
import pytest

import jaxpost as jp
from jaxpost import families, law, priors
from jaxpost.law import FiniteLaw, table_law

ORDERS = law.likelihood_ratio_order, law.stochastic_order, law.increasing_convex_order


def statuses(larger, smaller):
    return [order(larger, smaller).status for order in ORDERS]


@pytest.fixture
def tables(rng):
    """Small counts make zeros and equal posteriors common."""
    counts = rng.integers([1, 0, 0], 4, (25, 4, 3))
    signals = [
        [[Fraction(int(x), int(row.sum())) for x in row] for row in table] for table in counts
    ]
    return list(zip(signals, rng.integers(1, 6, (25, 4)).tolist(), strict=True))


def test_each_order_is_weaker_than_the_last_and_fails_with_a_witness():
    base = FiniteLaw.of([0, 1, 2], [1, 1, 1])
    assert statuses(FiniteLaw.of([0, 1, 2], [1, 2, 3]), base) == ["holds"] * 3
    dipped = FiniteLaw.of([0, 1, 2, 2], [3, 1, 3, 3])
    assert statuses(dipped, base) == ["fails", "holds", "holds"]
    assert law.likelihood_ratio_order(dipped, base).witness == (0, 1)
    spread = FiniteLaw.of([0, 2], [1, 1])
    assert statuses(spread, base) == ["fails", "fails", "holds"]
    assert law.stochastic_order(spread, base).witness == 0
    assert law.increasing_convex_order(base, spread).witness == 1


def test_proposition_1(tables):
    for signals, prior in tables:
        first, second = signals[0], [(a + b) / 2 for a, b in zip(*signals[:2], strict=True)]
        ratios = [b and a / b for a, b in zip(first, second, strict=True)]
        for values in ratios, [min(r, 1) for r in ratios]:
            assert (
                statuses(FiniteLaw.of(values, first), FiniteLaw.of(values, second)) == ["holds"] * 3
            )
        own, marginal = (table_law(signals, prior, 0, truth, n=2) for truth in (0, prior))
        assert law.likelihood_ratio_order(own, marginal).holds


def test_equations_5_to_8(tables):
    for signals, prior in tables:
        inside, marginal, outside = (
            table_law(signals, prior, {0, 2}, truth) for truth in ({0, 2}, prior, {1, 3})
        )
        assert law.likelihood_ratio_order(inside, marginal).holds
        assert law.likelihood_ratio_order(marginal, outside).holds
        assert inside.mean() >= marginal.mean() >= outside.mean()
        assert marginal.mean() == Fraction(prior[0] + prior[2], sum(prior))
        kept = set(inside.values[::2])
        own, average = (
            x.expect(lambda q, a=kept: q**3 * (q in a)) / x.expect(lambda q, a=kept: q in a)
            for x in (inside, marginal)
        )
        assert own >= average


def test_proposition_4_with_9_and_10_and_corollary_5(tables):
    for signals, prior in tables:
        now = law.table_posterior(signals, prior, [0, 0])
        own, marginal = (table_law(signals, now, 1, truth) for truth in (1, now))
        assert law.likelihood_ratio_order(own, marginal).holds
        assert own.mean() >= marginal.mean() == now[1]
        assert law.increasing_convex_order(own, FiniteLaw.of([now[1]], [1])).holds
        laws = [table_law(signals, prior, 1, 1, n) for n in range(4)]
        assert all(map(lambda *x: law.increasing_convex_order(*x).holds, laws[1:], laws))


ATOMS, WEIGHTS = [0.2, 0.35, 0.5, 0.85], [5, 2, 1, 2]
PRIOR = priors.Discrete(ATOMS, WEIGHTS)


def test_proposition_2_and_its_failure_for_an_inner_theta():
    coins = [[1 - Fraction(str(p)), Fraction(str(p))] for p in ATOMS]

    def exact(hypothesis, truth, n):
        return table_law(coins, WEIGHTS, hypothesis, WEIGHTS if truth is None else truth, n)

    def rounded(hypothesis, truth, n):
        source = PRIOR if truth is None else priors.Discrete(ATOMS, np.eye(4)[truth])
        return jp.posterior_law(families.Bernoulli(), PRIOR, ATOMS[hypothesis], source, n)

    for of in exact, rounded:
        for n in 1, 6, 40:
            assert statuses(of(0, 0, n), of(0, None, n)) == ["holds"] * 3
            assert statuses(of(0, None, n), of(0, 3, n)) == ["holds"] * 3
        assert statuses(of(0, None, 1), of(0, 1, 1))[0] == "fails"
        assert statuses(of(1, 1, 7), of(1, 1, 6)) == ["fails", "fails", "holds"]
    # A martingale's means are equal, which rounding cannot confirm.
    assert law.increasing_convex_order(exact(0, None, 7), exact(0, None, 6)).holds
    assert statuses(rounded(0, None, 7), rounded(0, None, 6))[2] == "undecided"


def test_nearly_equal_posteriors_are_told_apart():
    prior = priors.Discrete(0.5 + 1e-13 * np.arange(4), WEIGHTS)
    high, low = (
        jp.posterior_law(families.Bernoulli(), prior, 0.5, priors.Discrete(ATOMS, row), 6)
        for row in np.eye(4)[[0, 3]]
    )
    assert (statuses(high, low), statuses(low, high)) == (["holds"] * 3, ["fails"] * 3)


def test_continuous_laws_can_fail_but_are_never_said_to_hold():
    own, other = (
        jp.posterior_law(families.Normal(2), priors.Normal(0, 1), 0.5, truth, 50)
        for truth in (0.5, 1.0)
    )
    for order in ORDERS[:2]:
        assert (order(own, other).status, order(other, own).status) == ("undecided", "fails")
    t = law.stochastic_order(other, own).witness
    assert other.sf(t) < own.sf(t)


def test_rounding_at_the_greatest_posterior_is_no_violation(rng):
    for theta0, shift, n in zip(*rng.uniform(0.2, 1, (2, 12)), range(20, 80, 5), strict=True):
        # The posterior falls with the distance from one point, on which one truth is centred.
        peak = theta0 * (1 + 4 / n)
        near, far = (
            jp.posterior_law(families.Normal(2), priors.Normal(0, 1), theta0, truth, n)
            for truth in (peak, peak + shift)
        )
        assert [order(near, far).status for order in ORDERS[:2]] == ["undecided"] * 2


def test_a_posterior_too_small_for_a_float_stays_exact():
    signals, odds = [[0.5, 0.5], [1e-4, 1 - 1e-4]], Fraction(2, 10**4) ** 100
    found = table_law(signals, [1, 1], hypothesis=1, truth=0, n=100)
    assert found.values[0] == odds / (1 + odds)
    assert found.cdf(found.values[0]) == Fraction(1, 2**100)
    after = law.table_posterior(signals, [1, 1], [0] * 100)
    assert law.table_posterior(signals, after, []) == [1 / (1 + odds), odds / (1 + odds)]


def test_a_bad_table():
    with pytest.raises(ValueError, match=r"signals\[1\] must add up to 1, but it adds up to 0.9"):
        table_law([[0.5, 0.5], [0.2, 0.7]], [1, 1], 0, 0)
    with pytest.raises(ValueError, match="hypothesis must be a whole number from 0 to 1"):
        table_law([[0.5, 0.5], [0.2, 0.8]], [1, 1], 0.5, 0)
