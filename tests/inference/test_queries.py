"""Probabilities, densities and quantiles of the posterior, against SciPy and mpmath."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost import estimators, families, priors

FLAT, CAUCHY, COIN = priors.Flat(), families.Cauchy(), families.Bernoulli()
CHANCES = np.array([1e-30, 1e-6, 0.025, 0.5, 0.9, 1 - 2.0**-40])
X = np.array([-20, -19.5, 0.3, 20, 21.5])


def cauchy_mass(x, low, high):
    """The integral of the likelihood. Each piece is taken in arctan θ, where tails are short."""
    cuts = [low, *(v for v in sorted(x) if low < v < high), high]

    def f(angle):
        theta = mp.tan(angle)
        return (1 + theta**2) / mp.fprod(1 + (theta - v) ** 2 for v in x)

    with mp.workdps(30):
        ends = [mp.atan(v) for v in cuts]
        size = max(f(a / 2 + b / 2) * (b - a) for a, b in itertools.pairwise(ends))
        return float(size * mp.quad(lambda t: f(t) / size, ends))


def cauchy_probability(x, low, high):
    return cauchy_mass(x, low, high) / cauchy_mass(x, -np.inf, np.inf)


def quantiles_of(law, p):
    return np.where(p > 0.5, law.isf(1 - p), law.ppf(p))


def test_cauchy_data_keep_the_digits_of_small_probabilities():
    lows, highs = np.array([[-1, 1], [1e6, np.inf], [-np.inf, -50], [5, 5 + 1e-9], [-99, 99]]).T
    expected = [cauchy_probability(X, *ends) for ends in zip(lows, highs, strict=True)]

    def probability(x):
        return jp.posterior(CAUCHY, FLAT, jp.Interval(lows, highs), x)

    for got in probability(X), jax.jit(probability)(X):
        np.testing.assert_allclose(got, expected, rtol=1e-10)


def test_running_posteriors_of_cauchy_data():
    got = jp.posterior(CAUCHY, FLAT, jp.Interval(-1, 1), [X, X[::-1]], running=True)
    expected = [[cauchy_probability(x[:n], -1, 1) for n in range(1, 6)] for x in (X, X[::-1])]
    np.testing.assert_allclose(got[:, 1:], expected, rtol=1e-10)
    assert np.isnan(got[:, 0]).all()
    density = 1 / np.prod(1 + (X - 0.5) ** 2) / cauchy_mass(X, -np.inf, np.inf)
    assert jp.posterior(CAUCHY, FLAT, 0.5, X) == pytest.approx(density, rel=1e-10, abs=0)
    with pytest.raises(ValueError, match="there are no data"):
        jp.posterior(CAUCHY, FLAT, 0.5, [])


def test_atoms_with_cauchy_data():
    atoms, weights = np.array([-19.0, 0.5, 0.5, 20]), np.array([1, 2, 3, 4]) / 10
    prior = priors.Discrete(atoms, weights)
    logs = np.pad(-np.log1p((X[:, None] - atoms) ** 2).cumsum(axis=0), ((1, 0), (0, 0)))
    shares = special.softmax(logs + np.log(weights), axis=1)
    for hypothesis, chosen in [
        (0.5, [1, 2]),
        (jp.Atoms([0.5, -19, 0.5]), [0, 1, 2]),
        (jp.Interval(0.5, 20), [1, 2, 3]),
    ]:
        got = jp.posterior(CAUCHY, prior, hypothesis, X, running=True)
        np.testing.assert_allclose(got, shares[:, chosen].sum(axis=1), rtol=1e-12)
    expected = atoms[np.searchsorted(shares[-1].cumsum(), CHANCES)]
    np.testing.assert_array_equal(jp.posterior_quantile(CAUCHY, prior, X, CHANCES), expected)


def test_a_posterior_that_becomes_proper_and_has_no_mean():
    family, x = families.UniformScale(), [1, 3, 2]
    got = jp.posterior(family, FLAT, jp.Interval(6, np.inf), x, running=True)
    np.testing.assert_allclose(got, [np.nan, np.nan, 1 / 2, 1 / 4], rtol=1e-10)
    got = jp.posterior_quantile(family, FLAT, x[:2], CHANCES[1:])
    np.testing.assert_allclose(got, 3 / (1 - CHANCES[1:]), rtol=1e-10)


def test_an_improper_density():
    x, jeffreys = np.array([0.5, 2, 0.1]), priors.Density(lambda t: -jnp.log(t), 0, np.inf)
    ends = np.array([1e-20, 1, 200])
    got = jp.posterior(families.Exponential(), jeffreys, jp.Interval(ends, 2 * ends), x)
    expected = [float(mp.gammainc(3, 2.6 * t, 5.2 * t, regularized=True)) for t in ends]
    np.testing.assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "prior", "x", "law"),
    [
        (COIN, priors.Beta(2, 3), [1, 0, 1], stats.beta(4, 4)),
        (COIN, priors.Beta(0.2, 3), [0, 0, 0], stats.beta(0.2, 6)),
        (families.NegativeBinomial(3), priors.Beta(2, 3), [4, 1], stats.beta(8, 8)),
        (families.Poisson(), priors.Gamma(2, 1), [3000, 3100], stats.gamma(6102, scale=1 / 3)),
        (families.Normal(1), priors.Normal(0, 1e-9), [0], stats.norm(0, 1e-9)),
        (families.Normal(2), FLAT, 1e6 + np.array([1, 2, 3, 6]), stats.norm(1e6 + 3, 1)),
    ],
)
def test_quantiles_of_conjugate_pairs(family, prior, x, law):
    with jp.methods_used() as used:
        got = jp.posterior_quantile(family, prior, x, CHANCES)
    assert used == {"closed form": len(CHANCES)}
    lows, highs = np.array([[-np.inf, *got[:-1]], got])
    expected = np.where(
        CHANCES > 0.95, law.sf(lows) - law.sf(highs), law.cdf(highs) - law.cdf(lows)
    )
    np.testing.assert_allclose(
        jp.posterior(family, prior, jp.Interval(lows, highs), x), expected, 1e-10
    )
    np.testing.assert_allclose(
        got, quantiles_of(law, CHANCES), 1e-11, 1e-11 * law.std() * (law.ppf(0) < 0)
    )
    np.testing.assert_allclose(jp.credible_interval(family, prior, x), law.interval(0.95), 1e-11)


def test_running_posteriors_of_a_conjugate_pair_and_a_truncated_one(rng):
    x, side = rng.random(70) < 0.6, jp.Interval(0.5, 1)
    heads = np.append(0, x.cumsum())
    law = stats.beta(1 + heads, 1 + np.arange(71) - heads)
    np.testing.assert_allclose(jp.posterior(COIN, FLAT, side, x, running=True), law.sf(0.5), 1e-12)
    np.testing.assert_allclose(jp.posterior(COIN, FLAT, 0.3, x, running=True), law.pdf(0.3), 1e-12)
    got = jp.posterior(COIN, priors.Truncated(FLAT, 0.2, 1), side, x, running=True)
    np.testing.assert_allclose(got, law.sf(0.5) / law.sf(0.2), rtol=1e-10)


def test_quantiles_of_cauchy_data():
    got = np.asarray(jp.posterior_quantile(CAUCHY, FLAT, [X, X + 2.0**20], CHANCES))
    for t, p in zip(got[0], CHANCES, strict=True):
        tail = cauchy_probability(X, *((t, np.inf) if p > 0.5 else (-np.inf, t)))
        assert tail == pytest.approx(min(p, 1 - p), rel=1e-10, abs=0)
    np.testing.assert_allclose(got[1], got[0] + 2.0**20, rtol=1e-14)
    single = jp.posterior_quantile(CAUCHY, FLAT, [3], CHANCES)
    np.testing.assert_allclose(single, quantiles_of(stats.cauchy(3), CHANCES), rtol=1e-10)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_spike_and_a_slab(is_named):
    slab = priors.Normal(0, 1) if is_named else priors.Density(lambda t: -t * t / 2, -40, 40)
    prior, law = (
        priors.Mixture([priors.Discrete([0], [1]), slab], [1, 1]),
        stats.norm(0.5, 0.5**0.5),
    )
    rest = special.expit(stats.norm(0, 2**0.5).logpdf(1) - stats.norm.logpdf(1))
    below = rest * law.cdf(0)
    p = np.array([below / 2, below * 1.001, 0.5, below + 1 - rest - 1e-9, 0.99])
    expected = [law.ppf(p[0] / rest), 0, 0, 0, law.isf(0.01 / rest)]
    got = jp.posterior_quantile(families.Normal(1), prior, [1], p)
    np.testing.assert_allclose(got, expected, rtol=1e-9)


def test_an_atom_that_just_reaches_p_is_the_quantile_and_carries_its_derivative():
    def quantile(atoms):
        prior = priors.Discrete(atoms, [1, 0, 1])
        return jp.posterior_quantile(families.Normal(1), prior, [0], [0.5, 0.5 + 1e-9])

    atoms = np.array([-0.3, 0, 0.3])
    np.testing.assert_array_equal(quantile(atoms), [-0.3, 0.3])
    np.testing.assert_allclose(jax.jacrev(quantile)(atoms), [[1, 0, 0], [0, 0, 1]])


def test_derivatives_in_closed_form():
    def quantile(v):
        return jp.posterior_quantile(families.Normal(1), priors.Normal(1, v[0]), [2], v[1])

    def exact(v):
        variance = 1 / (1 + v[0] ** -2)
        return variance * (2 + v[0] ** -2) + variance**0.5 * jax.scipy.special.ndtri(v[1])

    at = np.array([0.7, 0.8])
    for derivative in jax.grad, jax.hessian:
        np.testing.assert_allclose(*(jax.jit(derivative(f))(at) for f in (quantile, exact)), 1e-9)


def test_derivatives_by_quadrature_under_jit_and_vmap():
    family = families.ShiftedExponential()

    def high(x, level):
        return estimators.credible_interval(family, FLAT, x, level).high

    x, levels = np.array([[3, 1.0], [3, 1], [1, np.nan]]), np.array([0.9, 1.5, 0.9])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(high, (0, 1))))(x, levels)
    np.testing.assert_allclose(values, [1 + np.log(0.95) / 2, np.nan, np.nan], rtol=1e-11)
    np.testing.assert_allclose([*slopes[0][0], slopes[1][0]], [0, 1, 1 / 3.8], atol=1e-9)

    def probability(low):
        return jp.posterior(family, FLAT, jp.Interval(low, np.inf), x[0])

    assert jax.grad(probability)(0.5) == pytest.approx(-2 / np.e, rel=1e-10)


def test_the_derivative_in_a_weight_of_0():
    def probability(weight, family):
        return jp.posterior(family, priors.Discrete([0, 1], jnp.stack([weight, 1])), 0, [0.25])

    for family, ratio in (families.Normal(1), np.exp(0.25)), (CAUCHY, 25 / 17):
        assert jax.grad(probability)(0.0, family) == pytest.approx(ratio, rel=1e-12)


def test_shapes_and_bad_input():
    prior, x = priors.Beta([[1], [2]], 1), np.ones((3, 4))
    assert jp.posterior_quantile(COIN, prior, x, np.full((5, 1), 0.5)).shape == (2, 3, 5, 1)
    assert jp.credible_interval(COIN, prior, x, [0.5, 0.9]).low.shape == (2, 3, 2)
    assert jp.posterior_quantile(COIN, prior, x, []).shape == (2, 3, 0)
    grid = np.linspace(-1, 2, 1500).reshape(3, 500)
    got = estimators.posterior_density(COIN, prior, x, grid)
    np.testing.assert_allclose(got[1, 2], stats.beta(6, 1).pdf(grid), rtol=1e-12)
    with pytest.raises(ValueError, match=r"p must be strictly between .* 1 at index \[1\]"):
        jp.posterior_quantile(COIN, prior, x, [0.5, 1])
    with pytest.raises(ValueError, match="level must be strictly between"):
        jp.credible_interval(COIN, prior, x, 95)
    with pytest.raises(ValueError, match=r"impossible .* at index \[1\]$"):
        jp.posterior_quantile(COIN, priors.Discrete([0], [1]), [[0], [1]], [0.1, 0.2])
