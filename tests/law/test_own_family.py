"""A user's exponential family in laws and designs, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import special, stats

import jaxpost as jp
from jaxpost import families, priors


class Events(families.AbstractExponentialFamily):
    """Poisson counts with mean θ − 10, so that no usual θ is in its range."""

    space, lattice, log_concave = families.Space(10, jnp.inf), True, True
    shift: float = 0.0
    tilt: float = 0.0

    def natural(self, theta):
        return jnp.log(theta - 10)

    def log_partition(self, eta):
        return jnp.exp(eta) + self.shift + self.tilt * eta

    def support(self, n):
        return 0, jnp.inf

    def log_base(self, n, u):
        return u * jnp.log(n) - gammaln(u + 1)


class Waits(families.AbstractExponentialFamily):
    """Exponential waiting times with rate −θ."""

    space = families.Space(-jnp.inf, 0)

    def natural(self, theta):
        return theta

    def log_partition(self, eta):
        return -jnp.log(-eta)

    def support(self, n):
        return 0, jnp.inf

    def log_base(self, n, u):
        return (n - 1) * jnp.log(u) - gammaln(n)


def least_count(n, factor):
    """For a mean of 1.5 against 1."""
    return np.ceil((np.log(factor) + n / 2) / np.log(1.5))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "traced"])
def test_a_design_with_counts(transform):
    n, truth = np.array([1, 30, 2000, 10**5]), np.array([11.233, 11.5])
    got = transform(lambda t: jp.evidence_probability(Events(), 11.5, 11, t, n, 10))(truth)
    expected = stats.poisson(n * (truth[:, None] - 10)).sf(least_count(n, 10) - 1)
    np.testing.assert_allclose(got, expected, rtol=1e-8)

    found = transform(lambda t: jp.sample_size(Events(), 11.5, 11, t, 10, 0.9))(11.5)
    n = np.arange(1, 500)
    powers = stats.poisson(1.5 * n).sf(least_count(n, 10) - 1)
    assert found.n == n[powers < 0.9][-1] + 1
    assert found.critical == [(least_count(int(found.n), 10), np.inf)]
    assert jp.evidence_region(Events(), 11, 11.5, 30, 10) == [(0, least_count(30, 0.1) - 1)]


@pytest.mark.parametrize(
    ("family", "n"), [(Events(shift=1e-6), 30), (Events(tilt=0.01), 30), (Events(), 10**9)]
)
def test_a_wrong_formula_or_too_large_an_n_is_refused(family, n):
    # At the truth η is 0, so a tilt leaves the mass at 1 and spoils only the mean.
    with pytest.raises(ValueError, match="mass 1 and the mean"):
        jp.evidence_probability(family, 11.5, 11, 11, n, 10)


def test_the_law_with_continuous_data():
    law = jp.posterior_law(Waits(), priors.Discrete([-2, -1], [1, 3]), -2, -1.5, 12)
    q, times = np.array([1e-30, 0.2, 0.99]), stats.gamma(12, scale=1 / 1.5)
    # The log odds are this much less the total time.
    start = 12 * np.log(2) - np.log(3)
    np.testing.assert_allclose(law.cdf(q), times.sf(start - special.logit(q)), rtol=1e-8)
    np.testing.assert_allclose(law.quantile(q), special.expit(start - times.isf(q)), rtol=1e-8)


def test_densities_as_the_prior_and_the_truth():
    flat, k = priors.Truncated(priors.Flat(), 10, 13), np.arange(300)
    law = jp.posterior_law(Events(), flat, jp.Interval(10, 11), flat, 20)
    whole, inside = special.gammainc(k + 1, [[60], [20]])
    q = np.array([1e-9, 0.3, 0.99])
    np.testing.assert_allclose(law.sf(q), (inside > q[:, None] * whole) @ whole / 60, rtol=1e-8)
