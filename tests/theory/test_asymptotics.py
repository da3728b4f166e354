import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate
from scipy import optimize, special, stats

import jaxpost as jp
from jaxpost import families, priors, theory

COIN = families.Bernoulli()
EXAMPLES = {
    "bernoulli": (COIN, priors.Beta(2, 3), 0.3, 0.45),
    "normal": (families.Normal(2), priors.Normal(1, 3), -0.2, 0.4),
    "exponential": (families.Exponential(), priors.Gamma(2, 1), 1.5, 2.5),
    "poisson": (families.Poisson(), priors.Gamma(2, 1), 1.5, 2.5),
}
# η(θ), and A as a function of θ.
NATURAL = {
    "binomial": (families.Binomial(7), lambda t: mp.log(t / (1 - t)), lambda t: -7 * mp.log(1 - t)),
    "normal": (families.Normal(2), lambda t: t / 4, lambda t: t * t / 8),
    "exponential": (families.Exponential(), lambda t: -t, lambda t: -mp.log(t)),
    "poisson": (families.Poisson(), mp.log, lambda t: t),
    "geometric": (families.Geometric(), lambda t: mp.log(1 - t), lambda t: -mp.log(t)),
}


@pytest.mark.parametrize("name", NATURAL)
def test_theta2_and_w_keep_their_digits(name):
    family, eta, log_partition = NATURAL[name]
    pairs = np.array([[0.3, 0.3 + 1e-15], [0.3, 0.3001], [1e-9, 0.99], [2e-9, 1e-9], [0.999, 0.1]])
    found = jp.geometric_average(family, *pairs.T)
    with mp.workdps(70):
        for (a, b), theta2, log_w in zip(pairs.tolist(), found.theta2, found.log_w, strict=True):
            a, b = mp.mpf(a), mp.mpf(b)
            middle = (eta(a) + eta(b)) / 2
            exact = mp.findroot(
                lambda t, m=middle: eta(t) - m, (a, b), solver="bisect", maxsteps=999
            )
            rate = 2 * log_partition(exact) - log_partition(a) - log_partition(b)
            np.testing.assert_allclose([theta2, log_w], [float(exact), float(rate)], rtol=1e-14)


def test_an_average_needs_common_ground():
    assert jp.geometric_average(COIN, 0, 0.75).w == pytest.approx(0.25)
    with pytest.raises(ValueError, match="both theta0 and theta1"):
        jp.geometric_average(COIN, 0, 1)


@pytest.mark.parametrize("name", EXAMPLES)
def test_propositions_3_and_8(name):
    family, prior, theta0, theta1 = EXAMPLES[name]
    n, average = np.array([1, 7, 3000]), jp.geometric_average(family, theta0, theta1)
    forth = theory.log_symmetric_psi(family, prior, theta0, theta1, n)
    assert_accurate(forth, theory.log_symmetric_psi(family, prior, theta1, theta0, n))
    reduced = theory.log_symmetric_psi(family, prior, average.theta2, average.theta2, n)
    assert_accurate(forth, reduced + n * average.log_w)


@pytest.mark.parametrize("name", EXAMPLES)
def test_theorem_9_has_a_relative_error_of_order_1_over_n(name):
    family, prior, theta0, theta1 = EXAMPLES[name]
    problem, n = (family, prior, theta0, [theta0, theta1]), np.array([1e3, 1e4, 1e5])
    scaled = n * np.expm1(jp.log_psi(*problem, n) - jp.log_psi_asymptotic(*problem, n))
    assert (abs(scaled) > 0.01).all()
    np.testing.assert_allclose(scaled / scaled[:, -1:], 1, rtol=0.01)


def test_the_asymptote_under_transformations():
    def limit(theta0, n):
        return jp.log_psi_asymptotic(families.Normal(2), priors.Normal(0, 1), theta0, 1.0, n)

    slopes = jax.jit(jax.vmap(jax.grad(limit, (0, 1))))(np.array([0.5, 0.5]), np.array([8.0, -1]))
    np.testing.assert_allclose(slopes, [[-0.5 + 0.375 + 0.5, np.nan], [1 / 16 - 1 / 64, np.nan]])


