"""Turning points, and the error bounds that they rest on."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from flint import ctx
from oracles import arguments, ball_psi, continuous_psi, reference

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.expectation._increment import step_bounds
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._step_signs import error_bound
from jaxpost.expectation._turning_points import turning_points

BERNOULLI = families.Bernoulli()
FAMILIES = {
    "bernoulli": BERNOULLI,
    "binomial": families.Binomial(20),
    "poisson": families.Poisson(),
    "geometric": families.Geometric(),
    "normal": families.Normal(1),
    "exponential": families.Exponential(),
}


def places(mask):
    return np.flatnonzero(np.asarray(mask)).tolist()


def exact_step(kind, atoms, weights, theta1, n):
    if kind in ("normal", "exponential"):
        with mp.workdps(45):
            before, after = (
                continuous_psi(kind, atoms, weights, theta1, size) for size in (n, n + 1)
            )
            return float(after - before)
    kind, unit = ("bernoulli", 20) if kind == "binomial" else (kind, 1)
    before, after = (ball_psi(kind, atoms, weights, theta1, unit * size) for size in (n, n + 1))
    with ctx.workprec(600):
        step = after - before
    assert step.rel_accuracy_bits() > 50
    return float(step)


@pytest.mark.parametrize("case", reference("modes"), ids=lambda case: case["name"])
def test_reference_modes(case):
    found = jp.modes(*arguments(case), case["n_max"])
    assert places(found.is_maximum) == case["maxima"]
    assert (found.count, found.undecided, found.valid) == (len(case["maxima"]), 0, True)


def test_figure_3():
    found = jp.modes(families.Normal(100), priors.Normal(0, 1), -1 / 3, 1 / 3, 50_000)
    assert (places(found.is_minimum), places(found.is_maximum), found.undecided) == (
        [1771],
        [28229],
        0,
    )


def test_level_and_undecided_steps_join_a_rise_to_a_fall():
    signs = np.array([[-1, 1, 0, np.nan, -1, np.nan, -1, 1, np.nan, 1, 0]])
    for turns in turning_points(signs), jax.jit(turning_points)(signs):
        assert [places(mask) for mask in turns] == [[2], [1, 7]]


def test_a_mode_needs_the_step_after_it():
    prior = priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])
    assert [jp.modes(BERNOULLI, prior, 0.2, 0.5, n_max).count for n_max in (0, 1, 2, 3)] == [
        0,
        0,
        0,
        1,
    ]


def test_equal_thetas_never_give_a_mode(rng):
    atoms = rng.uniform(0, 1, (200, 3))
    atoms[::2, 1] = atoms[::2, 0] + 1e-13
    prior = priors.Discrete(atoms, 10 ** rng.uniform(-100, 0, (200, 3)))
    found = jp.modes(BERNOULLI, prior, atoms[:, 0], atoms[:, 0], 700)
    assert not np.any([found.count, found.undecided])
    assert not found.is_minimum.any()


@pytest.mark.parametrize(
    ("prior", "theta0", "theta1"),
    [
        pytest.param(priors.Discrete([0.3, 0.3, 0.9], [1, 1, 0]), 0.3, 0.5, id="always 1"),
        pytest.param(priors.Discrete([0, 0.5, 1], [1, 1, 1]), 0, 1, id="0 from n = 1"),
        pytest.param(priors.Discrete([0.4, 0.2, 1], [1, 0, 1]), 0.4, 0, id="1 from n = 1"),
        pytest.param(
            priors.Mixture([priors.Discrete([0.5], [1]), priors.Beta(1, 1)], [1, 0]),
            0.5,
            0.55,
            id="no slab",
        ),
        pytest.param(priors.Beta(1, 1), 0.05, 0.5, id="theta1 is the prior mean"),
        pytest.param(priors.Beta(1e15, 1e15), 0.5, 0.501, id="steps of 1e-18"),
    ],
)
@pytest.mark.parametrize("n_max", [20, 300])
def test_level_and_tiny_steps_are_settled(prior, theta0, theta1, n_max):
    found = jp.modes(BERNOULLI, prior, theta0, theta1, n_max)
    assert (found.count, found.undecided) == (0, 0)


def test_a_tie_that_floats_cannot_prove_is_undecided():
    found = jp.modes(BERNOULLI, priors.Discrete([0.25, 0.75, 0.1], [1, 1, 0]), 0.25, 0.5, 300)
    assert (found.count, found.undecided) == (0, 300)


def test_random_curves_against_ball_arithmetic(rng):
    count, n_max = 25, 60
    atoms, weights = rng.uniform(0.02, 0.98, (count, 3)), 10 ** rng.uniform(-4, 0, (count, 3))
    atoms[::3, 1] = atoms[::3, 0] + 10 ** rng.uniform(-13, -5, 9)
    weights[1::3, 1:] *= 1e-30
    prior, theta1 = priors.Discrete(atoms, weights), atoms[:, 1]
    found = jp.modes(BERNOULLI, prior, atoms[:, 0], theta1, n_max)
    log_psi = np.asarray(jp.log_psi(BERNOULLI, prior, atoms[:, 0], theta1, range(n_max + 1)))
    assert not found.undecided.any()
    for i in range(count):
        psi = [ball_psi("bernoulli", atoms[i], weights[i], theta1[i], n) for n in range(n_max + 1)]
        assert all(a < b or a > b for a, b in itertools.pairwise(psi))
        assert places(found.is_maximum[i]) == [
            n for n in range(1, n_max) if psi[n - 1] < psi[n] > psi[n + 1]
        ]
        errors = np.abs(log_psi[i] - [float(x.log()) for x in psi])
        np.testing.assert_array_less(errors, error_bound(prior.accuracy, log_psi[i]))


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_bounds_on_a_step_hold_and_settle_it(rng, kind):
    bounds = jax.jit(step_bounds)
    cases = [
        ([0.4, 0.4 + 1e-9, 0.7], [1, 2, 1e-25], 0.4 + 1e-9, 5),
        ([0.3, 0.4, 0.9], [1, 1e-20, 1e-22], 0.4, 3),
    ]
    draws = 0 if kind in ("normal", "exponential") else 12
    for i in range(draws):
        atoms = rng.uniform(0.3, 0.9, 3)
        cases.append((atoms, 10 ** rng.uniform(-12, 0, 3), rng.uniform(0.3, 0.9), 3 * i))
    for i, (atoms, weights, theta1, n) in enumerate(cases):
        problem = Problem.of(FAMILIES[kind], priors.Discrete(atoms, weights), atoms[0], theta1)
        low, high, log = bounds(problem, float(n))
        assert (
            low * np.exp(log) <= exact_step(kind, atoms, weights, theta1, n) <= high * np.exp(log)
        )
        assert low * high > 0 or i >= 2


def test_a_plateau_with_poisson_data():
    atoms, weights = [3, 4, 9], [1, 1e-40, 1]
    found = jp.modes(families.Poisson(), priors.Discrete(atoms, weights), 3, 4, 300)
    (n,) = places(found.is_maximum)
    assert found.undecided == 0
    assert (
        exact_step("poisson", atoms, weights, 4, n - 1)
        > 0
        > exact_step("poisson", atoms, weights, 4, n)
    )


def test_modes_under_jit_and_vmap_mark_bad_elements():
    def find(weight, theta0):
        return jp.modes(
            BERNOULLI, priors.Discrete([0.3, 0.4, 0.9], [1, weight, 1]), theta0, 0.4, 600
        )

    found = jax.jit(jax.vmap(find))(np.array([1e-40, -1, 1]), np.array([0.3, 0.3, 0.35]))
    assert found.count.tolist() == [1, -1, -1]
    assert found.undecided.tolist() == [0, -1, -1]
    assert found.valid.tolist() == [True, False, False]
    assert places(found.is_maximum) == [553]
