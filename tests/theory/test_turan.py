from fractions import Fraction
from math import comb

import jax
import mpmath as mp
import numpy as np
import pytest
from flint import arb, ctx
from oracles import assert_accurate

import jaxpost as jp
from jaxpost import families, priors, theory

X = [1e-30, 0.3, -0.77, 1 - 1e-12, 1 + 1e-12, 1.001, -3.0, 1e200]


def legendre(x, n):
    x = Fraction(x)
    return sum(comb(n, k) ** 2 * (x - 1) ** (n - k) * (x + 1) ** k for k in range(n + 1)) / 2**n


def test_against_exact_arithmetic():
    n = [31, 1, 2, 7]
    exact = [[[legendre(x, size + i) for i in (-1, 0, 1)] for size in n] for x in X]
    excess = [[float(a * c / b**2 - 1) for a, b, c in row] for row in exact]
    np.testing.assert_allclose(theory.turan_excess(X, n), excess, rtol=1e-13)
    logs = [[mp.log(mp.mpf(abs(b.numerator)) / b.denominator) for _, b, _ in row] for row in exact]
    assert_accurate(theory.log_legendre(X, n), logs, 1e-14)


def ball_legendre(x, n):
    """P at n − 1, n and n + 1, by the recurrence with digits to spare."""
    if abs(x) < 1:
        return [arb(x).legendre_p(n + i) for i in (-1, 0, 1)]
    x, values = arb(x), (arb(0), arb(1), arb(x))
    for k in range(1, n + 1):
        values = *values[1:], (((2 * k + 1) * x * values[2] - k * values[1]) / (k + 1)).mid()
    return values


def test_stable_to_a_million():
    n, points = 10**6, [0.3, -0.77, 1 + 1e-12, 3.0]
    with ctx.workprec(200):
        exact = [ball_legendre(x, n) for x in points]
        excess = [float(a * c / b**2 - 1) for a, b, c in exact]
        logs = [float(abs(b).log()) for _, b, _ in exact]
    np.testing.assert_allclose(theory.turan_excess(points, n), excess, rtol=1e-9)
    assert_accurate(theory.log_legendre(points, n), logs, 1e-10)


def test_turans_inequality_its_reverse_and_theorem_13(rng):
    n = np.unique(np.geomspace(2, 10**6, 40).round())
    assert (theory.turan_excess(rng.uniform(-1, 1, 8), n) < 0).all()
    outside = theory.turan_excess(1 + np.exp(rng.normal(-2, 5, 8)), n)
    assert ((outside > 0) & (outside < 1 / (n * (n + 2)))).all()
    np.testing.assert_array_equal(theory.turan_ratio([-1, 1], n), 1)


def test_the_equality_case_and_that_n_plus_2_fails():
    ratios, bounds = theory.turan_ratio(3**0.5, [2, 3]), theory.turan_bound([2, 3])
    np.testing.assert_allclose([ratios, bounds], [[9 / 8, 19 / 18], [9 / 8, 16 / 15]], rtol=1e-15)
    n = np.arange(1, 4)
    assert np.diff(np.log(n + 2) + theory.log_legendre(3**0.5, n), 2) > 0.05


def test_corollary_15_and_theorem_12():
    y, z, n = np.array([0.09, 2, 0, 1e-200]), np.array([0.49, 2, 3, 1e200]), np.arange(30)

    def exact(y, z, n):
        terms = (comb(n, k) ** 2 * mp.mpf(y) ** k * mp.mpf(z) ** (n - k) for k in range(n + 1))
        return mp.log((n + 1) * mp.fsum(terms))

    logs = theory.log_binomial_squares(y, z, n)
    assert_accurate(
        logs, [[exact(*pair, size) for size in range(30)] for pair in zip(y, z, strict=True)], 1e-14
    )
    assert (np.diff(logs[:, 1:], 2) < 0).all()
    psi = jp.log_psi(families.Bernoulli(), priors.Beta(1, 1), 0.3, 0.3, 10**6)
    assert_accurate(theory.log_binomial_squares(0.09, 0.49, 10**6), psi, 1e-10)


def test_the_bessel_ratio_and_its_bounds():
    theta, n = [1e-8, 0.5, 30.0, 1e4], [1, 2, 200, 10**6]
    ratios, (low, high) = theory.bessel_ratio(theta, n), theory.bessel_ratio_bounds(theta, n)
    with ctx.workprec(2000):
        exact = [
            [arb(t).bessel_k(m - 0.5) / arb(t).bessel_k(m + 0.5) for m in n[:3]] for t in theta
        ]
    np.testing.assert_allclose(ratios[:, :3], np.array(exact, float), rtol=1e-14)
    # Far beyond θ, the continued fraction settles in a few terms.
    t, m = np.array(theta), 2e6
    np.testing.assert_allclose(ratios[:, 3], t / (m - 1 + t * t / (m - 3 + t * t / (m - 5))), 1e-13)
    assert ((low <= ratios * (1 + 1e-15)) & (ratios <= high)).all()
    assert (low < ratios)[1:, :3].all()


def test_equation_36():
    theta, n = 1.7, np.array([2.0, 5, 40])
    rho = theory.bessel_ratio(theta, n)
    upper = (2 * n * n + 3 * n + 1) / theta + 2 * n + 1 + theta + (n + 1 + theta) * rho
    ratio = n * upper * (theta - (n - theta) * rho) / ((n + 1) * (n + theta + theta * rho) ** 2)
    bends = jp.curvature(families.Exponential(), priors.Gamma(1, 1), theta, theta, n)
    np.testing.assert_allclose(bends, np.log(ratio), rtol=1e-9)


def test_transformations():
    second = jax.jit(jax.vmap(jax.grad(jax.grad(theory.log_legendre))))
    x = np.array([2.0, 1.0, -0.2, 2.0])
    expected = 6 / (3 * x * x - 1) - (6 * x / (3 * x * x - 1)) ** 2
    np.testing.assert_allclose(second(x, np.array([2, 2, 2, -1])), [*expected[:3], np.nan], 1e-13)
    slopes = jax.grad(theory.log_binomial_squares, (0, 1))(1.0, 1.0, 5)
    np.testing.assert_allclose(slopes, 2.5)
    with pytest.raises(ValueError, match="n must be a whole number from 1"):
        theory.turan_ratio(2.0, 0)


def test_a_batch_with_its_own_n_on_an_accelerator(accelerator):
    x, n = np.array([0.3, 2.0, -3.0]), np.array([[2, 5], [7, 1], [3, 3]])
    exact = [[float(abs(legendre(a, int(m)))) for m in row] for a, row in zip(x, n, strict=True)]
    assert_accurate(jax.vmap(theory.log_legendre)(x, n), np.log(exact), 1e-14)
    assert_accurate(theory.log_legendre(x, n[0])[0], np.log(exact[0]), 1e-14)