@pytest.mark.parametrize(
    ("message", "prior", "theta0", "theta1"),
    [
        ("decay_rate", priors.Discrete([0.2, 0.5], [1, 1]), 0.2, 0.5),
        ("must be within", priors.Beta(1, 1), 0, 0.5),
        ("positive, continuous density", priors.Truncated(priors.Beta(1, 1), 0, 0.4), 0.3, 0.9),
        ("positive, continuous density", priors.Truncated(priors.Beta(1, 1), 0, 0.4), 0.4, 0.4),
    ],
)
def test_theorem_9_says_where_it_does_not_apply(message, prior, theta0, theta1):
    with pytest.raises(ValueError, match=message):
        jp.log_psi_asymptotic(COIN, prior, theta0, theta1, 10)


@pytest.mark.parametrize("family", [COIN, families.Poisson()])
def test_the_decay_rate_is_the_slope_of_log_psi(family, rng):
    atoms, theta1 = rng.uniform(0.05, 0.95, (40, 3)), rng.uniform(0.05, 0.95, 40)
    problem = family, priors.Discrete(atoms, [1, 2, 3]), atoms[:, 0], theta1
    rates = jp.decay_rate(*problem)
    np.testing.assert_allclose(rates, -jp.log_psi(*problem, 10**10) / 1e10, atol=2e-9)
    assert 5 < (rates > 1e-6).sum() < 35


@pytest.mark.parametrize("family", [COIN, families.Poisson()])
def test_the_decay_rate_of_close_atoms_is_their_chernoff_information(family):
    theta1 = 0.3 + np.geomspace(1e-14, 1e-9, 40)
    atoms = np.column_stack([np.full(40, 0.3), theta1, np.full(40, 0.9)])
    prior, middle = priors.Discrete(atoms, [1, 2, 3]), (0.3 + theta1) / 2
    variance = middle * (1 - middle) if family is COIN else middle
    got = jp.decay_rate(family, prior, atoms[:, 0], theta1)
    np.testing.assert_allclose(got, (theta1 - 0.3) ** 2 / (8 * variance), rtol=1e-12)
    assert not jp.decay_rate(family, prior, atoms[:, 0], theta1 - 0.1).any()


def test_the_decay_rate_at_the_edges():
    prior = priors.Discrete([0, 0.3, 0.6, 0.8], [1, 1, 1, 0])
    got = jp.decay_rate(COIN, prior, [0, 0, 0.6, 0.3, 0.8, 0.6], [0.5, 1, 0, 0.3, 0.5, 1])
    np.testing.assert_allclose(got, [np.log(2), np.inf, -np.log(0.4), 0, np.inf, 0], atol=1e-15)


def test_the_decay_rate_of_two_normal_atoms_and_its_hessian():
    def rate(atom):
        prior = priors.Discrete([0.0, atom], [1, 1])
        return jp.decay_rate(families.Normal(1), prior, 0.0, 3.0)

    # The data must look like the midpoint of the atoms: (3 − atom / 2)² / 2.
    got = [f(4.0) for f in (rate, jax.hessian(rate))]
    np.testing.assert_allclose(got, [0.5, 0.25], rtol=1e-12)


def test_the_rate_and_its_constant_in_d_dimensions():
    covariance = np.array([[2, 0.3], [0.3, 1]])
    normal = families.MultivariateNormal(covariance), priors.MultivariateNormal([0, 1], np.eye(2))
    categorical = families.Categorical(3), priors.Dirichlet([2, 0.5, 3])
    n, p = np.array([1e4, 1e5, 1e6]), np.array([0.2, 0.3, 0.5])
    for model, theta0, theta1, determinant in [
        (normal, [0.5, 0], [0.51, 0.02], 1 / 1.91),
        (categorical, p, [0.21, 0.3, 0.49], 1 / p.prod()),
    ]:
        limit = jp.log_psi_asymptotic(*model, theta0, theta0, n)
        assert_accurate(limit, np.log(np.sqrt(determinant) * n / (4 * np.pi)))
        problem = *model, theta0, [theta0, theta1]
        scaled = n * (jp.log_psi(*problem, n) - jp.log_psi_asymptotic(*problem, n))
        np.testing.assert_allclose(scaled / scaled[:, -1:], 1, rtol=0.01)


