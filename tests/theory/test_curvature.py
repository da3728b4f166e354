import jax
import mpmath as mp
import numpy as np
import pytest
from flint import ctx
from oracles import ball_psi, bernoulli_psi

import jaxpost as jp
from jaxpost import families, priors, theory

COIN, UNIFORM = families.Bernoulli(), priors.Beta(1, 1)


def beta_mixture_curvature(parts, theta0, theta1, n):
    """For coin tosses and (weight, a, b) triples, from the terms within 14 deviations of θ2."""
    p, q = mp.mpf(theta0) * theta1, (1 - mp.mpf(theta0)) * (1 - mp.mpf(theta1))
    centre = n * float(mp.sqrt(p) / (mp.sqrt(p) + mp.sqrt(q)))

    def log_psi(n):
        first = max(int(centre - 5 * n**0.5 - 20), 0)
        term = mp.binomial(n, first) * p**first * q ** (n - first)
        marginals = [w * mp.beta(a + first, b + n - first) / mp.beta(a, b) for w, a, b in parts]
        total = term / sum(marginals)
        for k in range(first, min(int(centre + 5 * n**0.5 + 20), n)):
            term *= p * (n - k) / (q * (k + 1))
            marginals = [
                m * (mp.mpf(a) + k) / (mp.mpf(b) + n - k - 1)
                for m, (_, a, b) in zip(marginals, parts, strict=True)
            ]
            total += term / sum(marginals)
        return mp.log(total)

    return float(log_psi(n + 1) - 2 * log_psi(n) + log_psi(n - 1))


@pytest.mark.parametrize("parts", [[(1, 7, 1)], [(1, 2, 8), (3, 30, 5)]])
def test_a_continuous_prior_keeps_its_digits(parts):
    betas = [priors.Beta(a, b) for _, a, b in parts]
    prior = priors.Mixture(betas, [w for w, _, _ in parts]) if parts[1:] else betas[0]
    n = [1, 2, 3, 10, 130, 1000, 10**5]
    with mp.workdps(40):
        expected = np.array([beta_mixture_curvature(parts, 0.3, 0.9, size) for size in n])
    value, error = jp.bounded_curvature(COIN, prior, 0.3, 0.9, n)
    np.testing.assert_array_less(abs(value - expected), error)
    np.testing.assert_array_less(error, 1e-3 * abs(expected))
    np.testing.assert_allclose(value, expected, rtol=1e-7)


@pytest.mark.parametrize(
    "problem",
    [
        (COIN, UNIFORM, 0.01, 0.99),
        (families.Poisson(), priors.Gamma(2, 1), 1, 30),
        (families.Exponential(), priors.Gamma(2, 1), 1, 3),
        (families.Normal(2), priors.Normal(0, 1), -3, 5),
        (COIN, priors.Truncated(UNIFORM, 0, 0.4), 0.3, 0.35),
    ],
)
def test_the_curvature_tends_to_that_of_theorem_9(problem):
    n = np.array([1e5, 1e9])
    value, error = jp.bounded_curvature(*problem, n)
    np.testing.assert_allclose(value, -0.5 / n**2, rtol=1e-3)
    np.testing.assert_array_less(error, 1e-3 * abs(value))


def test_the_bound_holds_for_a_density_with_two_bumps():
    bump, n = jax.scipy.stats.beta.logpdf, [434, 546]
    prior = priors.Density(
        lambda x: jax.numpy.logaddexp(bump(x, 300, 700), bump(x, 700, 300)), 0, 1
    )
    value, error = jp.bounded_curvature(COIN, prior, 0.3, 0.7, n)
    with mp.workdps(40):
        exact = [beta_mixture_curvature([(1, 300, 700), (1, 700, 300)], 0.3, 0.7, m) for m in n]
    np.testing.assert_array_less(abs(value - np.array(exact)), error)


def test_the_bound_holds_for_atoms():
    atoms, weights, n = [0.2, 0.5, 0.85], [2000, 1, 1000], [1, 2, 15, 200, 201]
    value, error = jp.bounded_curvature(COIN, priors.Discrete(atoms, weights), 0.2, 0.5, n)
    for size, got, bound in zip(n, value, error, strict=True):
        with ctx.workprec(600):
            a, b, c = (ball_psi("bernoulli", atoms, weights, 0.5, size + i) for i in (-1, 0, 1))
            assert abs(got - float((a * c / b**2).log())) < bound < 1e-8


