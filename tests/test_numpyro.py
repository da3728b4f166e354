from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from oracles import assert_accurate
from scipy import integrate, stats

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


T, REAL = dist.transforms, dist.constraints.real
UNIFORM = stats.uniform(-0.3, 1.1)


def transformed(base, *transforms):
    return dist.TransformedDistribution(base, list(transforms), validate_args=False)


def folded(law):
    return lambda y: law.pdf(y) + law.pdf(-y)


def stated_density(prior, theta):
    """That of a Density or a mixture of them, with SciPy's integral, so that little compiles."""
    if isinstance(prior, priors.Mixture):
        parts = zip(prior.weights, prior.components, strict=True)
        return sum(weight * stated_density(part, theta) for weight, part in parts)
    level = prior.log_density(np.clip(0.5, prior.low, prior.high))
    density = jax.jit(lambda x: jnp.exp(prior.log_density(x) - level))
    ends = np.unique(np.clip([prior.low, *prior.breakpoints, prior.high], prior.low, prior.high))
    area = sum(integrate.quad(density, *pair, epsabs=0, epsrel=1e-11)[0] for pair in pairwise(ends))
    return np.where((prior.low <= theta) & (theta <= prior.high), density(theta), 0) / area


@pytest.mark.parametrize(
    ("distribution", "density"),
    [
        (dist.FoldedDistribution(dist.Uniform(-0.3, 0.8)), folded(UNIFORM)),
        (dist.FoldedDistribution(dist.Uniform(-0.8, -0.2)), stats.uniform(0.2, 0.6).pdf),
        (dist.FoldedDistribution(dist.Normal(1.0, 2.0)), folded(stats.norm(1, 2))),
        (dist.FoldedDistribution(dist.Gamma(2.0, 1.0)), stats.gamma(2).pdf),
        (
            dist.FoldedDistribution(transformed(dist.Beta(2.0, 3.0), T.AffineTransform(-0.3, 1.1))),
            folded(stats.beta(2, 3, -0.3, 1.1)),
        ),
        (
            transformed(dist.FoldedDistribution(dist.Uniform(-0.3, 0.8)), T.AffineTransform(1, -1)),
            lambda y: folded(UNIFORM)(1 - y),
        ),
        (
            transformed(dist.Normal(), T.ComposeTransform([T.AbsTransform(), T.PowerTransform(2)])),
            stats.chi2(1).pdf,
        ),
        (transformed(dist.Exponential(), T.ExpTransform().inv), stats.gumbel_l.pdf),
        (transformed(dist.Logistic(), T.SigmoidTransform()), stats.uniform.pdf),
        (dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2).pdf),
        (dist.LogUniform(0.1, 0.6), stats.loguniform(0.1, 0.6).pdf),
        (dist.TruncatedNormal(-40.0, 1.0, low=0.0), stats.truncnorm(40, np.inf, -40).pdf),
        (dist.Uniform(0.2, 0.6).mask(True).expand(()), stats.uniform(0.2, 0.4).pdf),
        (
            dist.ImproperUniform(dist.constraints.interval(0, 0.6), (), ()),
            stats.uniform(0, 0.6).pdf,
        ),
        (
            dist.MixtureSameFamily(
                WEIGHTS, dist.FoldedDistribution(dist.Uniform(np.array([-0.3, 0.2]), 0.8))
            ),
            lambda y: folded(UNIFORM)(y) / 4 + stats.uniform(0.2, 0.6).pdf(y) * 3 / 4,
        ),
        (
            transformed(
                dist.MixtureSameFamily(WEIGHTS, dist.Beta(np.array([2.0, 4.0]), 3.0)),
                T.AffineTransform(0, 0.8),
            ),
            lambda y: stats.beta([[2], [4]], 3, 0, 0.8).pdf(y).T @ [0.25, 0.75],
        ),
    ],
)
def test_the_law_of_what_is_drawn(distribution, density):
    theta = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    got = stated_density(priors.from_numpyro(distribution), theta)
    np.testing.assert_allclose(got, density(theta), rtol=1e-9)


