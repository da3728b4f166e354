"""The table of marginals, in every layout of a batch, and wherever a job can run."""

from fractions import Fraction
from math import comb

import jax
import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import Batch, cascade, with_problem
from jaxpost.inference import _marginal_table
from jaxpost.law._methods import choose_methods

COIN, N = families.Bernoulli(), np.array([60, 0, 7, 7, 1, 250])
TABLE = {"table of marginals", "marginals in closed form"}


def exact_power(a, truth, factor, n):
    """Of Beta(a, 2) against 0.3. The shape of n comes last."""
    a, truth, factor = (np.asarray(x)[..., None, None] for x in (a, truth, factor))
    k, n = np.arange(n.max() + 1), n[:, None]
    is_enough = stats.betabinom(n, a, 2).pmf(k) >= factor * stats.binom(n, 0.3).pmf(k)
    return (stats.binom(n, truth).pmf(k) * is_enough).sum(axis=-1)


def power(a, truth, factor):
    return jp.evidence_probability(COIN, priors.Beta(a, 2), 0.3, truth, N, factor)


def size(a, truth, target):
    return jp.sample_size(COIN, priors.Beta(a, 2), 0.3, truth, 5, target, 1, 3, n_max=100)


def exact_size(a, truth, target):
    reaches = exact_power(a, truth, 5, np.arange(1, 104)) >= np.asarray(target)[..., None]
    runs = np.lib.stride_tricks.sliding_window_view(reaches, 4, axis=-1).all(axis=-1)
    return np.where(runs.any(axis=-1), runs.argmax(axis=-1) + 1, -1)


def test_each_row_follows_from_the_next():
    theta = Fraction(3, 8)
    rows = [[comb(t, k) * theta**k * (1 - theta) ** (t - k) for k in range(12)] for t in (9, 10)]
    got = _marginal_table.previous_row(np.array(rows[1], float)[:, None], 10)
    np.testing.assert_allclose(got[:, 0], np.array(rows[0], float), rtol=1e-15)


def test_truncated_betas_agree_with_quadrature(rng):
    a, b, low = *rng.uniform(0.3, 20, (2, 6)), np.array([0, 0, 0.1, 0.3, 0.5, 0.7])
    prior = priors.Truncated(priors.Beta(a, b), low, [0.2, 0.9, 1, 0.6, 1, 0.9])
    leaves, structure = jax.tree.flatten((prior, np.full(1, 3000.0)))
    batch = Batch(leaves, np.arange(3001.0)[None], None, structure, 1, job_size=6)
    got, expected = (cascade([method], batch) for method in _marginal_table._METHODS)
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-290)
    with jp.methods_used() as used:
        got = _marginal_table.last_rows(with_problem(batch, prior), 3000, 3001)
    least = _marginal_table.least_reliable(prior)
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=least)
    assert used["marginals by SciPy"] == got.size


@pytest.mark.parametrize(
    "shapes",
    [((), (), ()), ((5, 1, 1), (37, 1), (9,)), ((21,), (21,), (2, 1)), ((3, 1), (3, 4), ())],
    ids=["one", "crossed", "paired", "partly paired"],
)
def test_every_layout_in_small_pages(shapes, rng, monkeypatch):
    monkeypatch.setattr("jaxpost.design._from_table._PAGE_CELLS", 35 * 64)
    ranges = (0.5, 6), (0.4, 0.7), (0.5, 0.95)
    a, truth, share = (rng.uniform(*ends, x) for ends, x in zip(ranges, shapes, strict=True))
    with jp.methods_used() as used:
        got = power(a, truth, 1.5 * share)
    np.testing.assert_allclose(got, exact_power(a, truth, 1.5 * share, N), rtol=1e-10)
    assert set(used) == TABLE
    np.testing.assert_array_equal(size(a, truth, share).n, exact_size(a, truth, share))


def test_it_serves_traced_calls_too():
    a, truth = np.array([1.5, -1, 4]), np.array([0.5, 0.6])
    with jp.methods_used() as used:
        got = jax.jit(jax.vmap(lambda a: power(a, truth, 5)))(a)
        found = jax.block_until_ready(jax.jit(lambda a: size(a, truth, 0.8))(a[:, None]))
    assert set(used) == TABLE
    np.testing.assert_allclose(got[::2], exact_power(a[::2, None], truth, 5, N), rtol=1e-10)
    np.testing.assert_array_equal(found.n[::2], exact_size(a[::2, None], truth, 0.8))
    assert np.isnan(got[1]).all()
    assert (found.n[1].tolist(), found.valid[:, 0].tolist()) == ([-1, -1], [True, False, True])


def test_an_accelerator_runs_the_table_and_the_search_as_one_program(accelerator, monkeypatch):
    # Such a program holds every method, so the general one and most widths are left out here.
    for name in "_evidence", "_search":
        monkeypatch.setattr(
            f"jaxpost.design.{name}.choose_methods", lambda *x: choose_methods(*x)[:1]
        )
    monkeypatch.setattr("jaxpost.law._methods._SMALL_JOB", 64)  # So its list holds every count.
    monkeypatch.setattr("jaxpost.design._from_table._WIDTHS", (64, 128))
    monkeypatch.setattr("jaxpost.design._from_table.WIDEST", 128)
    high, truth, n = np.array([[0.6], [0.37]]), np.array([0.38, 0.5]), np.arange(2000)
    drift = np.log(0.7 / (1 - high))
    least = np.ceil((np.log(5) + n * drift) / (np.log(high / 0.3) + drift))
    powers = stats.binom(n, truth[:, None]).sf(least[:, None] - 1)
    with jp.methods_used() as used:
        got = jp.evidence_probability(COIN, high, 0.3, truth, N, 5)
        found = jp.sample_size(COIN, high, 0.3, truth, 5, 0.9, n_max=1000)
    np.testing.assert_allclose(got, powers[..., N], rtol=1e-10)
    expected = np.where(powers < 0.9, n, 0).max(axis=-1) + 1
    np.testing.assert_array_equal(found.n, np.where(expected <= 1000, expected, -1))
    assert found.probability[0, 0] == pytest.approx(powers[0, 0].max(), rel=1e-10)
    assert (found.n.max() > 128, set(used)) == (True, {*TABLE, "enumeration"})


def test_a_result_prints_its_values():
    assert repr(size(1.5, 0.6, 0.8)).startswith(f"SampleSize(n={exact_size(1.5, 0.6, 0.8)}, first")


@pytest.mark.parametrize(("rules", "truths"), [(1, 64), (1, 150), (4, 65), (5, 65)])
def test_power_curves_over_many_truths(rules, truths):
    high, truth = np.linspace(0.4, 0.6, rules)[:, None], np.linspace(0.2, 0.7, truths)
    drift = np.log(0.7 / (1 - high))
    least = np.ceil((np.log(5) + 50 * drift) / (np.log(high / 0.3) + drift))
    got = jp.evidence_probability(COIN, high, 0.3, truth, 50, 5)
    np.testing.assert_allclose(got, stats.binom(50, truth).sf(least - 1), rtol=1e-10)
