"""The root finder and the maximiser, against roots and peaks that are known exactly."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpost.numerics import Bracket, Peak, bisect, find_root, maximise

ROOTS = np.array([-1e300, -3.0, 1e-300, 0.1, 7e12])


def test_bisection_ends_at_neighbouring_floats():
    below, above = bisect(lambda x: x >= ROOTS, np.full(5, -np.inf), np.inf)
    np.testing.assert_array_equal(above, ROOTS)
    np.testing.assert_array_equal(below, np.nextafter(ROOTS, -np.inf))


def test_a_rough_root_is_within_its_steps():
    roots = np.array([[-0.7, 0.1], [1.0, 2.999]])
    below, above = bisect(lambda x: x >= roots, np.full((2, 2), -1.0), 3.0, steps=10)
    assert ((below < roots) & (roots <= above) & (above - below == 4 / 1024)).all()


def test_a_root_has_the_slopes_of_its_closed_form():
    def cube_root(y):
        return find_root(lambda x: x**3 - y, 0.0, 10.0)

    assert jax.jit(jax.hessian(cube_root))(8.0) == pytest.approx(-2 / 9 / 32, rel=1e-14)


def closed(start, f, lattice=False):
    def narrow(state):
        row = jnp.round(state[0].trials()) if lattice else state[0].trials()
        return state[0].narrowed(row, f(row)), state[1] + 1

    return jax.lax.while_loop(lambda s: s[0].is_open(lattice) & (s[1] < 40), narrow, (start, 0))


def test_rows_reach_a_root_in_a_few_rounds():
    ends = np.array([0.0, 5.0])
    bracket, rounds = closed(Bracket(ends, np.exp(-ends), 0.5), lambda x: jnp.exp(-x))
    assert rounds <= 8  # Bisection would take 55.
    np.testing.assert_allclose(bracket.places, math.log(2), rtol=1e-15)
    ends = np.array([0.0, 1e12])
    bracket, _ = closed(Bracket(ends, ends**2, 1e12 + 1), jnp.square, lattice=True)
    assert bracket.places.tolist() == [1e6, 1e6 + 1]


def test_single_trials_reach_each_root_of_an_array():
    targets, ends = np.array([0.01, 2.0, 15.0]), np.outer([-5.0, 3.0], np.ones(3))
    bracket = Bracket(ends, np.exp(ends), targets)
    best = np.full(3, np.inf)
    for _ in range(20):
        x = bracket.trial()
        bracket, best = bracket.moved(x, np.exp(x)), np.minimum(best, abs(x - np.log(targets)))
    assert (best < 1e-14).all()


def test_rows_reach_a_peak_on_the_integers():
    def f(k):  # A Poisson probability, whose mode is the whole part of its mean.
        return k * math.log(1234.5) - jax.lax.lgamma(k + 1)

    assert closed(Peak(0.0, 10.0, 1e6, f(10.0), -np.inf), f, lattice=True)[0].best == 1234


def test_the_highest_of_many_peaks_and_a_tie():
    @jax.jit
    def top(bend, preferred):
        def f(x):
            return jnp.cos(x) - bend * (x - 8 * math.pi) ** 2

        return maximise(f, jnp.linspace(-1, 60, 77), preferred)

    # The grid comes nearer to the tops of lower peaks.
    assert top(1e-6, (5.0, 7.0)) == pytest.approx(8 * math.pi, rel=1e-15)
    assert top(0.0, (18.0, 20.0)) == pytest.approx(6 * math.pi, rel=1e-15)
