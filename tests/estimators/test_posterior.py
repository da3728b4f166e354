import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from oracles import reference
from scipy import integrate, optimize, special, stats

from jaxpost import estimators, families, methods_used, priors
from jaxpost.engine import Map
from jaxpost.inference import checked_data, each_sample
from jaxpost.inference._moments import _methods

FLAT, CAUCHY, KNOWN = priors.Flat(), families.Cauchy(), reference("estimators")


def cauchy_pitman(x):
    """By residues, which needs many digits."""
    with mp.workdps(1200):
        x = [mp.mpf(v) + mp.mpf(i) / 10**40 for i, v in enumerate(x)]  # Ties are parted.
        weights = [(1 / mp.fprod((a - b) * (a - b + 2j) for b in x if b != a)).real for a in x]
        return float(mp.fdot(x, weights) / mp.fsum(weights))


def power_law(alpha, point=0.0):
    return families.Location(
        lambda z: alpha * jnp.log(abs(z - point)) - (z - point) ** 2 / 2, [point]
    )


def test_the_reference_samples():
    for name, family in ("cauchy", CAUCHY), ("laplace", families.Laplace()):
        for case in KNOWN[f"pitman_{name}_cases"]["value"]:
            got = estimators.posterior_mean(family, FLAT, case["x"])
            assert got == pytest.approx(case["estimate"], abs=1e-12)
    for case in KNOWN["singular_posterior_mean_cases"]["value"]:
        for point in 0.0, 0.75:
            got = estimators.posterior_mean(power_law(case["alpha"], point), FLAT, case["x"])
            assert got + point == pytest.approx(case["estimate"], abs=1e-9)