def test_the_projection_is_exact_just_for_an_exponential_family(rng):
    thetas = rng.uniform(0.02, 0.98, (2, 30))
    pairs = families.Curved(lambda t: [(1 - t) ** 2, 2 * t * (1 - t), t * t], 0, 1)
    found, exact = (jp.geometric_average(f, *thetas) for f in (pairs, families.Binomial(2)))
    np.testing.assert_allclose([found.theta2, found.log_w], [exact.theta2, exact.log_w], rtol=1e-11)
    assert found.distance.max() < 1e-28

    def linkage(t):
        return [(2 + t) / 4, (1 - t) / 2, t / 4]

    def projected(theta0, theta1):
        average = np.sqrt(np.multiply(linkage(theta0), linkage(theta1)))
        a, b, c = average
        theta2 = optimize.brentq(
            lambda t: a / (2 + t) - b / (1 - t) + c / t, 1e-9, 1 - 1e-9, xtol=1e-16
        )
        distance = special.kl_div(average / average.sum(), linkage(theta2)).sum()
        return theta2, distance

    family = families.Curved(linkage, 0, 1)
    found = jp.geometric_average(family, *thetas)
    assert found.distance.min() > 1e-20
    expected = np.array([projected(*pair) for pair in thetas.T])
    np.testing.assert_allclose([found.theta2, found.distance], expected.T, rtol=1e-11, atol=1e-15)
    slope = jax.grad(lambda t: jp.geometric_average(family, t, 0.9).theta2)(0.2)
    assert slope == pytest.approx((projected(0.20001, 0.9)[0] - projected(0.19999, 0.9)[0]) / 2e-5)


def test_the_nearest_of_many_passes_of_a_curve():
    def spiral(t):
        x, y = (0.1 + 0.02 * t) * jnp.cos(300 * t), (0.1 + 0.02 * t) * jnp.sin(300 * t)
        return [1 / 3 + x, 1 / 3 + y, 1 / 3 - x - y]

    theta0, theta1 = 0.7 + np.array([-0.001, 0.001])
    average = np.sqrt(np.array(spiral(theta0)) * np.array(spiral(theta1)))
    grid = np.linspace(0, 1, 1_000_001)
    distances = stats.entropy(average[:, None], np.array(spiral(grid)))
    found = jp.geometric_average(families.Curved(spiral, 0, 1), theta0, theta1)
    assert found.theta2 == pytest.approx(grid[distances.argmin()], abs=1e-6)
    assert found.distance <= distances.min()


def test_the_negative_binomial_decays_as_its_geometric_parts_do():
    three, one = families.NegativeBinomial(3), families.Geometric()
    atoms = priors.Discrete([0.2, 0.5, 0.9], [1, 2, 3])

    def constants(family):
        log_w = jp.geometric_average(family, 0.2, 0.6).log_w
        return np.array(
            [jp.fisher_information(family, 0.2), log_w, jp.decay_rate(family, atoms, 0.2, 0.6)]
        )

    np.testing.assert_allclose(constants(three), 3 * constants(one), rtol=1e-13)
    problem = priors.Beta(2, 3), 0.2, 0.6
    got = jp.log_psi_asymptotic(three, *problem, 100)
    assert_accurate(got, jp.log_psi_asymptotic(one, *problem, 300))


def test_the_slopes_of_the_decay_rate_for_a_batch_under_jit():
    def rate(theta1):
        return jp.decay_rate(families.Normal(1), priors.Discrete([0, 4], [1, 1]), 0, theta1)

    # Data look like the midpoint of the atoms, until θ1 is so far that they look like θ1 − 4.
    found = jax.jit(jax.vmap(jax.value_and_grad(rate)))(np.array([1, 3, 9, np.nan]))
    np.testing.assert_allclose(found, [[0, 0.5, 20, np.nan], [0, 1, 4, np.nan]], rtol=1e-13)
