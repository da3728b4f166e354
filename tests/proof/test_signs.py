"""Balls, signs and ties, against fractions and mpmath."""

import itertools
import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from flint import arb, ctx
from oracles import ball_psi, reference

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.files import parse_problem
from jaxpost.proof import certify_table
from jaxpost.proof._model import Model
from jaxpost.proof._sums import ball, ball_ratios

COIN = families.Bernoulli()


def rational_ratio(atoms, betas, theta0, theta1, tosses):
    """ψ / ψ(0) with every term, for (weight, atom) and (weight, a, b) that add up to 1."""

    def likelihood(theta, k):
        return theta**k * (1 - theta) ** (tosses - k)

    def urn(a, b, k):
        draws = [a + i for i in range(k)] + [b + i for i in range(tosses - k)]
        return math.prod(draw / (a + b + i) for i, draw in enumerate(draws))

    return sum(
        math.comb(tosses, k)
        * product
        / (
            sum(w * likelihood(atom, k) for w, atom in atoms)
            + sum(w * urn(a, b, k) for w, a, b in betas)
        )
        for k in range(tosses + 1)
        if (product := likelihood(theta0, k) * likelihood(theta1, k))
    )


def coarse_problem(rng):
    """On a grid so coarse that it is full of ties, edges and repeats."""

    def draw(low, high, denominator):
        return Fraction(int(rng.integers(low, high + 1)), denominator)

    atoms = [(draw(1, 4, 1) ** 3, draw(0, 6, 6)) for _ in range(rng.integers(4))]
    betas = [(draw(1, 4, 1), draw(2, 6, 2), draw(2, 6, 2)) for _ in range(rng.integers(3))]
    atoms = atoms if atoms or betas else [(Fraction(1), draw(0, 6, 6))]
    total = sum(part[0] for part in atoms + betas)
    atoms, betas = ([(w / total, *rest) for w, *rest in parts] for parts in (atoms, betas))
    theta0, theta1 = atoms[0][1] if atoms else draw(1, 5, 6), draw(0, 6, 6)
    components = [{"kind": "discrete", "atoms": [atom], "weights": [7]} for _, atom in atoms]
    components += [{"kind": "beta", "a": a, "b": b} for _, a, b in betas]
    prior = {"kind": "mixture", "components": components, "weights": [p[0] for p in atoms + betas]}
    return {"prior": prior, "theta0": theta0, "theta1": theta1}, (atoms, betas, theta0, theta1)


def test_every_claim_against_fractions(rng):
    seen = set()
    for _ in range(150):
        (table, exact), trials = coarse_problem(rng), int(rng.integers(1, 3))
        table |= {"family": {"kind": "binomial", "trials": trials}, "n_max": 9}
        proof = certify_table(table, log_concavity=True)
        psi = [rational_ratio(*exact, n * trials) for n in range(10)]
        text = "".join("=+-"[(b > a) - (b < a)] for a, b in itertools.pairwise(psi))
        modes = [n for n in range(1, 9) if text[n - 1] == "+" and text[n:].lstrip("=")[:1] == "-"]
        assert proof.proved
        assert list(proof.modes) == modes
        assert list(proof.ties) == [n for n, step in enumerate(text) if step == "="]
        convex = [n for n in range(2, 9) if psi[n - 1] * psi[n + 1] > psi[n] ** 2]
        assert list(proof.not_log_concave) == convex
        seen |= {name for name in ("modes", "ties", "not_log_concave") if getattr(proof, name)}
    assert len(seen) == 3


def test_a_short_sum_still_holds_the_whole(rng):
    for _ in range(40):
        table, exact = coarse_problem(rng)
        model = Model.of(parse_problem(table | {"family": "bernoulli"}))
        with ctx.workprec(400):
            truth = ball(Fraction(rational_ratio(*exact, 70)))
        for bits in 3, 12, 100:
            found = ball_ratios(model, bits)(70)
            assert found.contains(truth)
            assert found.rad() <= 4 * truth.upper() * arb(2) ** -bits


@pytest.mark.parametrize("theta1", [0, 0.125, 3.5, 20])
@pytest.mark.parametrize("atoms", [[0.25, 0, 1.5], [0, 0.5, 4], [6, 2, 7]])
def test_poisson_sums_with_atoms(atoms, theta1):
    prior = {"kind": "discrete", "atoms": atoms, "weights": [1, 2, 1]}
    table = {"family": "poisson", "prior": prior, "theta0": atoms[0], "theta1": theta1}
    for bits, n in itertools.product((4, 80), (0, 1, 30)):
        found = ball_ratios(Model.of(parse_problem(table)), bits)(n)
        with ctx.workprec(600):
            truth = 4 * ball_psi("poisson", atoms, [1, 2, 1], theta1, n) if n else arb(1)
        assert found.overlaps(truth)
        assert found.rel_accuracy_bits() >= bits - 3