def test_a_sign_is_never_wrong(rng):
    cases = [([0.3, 0.6, 0.6], [2, 1, 1], 0.9), ([0.3, 0.6, 0.9], [1, 1, 1], 0.3)]
    cases += [(rng.random(3), np.exp(rng.normal(0, 5, 3)), rng.random()) for _ in range(8)]
    n, zeros = [2, 40, 255, 600, 1000], 0
    for atoms, weights, theta1 in cases:
        problem = COIN, priors.Discrete(atoms, weights), atoms[0], theta1
        with ctx.workprec(600):
            psi = [
                [ball_psi("bernoulli", atoms, weights, theta1, m + i) for i in (-1, 0, 1)]
                for m in n
            ]
            exact = np.array([float((a * c / b**2).log()) for a, b, c in psi])
        value, error = map(np.asarray, jp.bounded_curvature(*problem, n))
        np.testing.assert_array_equal(jp.curvature(*problem, n), value)
        np.testing.assert_array_less(abs(value - exact), error)
        assert ((value == 0) | (value * exact > 0)).all()
        found = jp.log_concavity(*problem, n_max=1001)
        np.testing.assert_array_equal(np.asarray(found.is_undecided)[n], value == 0)
        np.testing.assert_array_equal(np.asarray(found.is_violated)[n], value > 0)
        zeros += (value == 0).sum()
    assert 4 <= zeros < 30


def test_the_bound_covers_the_ripple_of_a_heavy_spike():
    weights, n = np.geomspace(1e2, 1e14, 25), 200
    parts = [priors.Discrete([0.3], [1]), UNIFORM]
    prior = priors.Mixture(parts, np.column_stack([weights, np.ones(25)]))
    value, error = jp.bounded_curvature(COIN, prior, 0.55, 0.55, n)

    def psi(weight, n):
        def log_marginal(k):
            spike = mp.mpf(0.3) ** k * (1 - mp.mpf(0.3)) ** (n - k)
            return mp.log(weight * spike + 1 / ((n + 1) * mp.binomial(n, k)))

        return bernoulli_psi(log_marginal, 1, 0.55, 0.55, n)

    with mp.workdps(30):
        exact = [mp.log(psi(w, n - 1) * psi(w, n + 1) / psi(w, n) ** 2) for w in weights]
    np.testing.assert_array_less(abs(value - np.array(exact, float)), error)


def test_an_unsettled_curvature_is_0_under_jit_and_keeps_its_slope():
    def bend(sigma):
        return jp.curvature(families.Normal(sigma), priors.Normal(0, 1), 0, 0, 2)

    def exact(sigma):
        a, b, c = (mp.log((n + sigma**2) ** 2 / (2 * n + sigma**2)) / 2 for n in (1, 2, 3))
        return a - 2 * b + c

    root = mp.findroot(exact, 1.7)
    value, slope = jax.jit(jax.value_and_grad(bend))(float(root) + 1e-12)
    assert value == 0
    assert slope == pytest.approx(float(mp.diff(exact, root)), rel=1e-9)


@pytest.mark.parametrize("centre", [1e10, 1e12, -1e15])
def test_normal_data_far_from_0(centre):
    family, n = families.Normal(1.5), np.array([1, 7, 300, 1e5, 1e9])

    def results(c):
        # At 1e15 the mean of θ0 and θ1 is no float.
        smooth = family, priors.Normal(c + 1, 2), c, c + 2.125
        atoms = family, priors.Discrete([c, c + 2.125, c - 3], [1, 2, 1]), c, c + 2.125
        logs = [jp.log_psi(*smooth, n), jp.log_psi_asymptotic(*smooth, n), jp.log_psi(*atoms, n)]
        return np.hstack([*logs, jp.decay_rate(*atoms)]), jp.bounded_curvature(*smooth, n)

    (far, far_bends), (near, bends) = results(centre), results(0.0)
    np.testing.assert_allclose(far, near, rtol=1e-12)
    assert far[-1] == pytest.approx((2.125 / 1.5) ** 2 / 8, rel=1e-12)
    np.testing.assert_array_less(abs(far_bends.value - bends.value), far_bends.error + bends.error)
    np.testing.assert_allclose(far_bends.value, bends.value, rtol=1e-5)


def test_theorem_12(rng):
    thetas = 1 / (1 + np.exp(rng.normal(0, 3, (2, 200))))
    assert jp.log_concavity(COIN, UNIFORM, *thetas, n_max=600).holds.all()
    assert jp.curvature(COIN, UNIFORM, 0.4, 0.6, 1) == pytest.approx(np.log(1.0368 / 0.96**2))


