"""Constraints hold at every point and after rounding. Nothing here compiles an ascent."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.files import build_problem, intended, simplest_between
from jaxpost.searching._ascent import Ascent
from jaxpost.searching._constraints import constrain
from jaxpost.searching._objectives import LOG_CONCAVITY, MODES, REBOUND
from jaxpost.searching._population import Effort
from jaxpost.searching._rounding import Rounding
from jaxpost.searching._space import SearchSpace
from jaxpost.searching._start import Start, points_near

COIN = families.Bernoulli()
DEFAULTS = {"family": COIN, "atoms": None, "betas": None, "weights": None, "thetas": (None, None)}
DEFAULTS |= {"free_theta1": False, "min_weight": 1 / 3001, "atom_range": None}


def space_of(**given):
    return SearchSpace(constrain(**DEFAULTS | given))


@pytest.mark.parametrize(
    "given",
    [
        {"atoms": 8},
        {"atoms": 4, "min_weight": "1/4"},
        {"atoms": 3, "min_weight": 0, "atom_range": (0.3, 0.4)},
        {"atoms": [None, 1, None, 0.2], "weights": [None, None, 0.9, None], "thetas": (0.2, 1 / 3)},
        {"atoms": [0.2, 0.5, 0.85], "weights": [2000, 1, 1000]},
        {"atoms": 2, "free_theta1": True, "family": families.Poisson()},
        {"atoms": 3, "thetas": (None, -7), "family": families.Normal(2)},
        {"betas": 1, "thetas": (0.75, None)},
        {"betas": [None, 0.5, None], "min_weight": 0.1},
    ],
    ids=str,
)
def test_rounding_meets_the_constraints_exactly(given, rng):
    space = space_of(**given)
    allowed = space.constraints
    wild = space.sample(rng, 4)
    wild[:, :-1] *= 50
    for point in np.vstack([space.mutate(rng, space.sample(rng, 4)), space.clip(wild)]):
        rounding = Rounding(space, point)
        floats = space.values(point)
        for exact, near in zip(rounding.values(rounding.finest()), floats, strict=True):
            np.testing.assert_allclose(np.array(exact, float), near, rtol=1e-9, atol=1e-11)

        # When every problem scores alike, nothing but the constraints holds the rounding back.
        choice, _ = rounding.simplest(lambda values: np.ones(len(values.places)))
        places, weights, _, thetas = values = rounding.values(choice)
        assert sum(weights) == 1
        assert min(weights) >= allowed.min_weight
        assert min(weights) > 0
        for held, found in zip(
            (allowed.places, allowed.weights, (), allowed.thetas), values, strict=True
        ):
            assert all(x in (None, y) for x, y in zip(held, found, strict=False))
        free = [x for x, held in zip(places, allowed.places, strict=True) if held is None]
        assert all(allowed.low <= x <= allowed.high for x in free)
        if not allowed.is_beta:
            assert len(set(places)) == len(places)
            assert thetas[0] in places
            assert given.get("free_theta1") or thetas[1] in set(places) - {thetas[0]}
        assert build_problem(rounding.table(choice, 10)).theta0 == thetas[0]


def test_rounding_keeps_the_score_and_is_simplest():
    space = space_of(atoms=[None, 0.9], weights=[1, 1])
    rounding = Rounding(space, np.array([math.log(0.3141 / 0.6859), 0, 0, 0, 0]))
    choice, score = rounding.simplest(lambda values: abs(values.places[:, 0] - 0.3141) < 2e-3)
    assert (choice, score) == ((Fraction(5, 16),), 1)


def test_simplest_between_against_enumeration(rng):
    for _ in range(200):
        low, high = sorted(Fraction(int(rng.integers(-99, 99)), 37) for _ in range(2))
        found = simplest_between(low, high)
        least = next(q for q in itertools.count(1) if math.ceil(low * q) <= high * q)
        assert low <= found <= high
        assert found.denominator == least


def test_an_intended_number_rounds_back(rng):
    edges = [0.0, -2.5, 1e22, 2.3e-308, 1.7976931348623157e308]
    for x in [*edges, *(rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200)).tolist()]:
        assert float(intended(x)) == x


def test_a_start_is_kept_and_grown(rng):
    start = Start.of((COIN, priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000]), 0.5, 0.85))
    same = space_of(atoms=[None, None, 0.5])
    values = same.values(points_near(same, start, rng, 1)[0])
    np.testing.assert_allclose(values.places, [0.2, 0.85, 0.5])
    np.testing.assert_allclose(values.weights * 3001, [2000, 1000, 1], rtol=0.01)
    np.testing.assert_allclose(values.thetas, [0.5, 0.85])
    grown = space_of(atoms=5)
    places = grown.values(points_near(grown, start, rng, 9)).places
    np.testing.assert_allclose(places[:, :3], [[0.2, 0.5, 0.85]] * 9)
    assert len(np.unique(places[:, 3:])) == 18


def test_the_objectives_by_their_definitions():
    psi = np.array([0.1, 0.9, 0.5, 0.6, 0.3, 0.35, 0.7, 0.65])
    assert int(MODES.value(np.log(psi))) == 3
    assert float(MODES.smooth(np.log(psi), 1e-6)) == pytest.approx(3)
    assert float(REBOUND.value(np.log(psi))) == pytest.approx(0.7 - 0.3)
    assert float(LOG_CONCAVITY.value(np.log(psi))) == pytest.approx(math.log(0.6 * 0.35 / 0.09))
    rising = np.log([0.3, 0.4, 0.45, 0.46, 0.465, 0.466, 0.4661, 0.46611])
    assert float(REBOUND.value(rising)) == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"atoms": 1}, "number of atoms must be a whole number from 2 to 32"),
        ({"atoms": 2.5}, "number of atoms must be a whole"),
        ({"atoms": 3, "betas": 2}, "either atoms or betas"),
        ({"atoms": 4, "min_weight": 0.3}, "add up to more than 1"),
        ({"min_weight": -1}, "min_weight must be 0 or"),
        ({"min_weight": float("nan")}, "min_weight must be finite"),
        ({"weights": [0.5, None]}, "must list 3 values"),
        ({"weights": [0.5, 0.5, None]}, "leaves too little"),
        ({"weights": [1e-5, None, None]}, "below min_weight"),
        ({"atoms": [0.2, 0.2, None]}, "1/5 is listed twice"),
        ({"atoms": [0.2, 1.5, None]}, "within the family's range"),
        ({"atoms": [0.2, 0.3], "theta0": 0.4}, "theta0 must be an atom"),
        ({"theta1": 0.9, "atom_range": (0, 0.5)}, "theta1 must be within atom_range"),
        ({"atom_range": (0.6, 0.4)}, "atom_range must rise"),
        ({"atom_range": (0, 2)}, "within the family's range"),
        ({"atom_range": [0.5]}, "two numbers"),
        ({"betas": 2, "family": families.Poisson()}, "Bernoulli and binomial data only"),
        ({"betas": 2, "theta0": 0}, "mean of a Beta"),
        ({"family": families.Normal([1, 2])}, "one family"),
        ({"n_max": 10**5}, "n_max must be a whole number from 3 to 10,000"),
        ({"objective": "mode"}, "did you mean 'modes'"),
        ({"objective": lambda curve: curve}, "must return one number"),
        ({"optimizer": "adam"}, "must be an optax"),
        ({"seconds": 0}, "seconds must be positive"),
        ({"rounds": 0}, "rounds must be"),
        ({"seed": -1}, "seed must be"),
        ({"atoms": 3, "start": (COIN, priors.Beta(1, 1), 0.5, 0.5)}, "a prior of atoms, at most 3"),
        (
            {"family": families.Binomial(2), "start": (COIN, priors.Beta(1, 1), 0.5, 0.5)},
            "the family",
        ),
        ({"theta1": 0.9, "free_theta1": True, "atom_range": (0, 0.5)}, "within atom_range"),
    ],
)
def test_impossible_constraints_are_refused_before_any_work(given, message, compilations):
    with pytest.raises(ValueError, match=message):
        jp.search(**given)
    assert not compilations


def test_an_accelerator_takes_a_round_as_one_large_tile(monkeypatch):
    ascent = Ascent(space_of(), MODES, None, 201)
    assert Effort.of(ascent) == (60, 4, 32)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert Effort.of(ascent) == (60, 1, 2048)
