"""A user's exponential family, held against the library's own that it copies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from oracles import assert_accurate
from scipy import integrate, special, stats

import jaxpost as jp
from jaxpost import families, priors


class Failures(families.AbstractExponentialFamily):
    """The geometric family, whose natural parameter falls with θ."""

    space, lattice, log_concave = families.Space(0, 1), True, True
    slip: float = 0.0

    def natural(self, theta):
        return jnp.log1p(-theta)

    def log_partition(self, eta):
        return -jnp.log(-jnp.expm1(eta)) + self.slip

    def support(self, n):
        return 0, jnp.inf

    def log_base(self, n, u):
        return gammaln(u + n) - gammaln(u + 1) - gammaln(n)


class Precision(families.AbstractExponentialFamily):
    """Normal data with mean 0 and precision θ. Two of their squares are one waiting time."""

    space = families.Space(0, jnp.inf)

    def natural(self, theta):
        return -theta

    def log_partition(self, eta):
        return -jnp.log(-eta) / 2

    def support(self, n):
        return 0, jnp.inf

    def log_base(self, n, u):
        return (n / 2 - 1) * jnp.log(u) - gammaln(n / 2)


class Logit(families.AbstractExponentialFamily):
    """Coin tosses, with θ the log odds. Far out its mean is level."""

    space, lattice = families.Space(-jnp.inf, jnp.inf), True

    def natural(self, theta):
        return theta

    def log_partition(self, eta):
        return jnp.logaddexp(0, eta)

    def support(self, n):
        return 0, n

    def log_base(self, n, u):
        return gammaln(n + 1) - gammaln(u + 1) - gammaln(n - u + 1)


class Variance(Precision):
    def natural(self, theta):
        return -1 / theta


ATOMS = priors.Discrete([0.2, 0.3, 0.7], [2000, 1, 1000])


@pytest.mark.parametrize("prior", [ATOMS, priors.Beta(0.5, 2)])
def test_psi(prior):
    problem = prior, 0.2, [0.2, 0.3], [0, 1, 5, 100, 10**4]
    expected = jp.log_psi(families.Geometric(), *problem)
    assert_accurate(jp.log_psi(Failures(), *problem), expected, 1e-10)


def test_a_statistic_with_a_pole_and_no_claim_of_log_concavity():
    n = np.array([1, 2, 3, 500])
    expected = jp.log_psi(families.Exponential(), ATOMS, 0.2, 0.3, n / 2)
    assert_accurate(jp.log_psi(Precision(), ATOMS, 0.2, 0.3, n), expected, 1e-10)


def test_a_likelihood_that_peaks_at_infinity():
    def marginal(k):
        return integrate.quad(
            lambda t: stats.norm.pdf(t) * stats.binom.pmf(k, 5, special.expit(t)), -12, 12
        )[0]

    k = np.arange(6)
    terms = (
        stats.binom.pmf(k, 5, 0.5) * stats.binom.pmf(k, 5, special.expit(1)) / [*map(marginal, k)]
    )
    got = jp.log_psi(Logit(), priors.Normal(0, 1), 0, 1, 5)
    assert_accurate(got, np.log(stats.norm.pdf(0) * terms.sum()), 1e-9)
    with pytest.raises(ValueError, match="neither vanish nor cancel"):
        jp.fisher_information(Logit(), 30)


def test_marginals_of_data_that_never_come_do_no_harm():
    def term(u, n):
        marginal = 2 * u ** (1 - n / 4) * special.kv(2 - n / 2, 2 * u**0.5)
        return stats.gamma(n / 2, scale=2).pdf(u) * np.exp(-u - 1) / marginal

    n = [1, 2, 4, 10]
    expected = [integrate.quad(term, 0, 300, (size,), epsabs=0, epsrel=1e-11)[0] for size in n]
    assert_accurate(jp.log_psi(Variance(), priors.Gamma(2, 1), 1, 2, n), np.log(expected), 1e-9)


def test_modes():
    own, known = (jp.modes(f, ATOMS, 0.2, 0.3, 60) for f in (Failures(), families.Geometric()))
    np.testing.assert_array_equal(own.is_maximum, known.is_maximum)
    assert (own.count, own.undecided) == (known.count, 0)


def test_theory():
    theta0, theta1, prior = 0.2, np.array([0.2, 0.2 + 1e-13, 0.21, 0.95]), priors.Beta(0.5, 2)
    results = [
        [
            jp.fisher_information(family, theta1),
            *jax.tree.leaves(jp.geometric_average(family, theta0, theta1)),
            jp.log_psi_asymptotic(family, prior, theta0, theta1, 50),
            jp.decay_rate(family, ATOMS, theta0, theta1) + 1e-3,
        ]
        for family in (Failures(), families.Geometric())
    ]
    np.testing.assert_allclose(*results, rtol=1e-11)
    assert jp.curvature(Failures(), prior, 0.2, 0.6, 10**5) == pytest.approx(-5e-11, rel=1e-3)


def test_a_wrong_formula_or_too_large_an_n_gives_no_number():
    with pytest.raises(ValueError, match="does not have mass 1"):
        jp.log_psi(Failures(slip=[0, 1e-3]), ATOMS, 0.2, 0.3, 5)
    with pytest.raises(ValueError, match="terms cancel"):
        jp.log_psi(Failures(), ATOMS, 0.2, 0.2, 10**10)