@pytest.mark.parametrize("n", [2, 7, 40, 64])
def test_cauchy_samples_in_clusters_and_far_from_zero(n, rng):
    x = rng.standard_cauchy((12, n))
    x[4:, : n // 2] += 10 ** rng.uniform(0.5, 14, (8, 1))
    x[::3] += 1e6
    got, spread = estimators.summary(CAUCHY, FLAT, x)
    errors = abs(got - np.array([cauchy_pitman(row) for row in x]))
    np.testing.assert_array_less(errors, 1e-9 * np.maximum(spread, 1))


@pytest.mark.parametrize("family", [CAUCHY, families.Laplace()])
def test_the_tuned_rules_agree_with_quadrature_and_serve_under_jit(family, rng):
    x = rng.standard_cauchy((300, 60)) * 10 ** rng.uniform(-0.6, 0.3, (300, 1))
    with methods_used() as plain:
        got = estimators.summary(family, FLAT, x)
    with methods_used() as traced:
        np.testing.assert_array_equal(
            jax.jit(lambda x: estimators.summary(family, FLAT, x))(x), got
        )
    assert plain == traced
    assert plain[family.pitman_rule(60).name] > 90
    mean, variance, _ = each_sample(Map(_methods, (3,)), checked_data(family, FLAT, x)[0]).T
    np.testing.assert_allclose([got[0], got[1] ** 2], [mean, variance], rtol=1e-9, atol=1e-10)


def test_a_rule_and_its_fallbacks_on_an_accelerator(rng, accelerator):
    x = rng.standard_cauchy((9, 40))
    x[::4, :20] += 50
    with methods_used() as used:
        got = jax.vmap(lambda x: estimators.posterior_mean(CAUCHY, FLAT, x))(x)
    assert 0 < used["Cauchy trapezoid"] < used.total() == len(x)
    np.testing.assert_allclose(got, [cauchy_pitman(row) for row in x], rtol=0, atol=1e-9)


@pytest.mark.parametrize("n", [1, 2, 3, 17])
def test_laplace_samples_that_are_small_tied_or_far_apart(n, rng):
    x = np.round(rng.normal(size=n), 1) + 30 * (np.arange(n) % 2)

    def moment(k):
        def f(t):
            return t**k * np.exp(abs(x - np.median(x)).sum() - abs(x - t).sum())

        return integrate.quad(f, -60, 90, points=np.unique(x), epsabs=0, epsrel=1e-12, limit=200)[0]

    mass, first, second = map(moment, range(3))
    got = estimators.summary(families.Laplace(), FLAT, x)
    expected = first / mass, (second / mass - (first / mass) ** 2) ** 0.5
    np.testing.assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize("n", [1, 50, 10**5])
def test_jumps_have_closed_forms(n, rng):
    x = 1000 + rng.random((3, n))
    low, high = x.min(axis=1), x.max(axis=1)
    got = estimators.summary(families.UniformLocation(), FLAT, x)
    np.testing.assert_allclose(got, [(low + high) / 2, (1 - high + low) / 12**0.5], 1e-9, 1e-12)
    got = estimators.summary(families.ShiftedGamma(1), FLAT, x)
    np.testing.assert_allclose([low - got[0], got[1]], 1 / n, 1e-9, 1e-12)


def test_a_spread_that_underflows_is_not_given_as_0():
    model = families.Poisson(), priors.Gamma(1, 1e200), [1, 0, 1]
    assert estimators.posterior_mean(*model) == pytest.approx(3e-200, rel=1e-14, abs=0)
    with pytest.raises(ValueError, match="variance must be at least"):
        estimators.summary(*model)


def test_moments_that_do_not_exist():
    family = families.UniformScale()
    assert estimators.summary(family, FLAT, [1, 3, 2]) == (pytest.approx(6, rel=1e-10), np.inf)
    for call, x, message in [
        (estimators.posterior_mean, [3], "improper"),
        (estimators.posterior_mean, [1, 3], "mean does not exist"),
        (estimators.posterior_variance, [1, 3, 2], "variance is infinite"),
        (estimators.posterior_mean, [1, -3, 2], "impossible"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(family, FLAT, x)
    with pytest.raises(ValueError, match=r"impossible .* at index \[1\]"):
        estimators.posterior_mean(families.UniformLocation(), FLAT, [[0, 0.9], [0, 1.1]])
    with pytest.raises(ValueError, match="tied data meet at a pole"):
        estimators.posterior_mean(power_law(-0.5), FLAT, [0, 0.1, -0.2, 30, 30])


def test_two_levels_with_a_prior(rng):
    x = np.sort(rng.random(40))
    edges, family, prior = np.r_[0, x, 1], families.TwoLevel(3, 1), priors.Beta(2, 5)

    def moment(k):
        def piece(i):
            return integrate.quad(
                lambda t: t ** (k + 1) * (1 - t) ** 4 * 3.0**i / (1 + 2 * t) ** 40,
                *edges[i : i + 2],
                epsabs=0,
            )[0]

        return sum(map(piece, range(41)))

    assert estimators.posterior_mean(family, prior, x) == pytest.approx(
        moment(1) / moment(0), rel=1e-10
    )
    density = estimators.posterior_density(family, prior, x, [0.5, 2])
    expected = 0.5**5 * 3.0 ** (x <= 0.5).sum() / 2**40 / moment(0)
    np.testing.assert_allclose(density, [expected, 0], rtol=1e-10)


def test_an_exponential_family_with_an_improper_density(rng):
    x, jeffreys = rng.exponential(1, (4, 30)), priors.Density(lambda t: -jnp.log(t), 0, np.inf)
    got = estimators.summary(families.Exponential(), jeffreys, x)
    np.testing.assert_allclose(got, np.outer([30, 30**0.5], 1 / x.sum(axis=1)), rtol=1e-10)


@pytest.mark.parametrize("is_integrated", [False, True])
def test_narrow_priors_and_priors_with_poles(is_integrated):
    def stated(prior):
        return priors.Truncated(prior, -np.inf, np.inf) if is_integrated else prior

    width = np.array([1e-9, 1e-3, 1, 1e3])
    got = estimators.summary(families.Normal(1), stated(priors.Normal(0, width)), [2])
    variance = 1 / (1 + width**-2)
    np.testing.assert_allclose(
        [got[0] / variance**0.5, got[1] ** 2 / variance], [2 * variance**0.5, width**0], 0, 1e-9
    )
    a, x = np.array([[0.5], [0.1], [0.01]]), [[1, 1, 1], [0, 0, 0]]
    got = estimators.posterior_mean(families.Bernoulli(), stated(priors.Beta(a, a)), x)
    np.testing.assert_allclose(got, (a + np.array([3, 0])) / (3 + 2 * a), rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "prior", "x", "exact"),
    [
        (families.Binomial(4), priors.Beta(2, 3), [4, 1], stats.beta(7, 6)),
        (families.Bernoulli(), priors.Beta(1, 1e-30), [1, 1], stats.beta(3, 1e-30)),
        (families.Geometric(), FLAT, [0, 7], stats.beta(3, 8)),
        (families.Poisson(), priors.Gamma(0.5, 2), [0, 0], stats.gamma(0.5, scale=1 / 4)),
        (families.Exponential(), FLAT, [1e30], stats.gamma(2, scale=1e-30)),
        (families.Normal(2), FLAT, [1, 2, 3, 6], stats.norm(3, 1)),
        (families.Normal(1), priors.Normal(0, 1e-50), [5], stats.norm(5e-100, 1e-50)),
        (families.Normal(1e-9), priors.Normal(1e9, 1e3), [0], stats.norm(1e-15, 1e-9)),
    ],
)
def test_conjugate_pairs(family, prior, x, exact):
    mean, deviation = estimators.summary(family, prior, x)
    assert abs(mean - exact.mean()) <= 1e-12 * exact.std() + 4e-16 * exact.mean()
    assert deviation == pytest.approx(exact.std(), rel=1e-13, abs=0)


def test_a_spike_in_the_prior_and_a_narrow_mode_in_the_density():
    prior = priors.Mixture([priors.Normal(0, 1e-4), priors.Normal(1, 10)], [1, 1])
    weights = stats.norm([0, 1], np.hypot(1, [1e-4, 10])).pdf(2)
    expected = weights @ [2 / (1 + 1e8), 201 / 101] / weights.sum()
    assert estimators.posterior_mean(families.Normal(1), prior, [2]) == pytest.approx(
        expected, rel=1e-9
    )
    family = families.Location(
        lambda z: jnp.logaddexp(np.log(0.7) - z * z / 2, np.log(30) - ((z - 7) / 0.01) ** 2 / 2)
    )
    assert estimators.posterior_mean(family, FLAT, [0]) == pytest.approx(-2.1, rel=1e-9)
    assert estimators.posterior_mean(family, FLAT, [0, 0.003, -0.004]) == pytest.approx(
        -6.990288, abs=1e-6
    )


def test_atoms(rng):
    x, atoms = rng.standard_cauchy(9), np.array([-1, 0.5, 3])
    weights = special.softmax(np.log([1, 2, 3]) - np.log1p((x - atoms[:, None]) ** 2).sum(axis=1))
    prior = priors.Discrete(atoms, [1, 2, 3])
    assert estimators.posterior_mean(CAUCHY, prior, x) == pytest.approx(weights @ atoms, rel=1e-12)
    np.testing.assert_allclose(
        estimators.posterior_density(CAUCHY, prior, x, atoms), weights, 1e-12
    )


def test_the_maximum_likelihood_estimate_and_theorem_1(rng):
    x = np.array([-20, -19.5, -19, 20, 20.7, 21.5])
    root = optimize.brentq(lambda t: ((x - t) / (1 + (x - t) ** 2)).sum(), -20, -19, xtol=1e-14)
    assert estimators.maximum_likelihood(CAUCHY, x) == pytest.approx(root, abs=1e-12)
    assert estimators.maximum_likelihood(families.ShiftedGamma(1), x) == -20
    with pytest.raises(ValueError, match="a pole"):
        estimators.maximum_likelihood(families.ShiftedGamma(0.5), x)

    gaps = []
    for n in 8, 64:
        x = rng.standard_cauchy((100, n))
        gap = estimators.posterior_mean(CAUCHY, FLAT, x) - estimators.maximum_likelihood(CAUCHY, x)
        gaps.append(n**0.5 * np.median(abs(gap)))
    assert gaps[1] < gaps[0] / 3


def test_the_rescaled_density():
    x, u = 2 + np.linspace(0.01, 3, 50), np.array([-1, 0.4, 0.6])
    got = estimators.rescaled_density(families.ShiftedGamma(1), FLAT, x, 2, u)
    np.testing.assert_allclose(got, np.exp(u - 0.5) * (u < 0.5), rtol=1e-9)


def test_under_tracing():
    def estimate(x):
        return estimators.posterior_mean(families.ShiftedGamma(1), FLAT, x)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(estimate)))(
        np.array([[3, 1.0], [1, np.nan]])
    )
    np.testing.assert_allclose(values, [0.5, np.nan])
    np.testing.assert_allclose(slopes[0], [0, 1], atol=1e-9)
