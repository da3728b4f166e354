"""A user's exponential family, held against the library's own that it copies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from oracles import assert_accurate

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
        jp.log_psi(Failures(slip=1e-3), ATOMS, 0.2, 0.3, 5)
    with pytest.raises(ValueError, match="terms cancel"):
        jp.log_psi(Failures(), ATOMS, 0.2, 0.2, 10**10)


def test_search():
    find = jp.search(3, family=Failures(), n_max=12, rounds=1, progress=False)
    assert find.count >= 1
    assert not find.proved
    found = jp.modes(families.Geometric(), *find.problem[1:])
    assert tuple(np.flatnonzero(found.is_maximum)) == find.modes
    with pytest.raises(ValueError, match="cannot state your own family"):
        find.to_json()
