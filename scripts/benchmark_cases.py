"""What `benchmark_all.py` times."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpost as jp
from jaxpost import estimators, families, law, priors, theory

N = 100
SUM = 64  # About how many terms carry a sum or an integral at that n.
COIN, CAUCHY, FLAT, BETA = families.Bernoulli(), families.Cauchy(), priors.Flat(), priors.Beta(2, 3)
GAUSS, UNIT = families.Normal(1), priors.Normal(0, 1)
ATOMS = priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])
SIGNALS, JUMP = [[0.8, 0.2], [0.65, 0.35], [0.15, 0.85]], families.TwoLevel(1.5, 0.5)


class Case(NamedTuple):
    call: Callable[[Any, int], Any]
    """Of a θ between 0.3 and 0.7, or a batch of them, and of n."""
    terms: float
    """A rough count of the divisions that one problem needs."""
    n: int | None = N
    is_batched: bool = True
    has_gaps: bool = False
    """Whether NaN or ∞ in its result stands for something that does not exist."""


def single(call: Callable[[Any, int], Any], terms: float, n: int | None = N) -> Case:
    return Case(call, terms, n, is_batched=False)


@functools.cache
def sample(size: int, n: int, of_coins: bool) -> np.ndarray:
    x = np.random.default_rng(0).standard_cauchy((size, n))
    return 1.0 * (x > 0) if of_coins else x


def data(theta: Any, n: int, of_coins: bool = False) -> np.ndarray:
    return sample(np.size(theta), n, of_coins).reshape(*np.shape(theta), n)


@functools.cache
def own_density() -> priors.Density:
    return priors.Density(lambda theta: -jnp.cos(5 * theta), 0.1, 0.9)


def psi_cases() -> dict[str, Case]:
    """Each family with each kind of prior, at one n."""
    conjugates = {
        "Bernoulli": (COIN, BETA),
        "binomial": (families.Binomial(5), BETA),
        "geometric": (families.Geometric(), BETA),
        "Poisson": (families.Poisson(), priors.Gamma(2, 3)),
        "exponential": (families.Exponential(), priors.Gamma(2, 3)),
        "normal": (GAUSS, UNIT),
    }
    kinds = {
        "atoms": (lambda _: ATOMS, SUM),
        "conjugate": (lambda conjugate: conjugate, SUM),
        "flat": (lambda _: FLAT, SUM),
        "mixture": (lambda conjugate: priors.Mixture([ATOMS, conjugate], [1, 1]), SUM),
        "truncated": (lambda conjugate: priors.Truncated(conjugate, 0.1, 0.9), SUM * SUM),
        "own density": (lambda _: own_density(), SUM * SUM),
    }
    return {
        f"`log_psi`: {name}, {kind}": Case(
            lambda t, n, f=family, p=prior, c=conjugate: jp.log_psi(f, p(c), 0.2, t, n), terms
        )
        for name, (family, conjugate) in conjugates.items()
        for kind, (prior, terms) in kinds.items()
    }


def thirds(t: Any) -> np.ndarray:
    return np.stack([t, (1 - t) / 2, (1 - t) / 2], axis=-1)


def total_log_psi(t: Any, n: int) -> jax.Array:
    return jp.log_psi(COIN, ATOMS, 0.2, t, n).sum()


def belief(t: Any, n: int) -> law.PosteriorLaw:
    return jp.posterior_law(COIN, BETA, jp.Interval(0.5, 1), t, n)


def tables(n: int) -> list[law.FiniteLaw]:
    """With a tenth of the signals, as exact fractions grow with their number."""
    return [law.table_law(SIGNALS, [1, 1, 1], 0, truth, n // 10) for truth in (0, [1, 1, 1])]


DIE, FAIR, PLANE = families.Categorical(3), [1 / 3] * 3, np.eye(2)
LINKAGE = families.Curved(lambda t: [(2 + t) / 4, (1 - t) / 2, t / 4], 0, 1)

CASES = psi_cases() | {
    "`log_psi`: categorical, Dirichlet": Case(
        lambda t, n: jp.log_psi(DIE, priors.Dirichlet([1, 2, 3]), FAIR, thirds(t), n), 3 * SUM
    ),
    "`log_psi`: categorical, atoms": Case(
        lambda t, n: jp.log_psi(
            DIE, priors.Discrete([FAIR, thirds(0.5)], [1, 1]), FAIR, thirds(t), n
        ),
        SUM * SUM,
    ),
    "`log_psi`: curved, atoms": Case(lambda t, n: jp.log_psi(LINKAGE, ATOMS, 0.2, t, n), SUM * SUM),
    "`log_psi`: multivariate normal": Case(
        lambda t, n: jp.log_psi(
            families.MultivariateNormal(PLANE),
            priors.MultivariateNormal([0, 0], PLANE),
            [0, 0],
            thirds(t)[..., :2],
            n,
        ),
        8,
    ),
    "`psi`, a curve": Case(lambda t, n: jp.psi(COIN, ATOMS, 0.2, t, range(n + 1)), N * N / 2),
    "`grad` of `log_psi`": Case(lambda t, n: jax.grad(total_log_psi)(t, n), 2 * SUM),
    "`modes`": Case(lambda t, n: jp.modes(COIN, ATOMS, 0.2, t, n), N * N / 2),
    "`fisher_information`": Case(lambda t, _: jp.fisher_information(COIN, t), 1, None),
    "`geometric_average`": Case(lambda t, _: jp.geometric_average(COIN, 0.2, t), 8, None),
    "`log_psi_asymptotic`": Case(lambda t, n: jp.log_psi_asymptotic(COIN, BETA, 0.2, t, n), 32),
    "`log_symmetric_psi`": Case(lambda t, n: theory.log_symmetric_psi(COIN, BETA, 0.2, t, n), SUM),
    "`decay_rate`": Case(lambda t, _: jp.decay_rate(COIN, ATOMS, 0.2, t), SUM, None),
    "`curvature`": Case(lambda t, n: jp.curvature(COIN, BETA, 0.2, t, n), 3 * SUM),
    "`bounded_curvature`": Case(lambda t, n: jp.bounded_curvature(COIN, BETA, 0.2, t, n), 3 * SUM),
    "`log_concavity`": Case(lambda t, n: jp.log_concavity(COIN, BETA, 0.2, t, n), N * SUM),
    "`second_difference`": Case(lambda t, _: theory.second_difference(1e-11, t, 1, t), 1, None),
    "`normal_shape`": Case(
        lambda t, _: theory.normal_shape(GAUSS, UNIT, 0.2, t), SUM, None, has_gaps=True
    ),
    "`log_legendre`": Case(lambda t, n: theory.log_legendre(1 + t, n), N),
    "`turan_ratio`": Case(lambda t, n: theory.turan_ratio(1 + t, n), N),
    "`turan_excess`": Case(lambda t, n: theory.turan_excess(1 + t, n), N),
    "`turan_bound`": Case(lambda t, n: theory.turan_bound(np.ceil(n * t)), 1),
    "`log_binomial_squares`": Case(lambda t, n: theory.log_binomial_squares(t, 0.2, n), N),
    "`bessel_ratio`": Case(theory.bessel_ratio, N),
    "`bessel_ratio_bounds`": Case(theory.bessel_ratio_bounds, 4),
    "`posterior_law`: `mean`": Case(lambda t, n: belief(t, n).mean(), SUM * SUM),
    "`posterior_law`: `cdf`": Case(lambda t, n: belief(t, n).cdf(0.9), SUM * SUM),
    "`posterior_law`: `quantile`": Case(lambda t, n: belief(t, n).quantile(0.9), SUM * SUM),
    "`posterior`": Case(lambda t, n: jp.posterior(COIN, ATOMS, 0.2, data(t, n, True)), N),
    "`posterior_quantile`": Case(
        lambda t, n: jp.posterior_quantile(COIN, BETA, data(t, n, True), 0.1), SUM * SUM
    ),
    "`credible_interval`": Case(
        lambda t, n: jp.credible_interval(CAUCHY, FLAT, data(t, n)), 4 * N * SUM
    ),
    "`posterior_paths`": Case(lambda t, n: law.posterior_paths(0, COIN, ATOMS, 0.2, t, n), 8 * N),
    "`one_step`": Case(lambda t, n: law.one_step(COIN, ATOMS, 0.2, t, data(t, n, True)), N),
    "`v_factor`": Case(lambda t, _: law.v_factor(0.2, 0.5, t), 2, None),
    "`table_law`": single(lambda _, n: tables(n), 8 * N),
    "`table_posterior`": single(
        lambda _, n: law.table_posterior(SIGNALS, [1, 1, 1], [0, 1] * n), N
    ),
    "`stochastic_order`": single(lambda _, n: law.stochastic_order(*tables(n)), 8 * N),
    "`likelihood_ratio_order`": single(lambda _, n: law.likelihood_ratio_order(*tables(n)), 8 * N),
    "`increasing_convex_order`": single(
        lambda _, n: law.increasing_convex_order(*tables(n)), 8 * N
    ),
    "`evidence_probability`": Case(
        lambda t, n: jp.evidence_probability(COIN, BETA, 0.2, t, n, 10), N
    ),
    "`evidence_region`": single(lambda _, n: jp.evidence_region(COIN, BETA, 0.2, n, 10), N),
    "`sample_size`: Bernoulli": Case(
        lambda t, _: jp.sample_size(COIN, BETA, 0.2, t, 10, 0.8), N * N / 2, None
    ),
    "`sample_size`: normal": Case(
        lambda t, _: jp.sample_size(GAUSS, UNIT, 0, t, 10, 0.8), SUM * SUM, None
    ),
    "`certify`": single(lambda _, n: jp.certify(COIN, ATOMS, 0.2, 0.5, n), N * N / 2),
    "`posterior_mean`": Case(
        lambda t, n: estimators.posterior_mean(CAUCHY, FLAT, data(t, n)), N * SUM
    ),
    "`posterior_variance`": Case(
        lambda t, n: estimators.posterior_variance(CAUCHY, FLAT, data(t, n)), N * SUM
    ),
    "`summary`: Bernoulli": Case(lambda t, n: estimators.summary(COIN, BETA, data(t, n, True)), N),
    "`posterior_density`": Case(
        lambda t, n: estimators.posterior_density(CAUCHY, FLAT, data(t, n), 0.1), N * SUM
    ),
    "`rescaled_density`": Case(
        lambda t, n: estimators.rescaled_density(CAUCHY, FLAT, data(t, n), 0, 1), N * SUM
    ),
    "`maximum_likelihood`": Case(
        lambda t, n: estimators.maximum_likelihood(CAUCHY, data(t, n)), N * SUM
    ),
    "`sample`": Case(lambda t, n: estimators.sample(0, CAUCHY, 0.5, (np.size(t), n)), 8 * N),
    "`risk`, 1,000 replicates": single(
        lambda t, n: estimators.risk(0, CAUCHY, FLAT, t, n, 1000), 1000 * N * SUM
    ),
    "`estimators.psi`, 1,000 replicates": single(
        lambda t, n: estimators.psi(0, CAUCHY, FLAT, 0.2, t, n, 1000), 1000 * N * SUM
    ),
    "`expansion`": Case(lambda t, _: estimators.expansion(CAUCHY, FLAT, t), 8 * SUM, None),
    "`absolute_moment`": Case(lambda t, _: estimators.absolute_moment(CAUCHY, t, 3), SUM, None),
    "`hellinger`": single(lambda t, _: estimators.hellinger(JUMP, t, 0.01), 8 * SUM, None),
    "`rate`": single(lambda t, _: estimators.rate(JUMP, t), SUM * SUM, None),
    "`normalising_factor`": single(
        lambda t, n: estimators.normalising_factor(JUMP, t, n), SUM * SUM
    ),
    "`singularities`, `rate_of_singularities`": single(
        lambda t, _: estimators.rate_of_singularities(estimators.singularities(JUMP, t)),
        8 * SUM,
        None,
    ),
    "`condition_i`": single(
        lambda t, _: estimators.condition_i(JUMP, t, t + 0.1, 0.01), SUM * SUM, None
    ),
    "`condition_ii`": single(lambda t, _: estimators.condition_ii(JUMP, t, 0.5, 1), 8 * SUM, None),
    "`condition_iii`": single(
        lambda t, _: estimators.condition_iii(JUMP, t, 0.5, 1), SUM * SUM, None
    ),
    "`limit`, 1,000 draws": single(
        lambda t, _: estimators.limit(JUMP, t).sample(0, 1000), 8000 * SUM, None
    ),
}
