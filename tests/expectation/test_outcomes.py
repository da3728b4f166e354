"""Categorical and curved families, and the multivariate normal."""

import itertools
import re
from collections import Counter

import jax
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate
from scipy import stats

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.expectation.methods._multinomial_sum import tallies_at

DIE = families.Categorical(3)
ATOMS = [[0.2, 0.3, 0.5], [0.5, 0.5, 0], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4]]


def tallies(n, outcomes):
    for draws in itertools.combinations_with_replacement(range(outcomes), n):
        yield [Counter(draws)[i] for i in range(outcomes)]


def power(p, counts):
    return mp.fprod(mp.mpf(x) ** k for x, k in zip(p, counts, strict=True))


def defined_log_psi(posterior, p1, n):
    terms = (
        mp.factorial(n) / mp.fprod(map(mp.factorial, k)) * power(p1, k) * posterior(k)
        for k in tallies(n, len(p1))
    )
    return mp.log(mp.fsum(terms))


def dirichlet_posterior(alpha, theta0):
    def density(counts):
        shapes = [mp.mpf(a) + k for a, k in zip(alpha, counts, strict=True)]
        constant = mp.gamma(sum(shapes)) / mp.fprod(map(mp.gamma, shapes))
        return constant * power(theta0, [s - 1 for s in shapes])

    return density


def atom_posterior(atoms, weights, index):
    def mass(counts):
        joint = [w * power(p, counts) for p, w in zip(atoms, weights, strict=True)]
        return joint[index] and joint[index] / sum(joint)

    return mass


@pytest.mark.parametrize(("n", "outcomes"), [(0, 3), (40, 2), (30, 4), (3, 30)])
def test_every_tally_comes_once(n, outcomes):
    expected = sorted(tallies(n, outcomes))
    got = jax.jit(tallies_at, static_argnums=2)(np.arange(float(len(expected))), float(n), outcomes)
    assert sorted(np.transpose(got).tolist()) == expected


@pytest.mark.parametrize(("outcomes", "n"), [(3, [0, 1, 2, 25]), (6, [1, 6])])
def test_dirichlet_priors_of_every_strength(outcomes, n, rng):
    alpha = np.exp(rng.normal(0, 6, (12, outcomes)))
    thetas = rng.multinomial(2**20, rng.dirichlet(np.ones(outcomes), (2, 12))) / 2**20
    got = jp.log_psi(families.Categorical(outcomes), priors.Dirichlet(alpha), *thetas, n)
    with mp.workdps(40):
        expected = [
            [defined_log_psi(dirichlet_posterior(a, p0), p1, size) for size in n]
            for a, p0, p1 in zip(alpha, *thetas, strict=True)
        ]
    assert_accurate(got, expected)


def test_two_categories_are_a_coin_at_any_n(rng):
    alpha, n = np.exp(rng.normal(0, 5, (30, 2))), np.array([30, 70, 150, 1e3, 1e4, 1e9, 1e12])
    thetas = np.round(2**20 * rng.uniform(0, 1, (2, 30))) / 2**20
    thetas[1, :15] = thetas[0, :15]
    vectors = np.stack([thetas, 1 - thetas], axis=-1)
    got = jp.log_psi(families.Categorical(2), priors.Dirichlet(alpha), *vectors, n)
    expected = jp.log_psi(families.Bernoulli(), priors.Beta(*alpha.T), *thetas, n)
    assert_accurate(got, expected, np.where(n > 1e4, 1e-9, 1e-11))


def test_dirichlet_edges():
    theta0, theta1 = (
        [[0.25, 0.25, 0.5], [0, 0.5, 0.5], [0, 0, 1]],
        [[0, 0, 1], [0.5, 0.5, 0], [1, 0, 0]],
    )
    got = jp.log_psi(DIE, priors.Dirichlet([1, 1, 3]), theta0, theta1, [0, 4])
    expected = [
        [defined_log_psi(dirichlet_posterior([1, 1, 3], p0), p1, n) for n in (0, 4)]
        for p0, p1 in zip(theta0, theta1, strict=True)
    ]
    assert_accurate(got, expected)


def test_atoms_that_are_vectors():
    weights, theta1, n = [5, 1, 2, 0], [[0.25, 0.5, 0.25], [0, 0.5, 0.5]], [0, 1, 30]
    got = jp.log_psi(DIE, priors.Discrete(ATOMS, weights), np.array(ATOMS)[:, None], theta1, n)
    expected = [
        [
            [defined_log_psi(atom_posterior(ATOMS, weights, i), p, size) for size in n]
            for p in theta1
        ]
        for i in range(4)
    ]
    assert_accurate(got, expected)


