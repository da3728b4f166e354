"""Estimates at very large and very small scales, and from data far from 0 or from the prior."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxpost import estimators, families, priors

FLAT, SCALES = priors.Flat(), np.array([1e-100, 1e-30, 1, 1e30, 1e100])


def assert_summary(got, mean, spread):
    np.testing.assert_array_less(abs(got[0] - mean), 1e-9 * spread + 2 * np.spacing(abs(mean)))
    np.testing.assert_allclose(got[1], spread, rtol=1e-9)


def test_any_unit_of_measurement():
    x, half_line = SCALES[:, None], priors.Truncated(FLAT, 0, np.inf)
    for prior in FLAT, half_line:
        got = estimators.summary(families.Exponential(), prior, x)
        assert_summary(got, 2 / SCALES, 2**0.5 / SCALES)
    got = estimators.summary(families.UniformScale(), FLAT, x / [1, 2, 3, 4])
    assert_summary(got, 1.5 * SCALES, 0.75**0.5 * SCALES)
    got = estimators.summary(families.Normal(SCALES), half_line, 0 * x)
    assert_summary(got, (2 / np.pi) ** 0.5 * SCALES, (1 - 2 / np.pi) ** 0.5 * SCALES)


def test_far_truncation():
    # So far out, the posterior is exponential but for one part in the square of the distance.
    x = np.array([[1e6], [1e12], [1e30]])
    width = 1 / (x[:, 0] - 1000)

    def summary(x):
        return estimators.summary(families.Normal(1), priors.Truncated(FLAT, 0, 1000), x)

    for got in summary(x), jax.jit(summary)(x):
        assert_summary(got, 1000 - width, width)


def test_far_data_with_exponential_tails():
    far = np.array([1e6, 1e12, 1e30])
    x = np.stack([far, 2 * far], axis=1)
    assert_summary(estimators.summary(families.ShiftedGamma(1), FLAT, x), far - 0.5, 0.5)
    # Each observation only tilts the prior, however far away it is.
    assert_summary(estimators.summary(families.Logistic(), priors.Normal(0, 1), x), 2, 1)
    density = estimators.posterior_density(families.Logistic(), priors.Normal(0, 1), x, 2)
    np.testing.assert_allclose(density, (2 * np.pi) ** -0.5, rtol=1e-9)


def test_uniform_data_far_from_zero():
    far = np.array([2.0**52, 1e17, 1e200])
    assert_summary(
        estimators.summary(families.UniformLocation(), FLAT, far[:, None]), far, 12**-0.5
    )


def test_digits_that_are_not_there_are_refused():
    with pytest.raises(ValueError, match="lost in rounding"):
        estimators.posterior_mean(families.Location(lambda z: -z * z / 2), FLAT, [-1e7, 1e7])
    with pytest.raises(ValueError, match="variance must be at most"):
        estimators.summary(families.Exponential(), FLAT, [1e-200])


def test_booleans_are_bernoulli_data():
    def estimate(x):
        return estimators.posterior_mean(families.Bernoulli(), FLAT, x)

    x = [True, False, True]
    for got in estimate(x), estimate(np.array(x)), jax.jit(estimate)(np.array(x)):
        assert got == pytest.approx(0.6, rel=1e-14)
    with pytest.raises(ValueError, match="sigma must hold real numbers"):
        families.Normal(True)


def test_normal_data_far_from_zero():
    family, far, x = families.Normal(1), 1e15, np.array([0.125, 0.5, 2.0])
    prior, variance = priors.Normal(far + 1, 1), 1 / 4
    mean = (x.sum() + 1) * variance
    assert_summary(estimators.summary(family, prior, far + x), far + mean, variance**0.5)
    density = estimators.posterior_density(family, prior, far + x, far + 0.25)
    assert density == pytest.approx(stats.norm(mean, variance**0.5).pdf(0.25), rel=1e-9)
    found = estimators.risk(0, family, prior, far, 399, 500)
    assert abs(found.value - 1 / 400) < 4 * found.standard_error


def test_a_risk_without_a_standard_error_is_refused():
    for family, n in (families.Cauchy(), 2), (families.Exponential(), 2):
        with pytest.raises(ValueError, match="so heavy a tail"):
            estimators.risk(0, family, FLAT, 1, n, 2000)
    assert estimators.risk(0, families.ShiftedGamma(0.2), FLAT, 0, 5, 2000).value > 0
