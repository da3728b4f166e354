import jax.numpy as jnp
import numpy as np
import pytest
from oracles import reference

from jaxpost import estimators, families, priors

FLAT, KNOWN = priors.Flat(), reference("estimators")


def singular(power, pure, point=0.0):
    """|z|^power at a point if `pure`, and otherwise a cusp with that power."""

    def log_density(z):
        log_gap = jnp.log(abs(z - point))
        return jnp.where(pure, power * log_gap, -jnp.exp(power * log_gap)) - z * z

    return families.Location(log_density, [point])


def by_rule(family, theta=0.0):
    return estimators.rate_of_singularities(estimators.singularities(family, theta))


def test_poles_jumps_and_zeros():
    shapes = np.array([0.1, 0.5, 1, 1.5, 1.9, 2, 2.1, 3])
    found = estimators.rate(families.ShiftedGamma(shapes), 0)
    rules = [by_rule(families.ShiftedGamma(shape)) for shape in shapes]
    for exponents in found.exponent, [rule.exponent for rule in rules]:
        np.testing.assert_allclose(exponents, 1 / np.minimum(shapes, 2), rtol=1e-3)
    assert (
        found.log_factor.tolist() == [rule.log_factor for rule in rules] == (shapes == 2).tolist()
    )
    assert [[x.kind for x in rule.deciding] for rule in rules[1:4]] == [
        ["pole"],
        ["jump"],
        ["zero"],
    ]


@pytest.mark.parametrize("point", [0.0, 0.3])
@pytest.mark.parametrize(
    ("power", "pure", "beta"),
    [
        (-0.6, 1.0, 0.4),
        (0.4, 1.0, 1.4),
        (0.25, 0.0, 1.5),
        (0.5, 0.0, 2),
        (0.75, 0.0, 2.5),
        (1.0, 0.0, 3),
    ],
)
def test_both_routes_agree_on_every_kind(power, pure, beta, point):
    family = singular(power, np.array(pure > 0), point)
    for found in estimators.rate(family, 0), by_rule(family):
        assert found.exponent == pytest.approx(1 / min(beta, 2), rel=5e-3)
        assert found.log_factor == (beta == 2)


def test_the_strength_of_a_cusp_is_that_of_its_hellinger_distance():
    family, step = singular(0.2, np.array(False)), 1e-12
    expected = estimators.limit(family, 0).process.strength * step**1.4 / 4
    assert estimators.hellinger(family, 0, step) == pytest.approx(expected, rel=0.02, abs=0)


def test_a_moving_jump_and_a_regular_family():
    for family, exponent in (families.TwoLevel(3, 1), 1), (families.Poisson(), 0.5):
        assert estimators.rate(family, 0.5).exponent == by_rule(family, 0.5).exponent == exponent


def test_the_normalising_factor():
    n = np.array([100, 1e8])
    got = estimators.normalising_factor(families.ShiftedGamma([1, 30]), 0, n)
    np.testing.assert_allclose(got[0], -0.5 / np.log1p(-1 / (8 * n)), rtol=1e-6)
    np.testing.assert_allclose(got[1], np.sqrt(n / 28), rtol=2e-3)


def test_conditions_i_to_iii():
    regular, jump = families.ShiftedGamma(9), families.ShiftedGamma(1)
    overlap, power = estimators.condition_i(jump, 0, [1, 30], 0.25)
    np.testing.assert_allclose([*overlap, power], [*np.exp([-1, -30]) / 2, 4 / 3], rtol=1e-9)
    t, u = np.array([0.2, 0.3]), np.array([1.0, -2])
    gaussian = ((t @ u) ** 2 - t @ u**2) / 2 / 7
    assert estimators.condition_ii(regular, 0, t, u, 1e8) == pytest.approx(gaussian, rel=1e-3)
    assert estimators.condition_ii(jump, 0, t, u) == pytest.approx(t @ u - 1, rel=1e-5)
    np.testing.assert_allclose(
        estimators.condition_iii(regular, 0, 1, 3, 1e8), [2 / 7, 4 / 7], 1e-3
    )


def student(freedom):
    return families.Location(lambda z: -(freedom + 1) / 2 * jnp.log1p(z * z / freedom))


LOCATIONS = {
    "cauchy": student(1.0),
    "t3": student(3.0),
    "t5": student(5.0),
    "logistic": families.Logistic(),
    "normal": families.Normal(1),
    "gumbel": families.Location(lambda z: -z - jnp.exp(-z)),
    "sech": families.Location(lambda z: -jnp.log(jnp.cosh(z))),
}


@pytest.mark.parametrize("name", LOCATIONS)
def test_the_second_order_risk_of_location_families(name):
    found, known = (
        estimators.expansion(LOCATIONS[name], FLAT, 0),
        KNOWN["location_fisher_and_C1"]["value"][name],
    )
    np.testing.assert_allclose(found, [0, known["C1"], known["I"]], rtol=1e-9, atol=1e-9)


def test_the_expansion_with_a_prior_and_a_curved_family():
    theta, family = (
        np.array([0.5, 3]),
        families.Curved(lambda t: [(2 + t) / 4, (1 - t) / 2, t / 4], 0, 1),
    )
    found = estimators.expansion(families.Exponential(), FLAT, theta)
    np.testing.assert_allclose(found[:2], [2 * theta, 10 * theta**2], rtol=1e-9)
    found, known = (
        estimators.expansion(family, priors.Beta([1, 3], [1, 2]), 0.5),
        KNOWN["curved_trinomial"]["value"],
    )
    np.testing.assert_allclose(
        found, [[case[key] for case in known.values()] for key in ("c", "c1", "I")], 1e-9
    )


def test_a_kink_has_no_expansion():
    with pytest.raises(ValueError, match="no kink"):
        estimators.expansion(families.Laplace(), FLAT, 0)


def test_a_kink_in_the_prior_has_none_either():
    lasso = priors.Density(lambda t: -abs(t), -np.inf, np.inf, [0])
    assert estimators.expansion(families.Normal(1), lasso, 1).bias == pytest.approx(-1)
    with pytest.raises(ValueError, match="smooth, positive density"):
        estimators.expansion(families.Normal(1), lasso, 0)


def test_theorem_4():
    known = KNOWN["normal_abs_moment"]["value"]
    got = estimators.absolute_moment(families.Normal(2), 0, [*map(float, known)])
    np.testing.assert_allclose(got, [2 ** float(p) * value for p, value in known.items()], 1e-13)
