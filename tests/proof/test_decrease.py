"""The theorem that modes stop, against brute force."""

import re
from fractions import Fraction

import numpy as np
import pytest
from oracles import ROOT, ball_psi
from scipy import special

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.proof._decrease import decreasing_from
from jaxpost.proof._model import Model

COIN = families.Bernoulli()


def bound(atoms, weights):
    """N, with θ0 and θ1 the first two atoms."""
    exact = {Fraction(a): Fraction(w) for a, w in zip(atoms, weights, strict=True)}
    return decreasing_from(Model(1, exact, [], Fraction(atoms[0]), Fraction(atoms[1]), False))


def log_step(atoms, weights, n):
    """log ψ(n + 1) − log ψ(n), with every term of both sums."""

    def log_psi(n):
        k = np.arange(n + 1)
        logs = special.xlogy(k, atoms[:, None]) + special.xlog1py(n - k, -atoms[:, None])
        marginal = np.logaddexp.reduce(logs + np.log(weights)[:, None])
        choose = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
        return np.logaddexp.reduce(choose + logs[0] + logs[1] - marginal)

    step = log_psi(n + 1) - log_psi(n)
    if abs(step) > 1e-9:
        return step
    before, after = (ball_psi("bernoulli", atoms, weights, atoms[1], m) for m in (n, n + 1))
    return float((after - before) / before)


def test_psi_falls_from_the_bound_on_for_thousands_of_priors(rng):
    checked, closest = 0, 0.0
    while checked < 2000:
        size = rng.integers(2, 8)
        atoms = rng.permutation(np.arange(1, 40))[:size] / 40
        if size > 2 and rng.random() < 0.3:
            atoms[-1] = rng.integers(2)
        weights = 10 ** (-rng.choice([1, 4, 30]) * rng.random(size))
        if (first := bound(atoms, weights)) > 1500:
            continue
        checked += 1
        for n in first, first + 1, first + 2, first + rng.integers(3, 50), 2 * first + 3:
            assert log_step(atoms, weights, n) < 0, (atoms, weights, n)
        for share in 0.9, 0.5:
            if share > closest and first and log_step(atoms, weights, int(share * first)) > 1e-9:
                closest = share
    # Some priors still rise not far below N, so a bound that was too low would be caught.
    assert closest >= 0.5


def test_no_step_rises_past_the_bound(rng):
    """Every step up to 1,500, by the library's own kernels."""
    atoms = np.array([rng.permutation(np.arange(1, 16))[:3] / 16 for _ in range(1000)])
    weights = 10 ** (-6 * rng.random(atoms.shape))
    curves = jp.log_psi(COIN, priors.Discrete(atoms, weights), *atoms.T[:2], range(1501))
    firsts = np.array([bound(*prior) for prior in zip(atoms, weights, strict=True)])
    beyond = np.arange(1500) >= firsts[:, None]
    assert beyond.any(axis=1).mean() > 0.9
    assert (np.diff(curves)[beyond] < 0).all()


def test_figure_2_has_exactly_8_modes():
    prior = priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])
    proof = jp.certify(COIN, prior, 0.2, 0.5, n_max=20)
    assert (proof.count, proof.all_n, proof.reason) == (8, True, "")
    cut = jp.certify(COIN, prior, 0.2, 0.5, n_max=19)
    assert (cut.count, cut.all_n, cut.reason) == (7, False, "there is another mode at n = 19")
    pairs = jp.certify(families.Binomial(2), prior, 0.2, 0.5, n_max=20)
    assert (pairs.all_n, pairs.decreasing_from) == (True, -(-proof.decreasing_from // 2))


def test_the_table_of_n_in_the_docs():
    page = (ROOT / "docs" / "theorem.md").read_text()
    rows = re.findall(r"^\| (1/.*?) \| (.*) \|$", page, re.MULTILINE)
    assert len(rows) == 3
    for listed, sizes in rows:
        for digits, size in enumerate(sizes.split(" | "), 1):
            atoms = [
                Fraction(text[:3]) + Fraction(("+" in text) - ("−" in text), 10**digits)
                for text in listed.split(", ")
            ]
            assert f"{bound(atoms, [1, 1, 1]):,}" == size


def test_an_atom_very_near_an_edge():
    assert jp.certify(COIN, priors.Discrete([1e-200, 0.2, 0.5], [1, 1, 1]), 0.2, 0.5, 30).all_n


@pytest.mark.parametrize(
    ("atoms", "weights", "theta1", "reason"),
    [
        ([0.2, 0.5, 0.9], [1, 1, 1], 0.2, "distinct atoms"),
        ([0.2, 0.5, 0.9], [1, 1, 1], 0.6, "distinct atoms"),
        ([0.2, 0.5, 0.9], [1, 0, 1], 0.5, "positive weight"),
        ([0.2, 0.5, 1], [1, 1, 1], 1, r"in (0, 1)"),
        ([0.5, 0.501, 0.502], [1, 1, 1], 0.501, "beyond the reach"),
        ([0.5, 0.5 + 1e-12, 0.5 + 2e-12], [1, 1, 1], 0.5 + 1e-12, "above 10^18"),
    ],
)
def test_the_reason_is_given(atoms, weights, theta1, reason):
    proof = jp.certify(COIN, priors.Discrete(atoms, weights), atoms[0], theta1, 10)
    assert (proof.proved, proof.all_n) == (True, False)
    assert reason in proof.reason