def test_the_equality_case_is_undecided_and_beta_7_1_fails():
    # Here (y + z) / (y − z) = √3 in Corollary 15.
    theta = 1 / (1 + (2 - 3**0.5) ** 0.5)
    found = jp.log_concavity(COIN, UNIFORM, theta, theta, n_max=600)
    assert (found.violations, found.undecided, bool(found.holds)) == ([], [2], False)
    found = jp.log_concavity(COIN, priors.Beta(7, 1), 3 / 4, 9 / 10, n_max=600)
    assert (found.violations, found.undecided) == ([2, 3, 4], [])
    for n_max in range(4):
        found = jp.log_concavity(COIN, priors.Beta(7, 1), 3 / 4, 9 / 10, n_max)
        assert found.is_violated.tolist() == [False, False, n_max == 3, False][: n_max + 1]


def test_theorem_17(rng):
    prior, thetas = priors.Gamma(1, np.exp(rng.normal(0, 2, 60))), np.exp(rng.normal(0, 1, (2, 60)))
    assert jp.log_concavity(families.Exponential(), prior, *thetas, n_max=150).holds.all()


def test_theorem_16(rng):
    sigma, tau, mu = *np.exp(rng.normal(0, 1, (2, 400))), rng.normal(size=400)
    thetas = mu + tau * rng.normal(0, 0.3, (2, 400))
    problem, n = (families.Normal(sigma), priors.Normal(mu, tau), *thetas), np.arange(301)
    shape, found = theory.normal_shape(*problem), jp.log_concavity(*problem, n_max=300)
    inflection = np.asarray(shape.inflection)[:, None]
    is_clear = (abs(n - inflection) > 1) & (n >= 2) & (n < 300)
    np.testing.assert_array_equal(found.is_violated[is_clear], (n < inflection)[is_clear])
    is_wide = ((sigma / tau) ** 2 <= 2**0.5) | (abs(thetas.mean(axis=0) - mu) >= tau / 2)
    assert found.holds[is_wide].all()

    assert set(shape.shape.tolist()) == {0, 1, 2}
    turns = jp.modes(*problem, n_max=300)
    assert turns.count.max() == 1
    for mask, real in (turns.is_minimum, shape.minimum), (turns.is_maximum, shape.maximum):
        seen = mask.any(axis=1)
        assert (abs(mask.argmax(axis=1) - real)[seen] < 1).all()
        assert seen[(real > 2) & (real < 298) & ~(shape.maximum - shape.minimum < 3)].all()


def test_figure_3_and_the_slope_of_its_maximum():
    def shape(sigma):
        return theory.normal_shape(families.Normal(sigma), priors.Normal(0, 1), -1 / 3, 1 / 3)

    found = shape(100.0)
    expected = [1e4 / 2**0.5, 1e4 * (3 - 7**0.5) / 2, 1e4 * (3 + 7**0.5) / 2]
    np.testing.assert_allclose([found.inflection, found.minimum, found.maximum], expected, 1e-14)
    assert jax.grad(lambda s: shape(s).maximum)(100.0) == pytest.approx(expected[2] / 50)
    same = theory.normal_shape(families.Normal(1), priors.Normal(0, 1), [0, 2], [0, 2])
    assert same.shape.tolist() == [theory.Shape.RISES] * 2


def test_under_tracing():
    def gamma(n, sigma=3.0, theta=0.2):
        ratio = (sigma**4 - 2 * n * n) * (2 * n + sigma**2) / (n + sigma**2) ** 2
        return (ratio - 4 * theta**2 * sigma**2) / (2 * n + sigma**2) ** 3

    def bend(sigma, n):
        return jp.curvature(families.Normal(sigma), priors.Normal(0, 1), -0.3, 0.7, n)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(bend), (None, 0)))(
        3.0, np.array([1e5, 0.5])
    )
    expected = [gamma(1e5), (gamma(1e5, 3.01) - gamma(1e5, 2.99)) / 0.02]
    np.testing.assert_allclose([values[0], slopes[0]], expected, rtol=1e-4)
    assert np.isnan([values[1], slopes[1]]).all()


def test_a_curvature_needs_three_positive_values():
    with pytest.raises(ValueError, match="n must be a whole number from 1"):
        jp.curvature(COIN, UNIFORM, 0.3, 0.5, 0)
    with pytest.raises(ValueError, match="where psi is positive"):
        jp.curvature(COIN, priors.Beta(2, 2), 0, 0.5, 3)
