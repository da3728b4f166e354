import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, law, priors

COIN = families.Bernoulli()
ATOMS, WEIGHTS = np.array([0.2, 0.35, 0.5, 0.85]), np.array([5, 2, 1, 2]) / 10
PRIOR = priors.Discrete(ATOMS, WEIGHTS)
DENSITIES = {
    "normal": (families.Normal(2), lambda x, t: stats.norm(t, 2).logpdf(x)),
    "exponential": (families.Exponential(), lambda x, t: stats.expon(scale=1 / t).logpdf(x)),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_the_posterior_along_observations(name, rng):
    (family, log_density), x = DENSITIES[name], rng.exponential(2, (2, 70))
    logs = np.pad(log_density(x[..., None], ATOMS).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    expected = special.softmax(logs + np.log(WEIGHTS), axis=-1)[..., 1]
    np.testing.assert_allclose(jp.posterior(family, PRIOR, 0.35, x, running=True), expected, 1e-11)
    np.testing.assert_allclose(jp.posterior(family, PRIOR, 0.35, x), expected[:, -1], 1e-11)


def test_bad_observations():
    with pytest.raises(ValueError, match=r"x must be counts.* 2 at index \[1\]"):
        jp.posterior(COIN, PRIOR, 0.2, [1, 2])
    with pytest.raises(ValueError, match="data that the prior allows"):
        jp.posterior(COIN, priors.Discrete([0, 1, 0.4, 0.5], [1, 1, 0, 0]), 0, [1, 0])


@pytest.mark.parametrize("count", [0, 9])
def test_equation_14_and_the_between_rule(count, rng):
    x, theta1 = rng.integers(0, 2, (30, count)), rng.uniform(0, 1, 30)
    step, heads = law.one_step(COIN, PRIOR, 0.35, theta1, x), x.sum(axis=1, keepdims=True)
    now = special.softmax(stats.binom(count, ATOMS).logpmf(heads) + np.log(WEIGHTS), axis=1)
    mean, q = now @ ATOMS, now[:, 1]
    expected = theta1 * q * 0.35 / mean + (1 - theta1) * q * 0.65 / (1 - mean)
    np.testing.assert_allclose(
        [step.posterior, step.expected, step.mean], [q, expected, mean], 1e-12
    )
    np.testing.assert_allclose(step.factor, law.v_factor(0.35, theta1, mean), 1e-12)
    np.testing.assert_array_equal(step.is_between, expected <= q)
    assert 0 < step.is_between.sum() < 30


def test_one_step_from_no_data_is_psi():
    problem = families.Exponential(), priors.Gamma(2, 1), 1.5, 2.5
    step = law.one_step(*problem, [])
    np.testing.assert_allclose([step.posterior, step.expected], jp.psi(*problem, [0, 1]), 1e-11)
    assert step.mean == pytest.approx(2)


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        (COIN, PRIOR),
        (families.Geometric(), 0.3),
        (families.Poisson(), 0.3),
        *((f, 0.3) for f, _ in DENSITIES.values()),
    ],
)
def test_paths_average_to_the_mean(family, truth):
    paths = np.asarray(law.posterior_paths(jax.random.key(1), family, PRIOR, 0.35, truth, 20, 2000))
    mean = 0.2 if truth is PRIOR else jp.psi(family, PRIOR, 0.35, truth, 20)
    assert abs(paths[:, -1].mean() - mean) < 4 * paths[:, -1].std() / 2000**0.5
    np.testing.assert_array_equal(
        paths, law.posterior_paths(1, family, PRIOR, 0.35, truth, 20, 2000)
    )


def test_a_draw_from_a_truncated_prior():
    prior = priors.Truncated(priors.Beta(2, 5), 0.3, 0.6)
    draw = jax.jit(lambda keys: jax.lax.map(lambda key: prior.measure(COIN).sample(key), keys))
    cdf = stats.beta(2, 5).cdf
    shares = (cdf(draw(jax.random.split(jax.random.key(0), 200))) - cdf(0.3)) / (
        cdf(0.6) - cdf(0.3)
    )
    assert stats.kstest(shares, "uniform").pvalue > 0.01


def test_the_fan():
    ax = jp.plot.fan(COIN, PRIOR, jp.Atoms([0.2, 0.5]), 0.4, 20, ax=Figure().add_subplot())
    mean = next(line for line in ax.lines if "mean" in line.get_label())
    expected = jp.psi(COIN, PRIOR, [0.2, 0.5], 0.4, range(21)).sum(axis=0)
    np.testing.assert_allclose(mean.get_ydata(), expected, 1e-10)
    assert (len(ax.collections), len(ax.lines)) == (2, 5)