def test_a_fold_plain_and_traced():
    def fold(low):
        return priors.from_numpyro(dist.FoldedDistribution(dist.Uniform(low, 0.8)))

    def parts(low):
        prior = fold(low)
        return jnp.append(jnp.exp(prior.log_density(theta)), prior.breakpoints)

    theta = np.array([0.1, 0.5])
    np.testing.assert_allclose(jp.psi(COIN, fold(-0.3), theta, 0.5, 0), [2 / 1.1, 1 / 1.1], 1e-9)
    np.testing.assert_allclose(jax.jit(parts)(-0.3), [2 / 1.1, 1 / 1.1, 0.3])
    np.testing.assert_allclose(jax.jit(jax.jacrev(parts))(-0.3), [2 / 1.21, 1 / 1.21, -1])


SPIKES = dist.MixtureSameFamily(WEIGHTS, dist.Delta(np.array([-0.2, 0.7])))


@pytest.mark.parametrize(
    ("distribution", "prior"),
    [
        (
            transformed(dist.Binomial(2, 0.5), T.AffineTransform(0.25, 0.25)),
            priors.Discrete([0.25, 0.5, 0.75], [0.25, 0.5, 0.25]),
        ),
        (dist.FoldedDistribution(SPIKES), priors.Discrete([0.2, 0.7], [0.25, 0.75])),
        (transformed(dist.Delta(0.0), T.SigmoidTransform()), priors.Discrete([0.5], [1])),
        (dist.Beta(2.0, 3.0).mask(np.array(True)), priors.Beta(2, 3)),
        (dist.RightCensoredDistribution(dist.Exponential(2.0), False), priors.Gamma(1, 2)),
        (dist.ImproperUniform(REAL, (), ()), priors.Flat()),
        (
            dist.MixtureGeneral(WEIGHTS, [dist.Delta(0.0), dist.Gamma(2.0, 3.0)], support=REAL),
            priors.Mixture([priors.Discrete([0], [1]), priors.Gamma(2, 3)], [0.25, 0.75]),
        ),
    ],
)
def test_atoms_and_wrappers(distribution, prior):
    jax.tree.map(np.testing.assert_allclose, priors.from_numpyro(distribution), prior)


def test_a_delta_at_a_vector():
    rows, family = np.array([[0.2, 0.8], [0.6, 0.4]]), families.Categorical(2)
    prior = priors.from_numpyro(dist.MixtureSameFamily(WEIGHTS, dist.Delta(rows, event_dim=1)))
    joint = rows * [[0.25], [0.75]]
    expected = rows[1] @ (joint[0] / joint.sum(axis=0))
    assert jp.psi(family, prior, rows[0], rows[1], 1) == pytest.approx(expected, rel=1e-11)
    single = priors.from_numpyro(dist.Delta(rows[0], event_dim=1))
    np.testing.assert_array_equal(single.atoms, rows[:1])
    for vectors in prior, single:
        with pytest.raises(ValueError, match="a vector"):
            jp.psi(COIN, vectors, 0.2, 0.5, 1)


@pytest.mark.parametrize(
    ("distribution", "name"),
    [
        (dist.ImproperUniform(dist.constraints.positive, (), ()), "ImproperUniform"),
        (dist.Beta(2.0, 3.0).mask(False), "MaskedDistribution"),
        (dist.LeftCensoredDistribution(dist.Normal(), True), "LeftCensoredDistribution"),
        (dist.Normal().expand((3,)), "ExpandedDistribution"),
        (transformed(dist.Normal(1.0), T.PowerTransform(2)), "PowerTransform"),
        (transformed(dist.Poisson(2.0), T.AffineTransform(0, 0.1)), "Poisson"),
        (dist.Delta(np.eye(2), event_dim=2), "Delta"),
    ],
)
def test_what_has_no_prior_is_refused_by_name(distribution, name):
    with pytest.raises(ValueError, match=name):
        priors.from_numpyro(distribution)
