import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpost as jp
from jaxpost import families

THETA = np.array([1e-12, 0.03, 0.5, 0.9, 1 - 1e-12])
CLOSED_FORMS = {
    "bernoulli": (families.Bernoulli(), 1 / (THETA * (1 - THETA))),
    "binomial": (families.Binomial([[3], [10**9]]), np.array([[3], [1e9]]) / THETA / (1 - THETA)),
    "poisson": (families.Poisson(), 1 / THETA),
    "geometric": (families.Geometric(), 1 / (THETA**2 * (1 - THETA))),
    "exponential": (families.Exponential(), 1 / THETA**2),
    "normal": (families.Normal(1e-30), 1e60 + 0 * THETA),
    "cauchy": (families.Cauchy(), 1 / 2 + 0 * THETA),
    "laplace": (families.Laplace(), 1 + 0 * THETA),
    "logistic": (families.Logistic(), 1 / 3 + 0 * THETA),
    "gumbel": (families.Location(lambda z: -z - jnp.exp(-z)), 1 + 0 * THETA),
    "underflowing": (families.Location(lambda z: jnp.log(jnp.exp(-z * z / 8))), 1 / 4 + 0 * THETA),
    "linkage": (
        families.Curved(lambda t: [(2 + t) / 4, (1 - t) / 2, t / 4], 0, 1),
        1 / (4 * (2 + THETA)) + 1 / (2 * (1 - THETA)) + 1 / (4 * THETA),
    ),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms(name):
    family, expected = CLOSED_FORMS[name]
    np.testing.assert_allclose(jp.fisher_information(family, THETA), expected, rtol=1e-11)


def test_matrices():
    theta = np.array([[0.2, 0.3, 0.1, 0.4], [1e-9, 0.5, 0.25, 0.25 - 1e-9]])
    expected = [np.diag(1 / p[:-1]) + 1 / p[-1] for p in theta]
    np.testing.assert_allclose(jp.fisher_information(families.Categorical(4), theta), expected)
    covariance = np.array([[2, 0.3, 0], [0.3, 1, -0.05], [0, -0.05, 0.01]])
    got = jp.fisher_information(families.MultivariateNormal(covariance), [0, 1e9, -3])
    np.testing.assert_allclose(got, np.linalg.inv(covariance), rtol=1e-12)


def test_derivatives():
    slopes = jax.vmap(jax.grad(jax.grad(lambda t: jp.fisher_information(families.Bernoulli(), t))))
    theta = np.array([0.3, 0.5, 1.5])
    np.testing.assert_allclose(slopes(theta), [2 / 0.3**3 + 2 / 0.7**3, 32, np.nan], rtol=1e-12)


def test_a_shifted_gamma_has_information_only_above_shape_2():
    def information(shape):
        return jp.fisher_information(families.ShiftedGamma(shape), 0.0)

    shapes = np.array([0.5, 1, 1.5, 2, 2.05, 3, 400])
    values, slopes = jax.vmap(jax.value_and_grad(information))(shapes)
    expected = np.where(shapes > 2, 1, np.nan) / np.where(shapes > 2, shapes - 2, 1)
    np.testing.assert_allclose(values, expected, rtol=1e-9)
    np.testing.assert_allclose(slopes, -(expected**2), rtol=1e-7)


def two_levels(step, power, scale):
    """exp(−|z|^power), which is 1 + step times as high from z = 0.7 on. Nothing is declared."""
    return families.Location(
        lambda z: jnp.where(z > 0.7, jnp.log1p(step), 0.0) - jnp.abs(z / scale) ** power
    )


def test_a_users_density():
    got = [jp.fisher_information(two_levels(0.0, 2.0, s), 5.0) for s in (1e-3, 1.0, 1e4)]
    np.testing.assert_allclose(got, [2e6, 2, 2e-8], rtol=1e-9)


@pytest.mark.parametrize(
    "family",
    [
        families.UniformLocation(),
        families.UniformScale(),
        two_levels(1e-4, 2.0, 1.0),
        families.Location(lambda z: jnp.where(abs(z) < 9, -z * z / 2, -jnp.inf)),
        two_levels(0.0, 0.4, 1.0),
    ],
)
def test_jumps_and_sharp_cusps_are_refused(family):
    with pytest.raises(ValueError, match="a jump, a pole"):
        jp.fisher_information(family, 1.0)


def test_an_end_of_the_range_is_refused():
    with pytest.raises(ValueError, match=r"no Fisher information at an end .* at index \[1\]"):
        jp.fisher_information(families.Poisson(), [1, 0])