def test_a_third_outcome_that_tells_nothing_thins_figure_2():
    coins = np.array([0.2, 0.5, 0.85])
    atoms = np.stack([coins * 0.999, (1 - coins) * 0.999, [0.001] * 3], axis=1)
    found = jp.modes(DIE, priors.Discrete(atoms, [2000, 1, 1000]), atoms[0], atoms[1], 30)
    coin = jp.psi(
        families.Bernoulli(), priors.Discrete(coins, [2000, 1, 1000]), 0.2, 0.5, range(31)
    )
    rises = np.diff(stats.binom.pmf(range(31), np.arange(31)[:, None], 0.999) @ coin) > 0
    np.testing.assert_array_equal(found.is_maximum[1:-1], rises[:-1] & ~rises[1:])
    assert found.count > 5


def test_gradients():
    p0, p1, step = [0.25, 0.25, 0.5], np.array([0.5, 0.125, 0.375]), np.array([1, -3, 2])
    atoms = [p0, [0.5, 0.25, 0.25]]
    for prior, posterior in [
        (
            lambda t: priors.Dirichlet([2, 1 + t, 3]),
            lambda t: dirichlet_posterior([2, 1 + t, 3], p0),
        ),
        (
            lambda t: priors.Discrete(atoms, [1 + t, 2]),
            lambda t: atom_posterior(atoms, [1 + t, 2], 0),
        ),
    ]:
        got = jax.grad(lambda t, f=prior: jp.log_psi(DIE, f(t), p0, p1 + t * step, 9))(0.0)
        exact = mp.diff(lambda t, f=posterior: defined_log_psi(f(t), p1 + t * step, 9), 0)
        assert got == pytest.approx(float(exact), rel=1e-11)


def linkage(t):
    return [(2 + t) / 4, (1 - t) / 2, t / 4]


def test_a_curved_family():
    family, n = families.Curved(linkage, 0, 1), [0, 1, 8]
    prior = priors.Mixture([priors.Discrete([0.5], [1]), priors.Beta(0.5, 1)], [1, 3])

    def marginal(counts):
        slab = mp.quad(lambda s: power(linkage(s * s), counts), [0, 1])
        return power(linkage(0.5), counts) / 4 + slab * 3 / 4

    expected = [
        [
            defined_log_psi(
                lambda k, t=t, w=w: w * power(linkage(t), k) / marginal(k), linkage(0.75), size
            )
            for size in n
        ]
        for t, w in [(0.5, 0.25), (0.25, 0.75), (1, 0.375)]
    ]
    assert_accurate(jp.log_psi(family, prior, [0.5, 0.25, 1], 0.75, n), expected)


def test_the_multivariate_normal(rng):
    roots = rng.normal(size=(2, 3, 3))
    data, belief = roots @ roots.swapaxes(1, 2)
    (mean, theta0, theta1), n = rng.normal(size=(3, 3)), [0, 0.5, 40]
    model = families.MultivariateNormal(data), priors.MultivariateNormal(mean, belief)

    def exact(n):
        gain = n * belief @ np.linalg.inv(n * belief + data)
        spread = belief - gain @ belief + (gain @ data @ gain.T / n if n else 0)
        return stats.multivariate_normal(mean + gain @ (theta1 - mean), spread).logpdf(theta0)

    assert_accurate(jp.log_psi(*model, theta0, theta1, n), [*map(exact, n)], 1e-10)


FLAT, THIRD = priors.Dirichlet([1, 1, 1]), [0.25, 0.25, 0.5]
BAD = {
    "the sum of theta1 must be 1, but it is 0.9": lambda: jp.psi(
        DIE, FLAT, THIRD, [0.4, 0.5, 0], 1
    ),
    "theta0 must have 3 coordinates": lambda: jp.psi(DIE, FLAT, [0.5, 0.5], THIRD, 1),
    "theta1 must have 3 coordinates": lambda: jp.psi(DIE, FLAT, THIRD, 0.5, 1),
    "alpha must have 3": lambda: jp.psi(DIE, priors.Dirichlet([1, 1]), THIRD, THIRD, 1),
    "but a number for a Beta prior": lambda: jp.psi(DIE, priors.Beta(1, 1), THIRD, THIRD, 1),
    "one of the prior's atoms": lambda: jp.psi(
        DIE, priors.Discrete(ATOMS, [1] * 4), [0.2, 0.5, 0.3], THIRD, 1
    ),
    "from 0 to 20,000": lambda: jp.psi(
        DIE, priors.Discrete(ATOMS, [1] * 4), ATOMS[0], THIRD, 10**5
    ),
    "must be a prior on a number": lambda: priors.Mixture([FLAT], [1]),
    "the sum of the probabilities must be 1": lambda: families.Curved(
        lambda t: [t / 2, t / 2], 0, 1
    ),
    "must be at least 0": lambda: families.Curved(linkage, 0, 2),
    "positive definite": lambda: families.MultivariateNormal([[1, 2], [2, 1]]),
    "equal its transpose": lambda: priors.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]),
    "no exact psi": lambda: jp.psi(families.Cauchy(), priors.Flat(), 0, 0, 1),
}


@pytest.mark.parametrize("message", BAD)
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        BAD[message]()