def test_poisson_sums_with_a_gamma_prior():
    table = {"family": "poisson", "prior": "gamma:7/2,1/4", "theta0": 0.75, "theta1": 2}
    with mp.workdps(50), ctx.workprec(200):
        for n in 1, 40, 3000:
            scale = mp.exp(-2.75 * n) * (1 + 4 * n) ** mp.mpf(3.5)
            truth = scale * mp.hyp0f1(3.5, 1.5 * n * (n + 0.25))
            assert ball_ratios(Model.of(parse_problem(table)), 60)(n).contains(arb(str(truth)))


@pytest.mark.parametrize("case", reference("modes"), ids=lambda case: case["name"])
def test_reference_modes(case):
    table = {key: value for key, value in case.items() if key != "maxima"}
    assert list(certify_table(table, log_concavity=False).modes) == case["maxima"]


def test_the_papers_beta_prior():
    proof = jp.certify(COIN, priors.Beta(7, 1), 3 / 4, 9 / 10, 100)
    assert (proof.proved, proof.not_log_concave, proof.all_n) == (True, (2, 3, 4), False)
    assert "discrete prior" in proof.reason


def test_a_tie_is_told_from_a_step_of_1e_minus_200():
    def first_step(shift):
        prior = {"kind": "discrete", "atoms": ["1/5", "1/2", "4/5"], "weights": [1, 1, 1 + shift]}
        table = {"family": "bernoulli", "prior": prior, "theta0": "1/2", "theta1": "4/5"}
        return certify_table(table | {"n_max": 5}, log_concavity=False)

    tiny = Fraction(1, 10**200)
    assert (first_step(0).ties, first_step(0).modes) == ((0,), ())
    assert (first_step(tiny).ties, first_step(tiny).modes) == ((), ())
    assert (first_step(-tiny).ties, first_step(-tiny).modes) == ((), (1,))


@pytest.mark.parametrize(
    ("family", "prior", "theta0"),
    [
        (families.Poisson(), priors.Discrete([2, 3], [1, 0]), 2),
        (families.Poisson(), priors.Discrete([2, 3], [1, 0]), 3),
        (families.Poisson(), priors.Gamma(2, 1), 0),
        (COIN, priors.Beta(1, 2), 1),
    ],
)
def test_a_constant_curve_is_all_ties(family, prior, theta0):
    proof = jp.certify(family, prior, theta0, 0.5, 20)
    assert (proof.ties, proof.modes, proof.not_log_concave) == (tuple(range(20)), (), ())


def test_certainty_at_an_edge_decays_geometrically():
    proof = jp.certify(families.Poisson(), priors.Discrete([0], [1]), 0, 0.5, 20)
    assert (proof.proved, proof.ties, proof.not_log_concave) == (True, (), ())


def test_a_long_fraction_for_theta_stays_exact():
    atoms, weights = (
        [Fraction(1, 7), Fraction(5, 11), Fraction(12, 13)],
        [1000003, 2000003, 3000019],
    )
    mean = np.dot(atoms, weights) / sum(weights)
    proof = jp.certify(COIN, priors.Discrete(atoms, weights), atoms[0], mean, 5)
    assert (proof.exact["theta1"], proof.ties, proof.modes) == (mean, (0,), ())


def test_floats_stand_for_what_was_typed():
    prior = priors.Discrete([0.1 + 0.2, 1 / 3, 0.123456789], [1 / 3001, 1e-60, 5])
    exact = jp.certify(COIN, prior, 1 / 3, np.nextafter(0.123456789, 1), 3).exact
    assert exact["prior"]["atoms"][1:] == [Fraction(1, 3), Fraction("0.123456789")]
    assert float(exact["prior"]["atoms"][0]) == 0.1 + 0.2
    assert exact["prior"]["weights"] == [Fraction(1, 3001), Fraction(1, 10**60), 5]
    assert exact["theta1"] == Fraction("0.123456789")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((priors.Beta([1, 2], 1), 0.5, 0.5, 9), "batch of shape"),
        ((priors.Beta(1, 1), 1.5, 0.5, 9), "theta0 must be within"),
        ((priors.Beta(1, 1), 0.5, float("nan"), 9), "theta1 must be within"),
        ((priors.Beta(1, 1), 0.5, 0.5, 2.5), "n_max must be a whole"),
        ((priors.Discrete([0.1, 0.2], [1, 1]), 0.5, 0.5, 9), "one of the prior's atoms"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        jp.certify(COIN, *arguments)
