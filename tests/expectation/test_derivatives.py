"""Gradients and Hessians against one-sided differences in 400 digits."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from oracles import bernoulli_psi

import jaxpost as jp
from jaxpost import families, priors

BERNOULLI = families.Bernoulli()


def differences(f, x):
    with mp.workdps(400):
        step, axes = mp.mpf(10) ** -150, range(len(x))

        def at(*moved):
            return f([mp.mpf(value) + step * moved.count(i) for i, value in enumerate(x)])

        here, once = at(), [at(i) for i in axes]
        gradient = [(value - here) / step for value in once]
        hessian = [
            [(at(i, j) - once[i] - once[j] + here) / step**2 for j in range(i + 1)] for i in axes
        ]
    return (
        float(here),
        np.array(gradient, float),
        np.array([[hessian[max(i, j)][min(i, j)] for j in axes] for i in axes], float),
    )


def assert_derivatives(f, exact, x, *extra):
    value, gradient, hessian = differences(exact, x)
    x, floor = np.array(x, float), 1e-10 * abs(value)
    np.testing.assert_allclose(jax.grad(f)(x, *extra), gradient, rtol=1e-9, atol=floor + 1e-14)
    rounding = 1e-14 * np.minimum.outer(*[np.abs(hessian).max(axis=0)] * 2)
    errors = np.abs(jax.hessian(f)(x, *extra) - hessian)
    np.testing.assert_array_less(errors, 1e-9 * np.abs(hessian) + floor + rounding + 1e-12)


def discrete_psi(x, n):
    return jp.psi(BERNOULLI, priors.Discrete(x[:3], x[3:6]), x[0], x[6], n)


@pytest.mark.parametrize(
    ("x", "n"),
    [
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 0.4], 30, id="ordinary"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 0.4], 0, id="no data"),
        pytest.param([0.2, 0.5, 0.85, 2, 0, 1, 0.5], 100, id="zero weight"),
        pytest.param([0.2, 0.5, 0.85, 2, 0, 1, 0.2], 300, id="zero weight far from the data"),
        pytest.param([0.2, 0.5, 0.85, 2, 0, 0, 0.3], 60, id="two zero weights"),
        pytest.param([0.2, 0.5, 0.85, 0, 1, 1, 0.4], 50, id="zero weight on theta0"),
        pytest.param([0.2, 0.5, 0.85, 2, 1e-60, 1, 0.2], 300, id="tiny weight"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 1 - 1e-12], 20, id="theta1 is nearly 1"),
        pytest.param([0.2, 0.5, 1 - 1e-12, 2, 1, 1, 0.9], 20, id="an atom is nearly 1"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 1e-14], 20, id="theta1 is 1e-14"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 1e-300], 20, id="theta1 is 1e-300"),
        pytest.param([1e-14, 0.5, 0.85, 2, 1, 1, 0.3], 20, id="theta0 is 1e-14"),
        pytest.param([1e-300, 0.5, 0.85, 2, 1, 1, 0.3], 20, id="theta0 is 1e-300"),
        pytest.param([1e-16, 0.5, 0.85, 2, 1, 1, 1e-16], 20, id="both are 1e-16"),
        pytest.param([0.2, 1e-200, 0.85, 2, 1, 1, 0.3], 20, id="an atom is 1e-200"),
        pytest.param([0.2, 0.5, 0.85, 1e-20, 1, 1, 0.2], 20, id="tiny weight on theta0"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 0], 20, id="theta1 is 0"),
        pytest.param([0.2, 0.5, 0.85, 2, 1, 1, 1], 20, id="theta1 is 1"),
        pytest.param([0, 0.5, 0.85, 2, 1, 1, 0.3], 20, id="theta0 is 0"),
        pytest.param([0, 0.5, 0.85, 2, 1, 1, 0], 20, id="both are 0"),
        pytest.param([0.4, 0, 1, 2, 1, 1, 0.4], 100, id="atoms at 0 and 1"),
    ],
)
def test_a_discrete_prior(x, n):
    def exact(x):
        def term(k):
            joint = [w * t**k * (1 - t) ** (n - k) for t, w in zip(x[:3], x[3:6], strict=True)]
            return mp.binomial(n, k) * x[6] ** k * (1 - x[6]) ** (n - k) * joint[0] / sum(joint)

        return mp.fsum(map(term, range(n + 1)))

    assert_derivatives(discrete_psi, exact, x, n)


def test_the_second_derivative_near_an_edge_under_jit():
    atoms, theta1 = [0.2, 0.5, 0.85], np.array([1e-6, 1e-14, 1e-16, 1e-250, 1 - 2.0**-52])

    def log_psi(theta1):
        return jp.log_psi(BERNOULLI, priors.Discrete(atoms, [1, 1, 1]), 0.2, theta1, 20)

    def exact(x):
        def log_marginal(k):
            return mp.log(mp.fsum(mp.mpf(t) ** k * (1 - mp.mpf(t)) ** (20 - k) for t in atoms))

        return mp.log(bernoulli_psi(log_marginal, 1, 0.2, x[0], 20))

    expected = [differences(exact, [x])[2].item() for x in theta1]
    got = jax.jit(jax.vmap(jax.grad(jax.grad(log_psi))))(theta1)
    np.testing.assert_allclose(got, expected, rtol=1e-8)
    assert got[1] == pytest.approx(-0.28236, abs=1e-5)


def test_a_mixed_derivative_beside_a_steep_slope_is_right_or_refused():
    def log_psi(weight, theta0, theta1):
        prior = priors.Discrete(jnp.array([theta0, 0.5, 0.85]), jnp.array([weight, 1, 1.3]))
        return jp.log_psi(BERNOULLI, prior, theta0, theta1, 6)

    mixed = jax.jacfwd(jax.jacfwd(log_psi), 2)
    # The posterior of θ0 is so small that it is proportional to its weight, whatever θ1 is.
    assert abs(mixed(2.0, 1e-4, 1.0)) < 1e-9
    assert not abs(mixed(2.0, 4e-15, 1.0)) > 1e-9


def test_an_atom_carries_the_derivative_of_theta0():
    prior = priors.Discrete([0.2, 0.5], [1, 1])
    assert jax.grad(lambda theta0: jp.log_psi(families.Normal(1), prior, theta0, 0.4, 9))(0.2) == 0


@pytest.mark.parametrize(
    "x",
    [
        [3, 8, 0.3, 0.4],
        [2, 2, 0.5, 0],
        [2, 3, 0.3, 1e-14],
        [1, 3, 1e-14, 0.3],
        [1, 3, 1e-100, 1e-100],
        [2, 1, 1 - 1e-14, 0.6],
    ],
)
def test_a_beta_prior(x):
    def exact(x):
        a, b, theta0, theta1 = x
        density = theta0 ** (a - 1) * (1 - theta0) ** (b - 1)
        return mp.log(
            bernoulli_psi(lambda k: mp.log(mp.beta(a + k, b + 9 - k)), density, theta0, theta1, 9)
        )

    assert_derivatives(
        lambda x: jp.log_psi(BERNOULLI, priors.Beta(x[0], x[1]), x[2], x[3], 9), exact, x
    )


def test_a_steep_slope_does_not_swamp_a_second_derivative():
    n, x = 10**8, np.array([2, 3, 0.5, 1e-14])

    def exact(x):
        a, b, theta0, theta1 = x

        def term(k):
            chance = mp.binomial(n, k) * theta1**k * (1 - theta1) ** (n - k)
            power = theta0 ** (a + k - 1) * (1 - theta0) ** (b + n - k - 1)
            return chance * power / mp.beta(a + k, b + n - k)

        return mp.log(mp.fsum(map(term, range(60))))

    got = jax.hessian(lambda x: jp.log_psi(BERNOULLI, priors.Beta(x[0], x[1]), x[2], x[3], n))(x)
    assert got[2, 2] == pytest.approx(differences(exact, x)[2][2, 2], rel=1e-12)


def test_a_users_family_refuses_a_second_derivative_that_an_edge_has_spoiled():
    class Counts(families.AbstractExponentialFamily):
        space, lattice, log_concave = families.Space(0, np.inf), True, True

        def natural(self, theta):
            return jnp.log(theta)

        def log_partition(self, eta):
            return jnp.exp(eta)

        def support(self, n):
            return 0, np.inf

        def log_base(self, n, u):
            return u * jnp.log(n) - gammaln(u + 1)

    def log_psi(theta1):
        return jp.log_psi(Counts(), priors.Discrete([0.2, 0.5], [1, 1]), 0.2, theta1, 5)

    def exact(x):
        chances = (mp.exp(-5 * x[0]) * (5 * x[0]) ** k / mp.factorial(k) for k in range(40))
        return mp.log(mp.fsum(p / (1 + 2.5**k * mp.exp(-1.5)) for k, p in enumerate(chances)))

    got = jax.vmap(jax.grad(jax.grad(log_psi)))(np.array([0.1, 1e-6, 1e-14]))
    expected = [differences(exact, [x])[2].item() for x in (0.1, 1e-6)]
    np.testing.assert_allclose(got, [*expected, np.nan], rtol=1e-7)


def test_the_general_evaluator_on_continuous_data():
    def closed(x):
        return jp.log_psi(families.Normal(x[0]), priors.Normal(x[1], x[2]), x[3], x[4], 50)

    def general(x):
        prior = priors.Mixture([priors.Normal(x[1], x[2])], [1])
        return jp.log_psi(families.Normal(x[0]), prior, x[3], x[4], 50)

    x = np.array([2, 0.5, 1.5, 0.3, 0.7])
    expected = jax.hessian(closed)(x)
    np.testing.assert_allclose(jax.jacrev(jax.jacrev(general))(x), expected, rtol=1e-9, atol=1e-11)


def test_the_ends_of_a_truncation_and_a_zero_mixture_weight():
    def f(x):
        slab = priors.Truncated(priors.Flat(), x[0], x[1])
        prior = priors.Mixture([priors.Discrete([0.5], [1]), slab], [1, x[2]])
        return jp.psi(BERNOULLI, prior, 0.5, 0.6, 12)

    def exact(x):
        def log_marginal(k):
            return mp.log(
                mp.mpf(0.5) ** 12 + x[2] * mp.betainc(k + 1, 13 - k, x[0], x[1]) / (x[1] - x[0])
            )

        return bernoulli_psi(log_marginal, 1, 0.5, 0.6, 12)

    for x in [0.2, 0.9, 0.7], [0.2, 0.9, 0.0]:
        np.testing.assert_allclose(
            jax.grad(f)(np.array(x)), differences(exact, x)[1], rtol=1e-9, atol=1e-13
        )


def test_gradients_broadcast_and_vmap(rng):
    x = np.column_stack(
        [rng.uniform(0.1, 0.9, (5, 3)), rng.uniform(0.1, 1, (5, 3)), rng.uniform(0.1, 0.9, 5)]
    )
    singly = np.array([jax.grad(discrete_psi)(row, 30) for row in x])
    np.testing.assert_allclose(
        jax.vmap(jax.grad(discrete_psi), (0, None))(x, 30), singly, rtol=1e-12
    )

    def total(x):
        return jp.psi(BERNOULLI, priors.Discrete(x[:, :3], x[:, 3:6]), x[:, 0], x[:, 6], 30).sum()

    np.testing.assert_allclose(jax.jit(jax.grad(total))(x), singly, rtol=1e-12)


def test_bad_input_under_grad_gives_nan():
    for x in [0.2, 0.5, 0.85, 2, -0.1, 1, 0.4], [0.2, 0.5, 0.85, 2, 1, 1, 1.5]:
        value, gradient = jax.value_and_grad(discrete_psi)(np.array(x), 30)
        assert np.isnan([value, *gradient]).all()


def test_a_derivative_that_overflows_spoils_no_other():
    x = np.array([0.2, 0.5, 0.85, 1, 0, 0, 0.5])
    # With all the weight on θ0, ∂ψ/∂w is minus the expected likelihood ratio.
    for n, expected in (200, -(2.21875**200)), (1000, -np.finfo(float).max):
        gradient = jax.jacfwd(discrete_psi)(x, n)
        assert gradient[5] == pytest.approx(expected, rel=1e-11)
        assert gradient[6] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("has_density", [True, False])
def test_a_rare_outcome(has_density):
    """With two outcomes, categorical data are coin tosses."""
    atoms = np.array([[0.2, 0.8], [0.6, 0.4]])
    prior = priors.Dirichlet([1, 3]) if has_density else priors.Discrete(atoms, [1, 1])

    def log_psi(x):
        theta0, theta1 = jnp.stack([x, 1 - x], axis=1)
        theta0 = theta0 if has_density else atoms[0]
        return jp.log_psi(families.Categorical(2), prior, theta0, theta1, 9)

    def exact(x):
        def log_marginal(k):
            if has_density:
                return mp.log(mp.beta(1 + k, 12 - k))
            return mp.log(mp.fsum(mp.mpf(p) ** k * (1 - mp.mpf(p)) ** (9 - k) for p in atoms[:, 0]))

        theta0, density = (x[0], (1 - x[0]) ** 2) if has_density else (0.2, 1)
        return mp.log(bernoulli_psi(log_marginal, density, theta0, x[1], 9))

    for x in [0.2, 0.4], [0.2, 1e-14], [1e-14, 0.4], [1e-100, 1e-100], [0.01, 0.03]:
        got = jax.jacfwd(jax.jacfwd(log_psi))(np.array(x))
        np.testing.assert_allclose(got, differences(exact, x)[2], rtol=1e-9, atol=1e-12)
