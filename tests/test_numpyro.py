import jax
import numpy as np
import pytest
from numpyro import distributions as dist
from oracles import assert_accurate
from scipy import stats

import jaxpost as jp
from jaxpost import families, priors

COIN = families.Bernoulli()
WEIGHTS = dist.Categorical(np.array([0.25, 0.75]))


@pytest.mark.parametrize(
    ("distribution", "prior"),
    [
        (dist.Beta(np.array([2.0, 3]), 5.0), priors.Beta([2, 3], 5)),
        (dist.Exponential(2.0), priors.Gamma(1, 2)),
        (dist.Normal(1.0, 2.0), priors.Normal(1, 2)),
        (dist.Dirichlet(np.array([1.0, 2, 3])), priors.Dirichlet([1, 2, 3])),
        (
            dist.MixtureSameFamily(WEIGHTS, dist.Delta(np.array([0.2, 0.7]))),
            priors.Discrete([0.2, 0.7], [0.25, 0.75]),
        ),
        (dist.Bernoulli(0.25), priors.Discrete([0, 1], [0.75, 0.25])),
        (
            dist.MixtureSameFamily(WEIGHTS, dist.Beta(np.array([2.0, 3]), 5.0)),
            priors.Mixture([priors.Beta(2, 5), priors.Beta(3, 5)], [0.25, 0.75]),
        ),
    ],
)
def test_what_the_library_has_becomes_its_own(distribution, prior):
    jax.tree.map(np.testing.assert_allclose, priors.from_numpyro(distribution), prior)


def test_a_density_ends_with_its_support():
    got = jp.log_psi(COIN, priors.from_numpyro(dist.Uniform(0.2, 0.6)), [0.3, 0.7], 0.5, [0, 9])
    known = priors.Truncated(priors.Beta(1, 1), 0.2, 0.6)
    assert_accurate(got, jp.log_psi(COIN, known, [0.3, 0.7], 0.5, [0, 9]), 1e-9)


def test_a_narrow_density_far_from_zero():
    prior = priors.from_numpyro(dist.StudentT(3.0, 500.0, 1e-3))
    got = jp.log_psi(families.Normal(1), prior, 500.001, 500, 0)
    assert_accurate(got, stats.t(3, 500, 1e-3).logpdf(500.001), 1e-9)


def test_a_transformed_law_has_the_support_of_its_base():
    shifted = dist.transforms.AffineTransform(0.7, -0.5)
    prior = priors.from_numpyro(dist.TransformedDistribution(dist.Beta(2.0, 3.0), shifted))
    np.testing.assert_allclose(prior.support(), [0.2, 0.7])
    assert priors.from_numpyro(dist.LogNormal(0.0, 1.0)).support() == (0, np.inf)


def test_bad_input():
    for distribution, message in [
        (dist.Poisson(2.0), "endless atoms"),
        (dist.Uniform(0.0, np.ones(2)), "use jax.vmap"),
        (stats.beta(1, 1), "must be NumPyro's"),
    ]:
        with pytest.raises(ValueError, match=message):
            priors.from_numpyro(distribution)
