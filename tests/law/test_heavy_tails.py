import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import jaxpost as jp
from jaxpost import families, priors

NORMAL = families.Normal(1)


def student(degrees, scale, low=-np.inf, centre=0.0):
    def log_density(theta):
        return -(degrees + 1.0) / 2 * jnp.log1p(((theta - centre) / scale) ** 2 / degrees)

    return priors.Density(log_density, low, np.inf)


def smoothed(function, u, deviation):
    """The mean of a function at u plus a normal error."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    return function(u + deviation * nodes) @ weights / weights.sum()


def test_the_default_cauchy_prior_as_the_truth():
    cauchy = student(1, 2**-0.5)
    got = jp.evidence_probability(NORMAL, cauchy, 0, cauchy, 64, 10)
    assert got == pytest.approx(0.6953354020521516, rel=1e-10)
    assert jp.sample_size(NORMAL, cauchy, 0, cauchy, 10, 0.6).n == 31


@pytest.mark.parametrize("centre", [1e7, -1e10, 1e15])
def test_a_cauchy_prior_far_from_0(centre):
    cauchy = student(1, 2**-0.5, centre=centre)
    got = jp.evidence_probability(NORMAL, cauchy, centre, cauchy, 64, 10)
    assert got == pytest.approx(0.6953354020521516, rel=1e-10)


@pytest.mark.parametrize("degrees", [0.3, 3])
def test_students_prior_as_the_truth(degrees):
    prior, t, null = student(degrees, 1.5), stats.t(degrees, scale=1.5), stats.norm(0, 1 / 8)
    cut = optimize.brentq(lambda u: smoothed(t.pdf, u, 1 / 8) - 10 * null.pdf(u), 0, 1, xtol=1e-15)
    got = jp.evidence_probability(NORMAL, prior, 0, prior, 64, 10)
    assert got == pytest.approx(2 * smoothed(t.sf, cut, 1 / 8), rel=1e-9)


def test_a_half_cauchy_prior_as_the_truth():
    def marginal(kernel, u):
        return integrate.quad(
            lambda t: stats.halfcauchy.pdf(t) * kernel(8 * (u - t)), 0, 3, epsabs=1e-13
        )[0]

    cut = optimize.brentq(lambda u: marginal(stats.norm.pdf, u) - 10 * stats.norm.pdf(8 * u), 0, 1)
    prior = student(1, 1.0, low=0)
    got = jp.evidence_probability(NORMAL, prior, 0, prior, 64, 10)
    assert got == pytest.approx(1 - marginal(stats.norm.cdf, cut), rel=1e-9)
