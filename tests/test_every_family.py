"""Every registered family through every function, plain and under `jit`, against SciPy.

A function that does not suit a family must refuse it. A new family needs one line in `CASES`.
Each function has one prior, and all calls have the same shapes, so that few programs compile.
"""

import functools
import itertools
import json
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import jaxpost as jp
from jaxpost import estimators, families, priors
from jaxpost.families import _registry
from jaxpost.numerics import Split


class Clumped(families.AbstractExponentialFamily):
    """A user's own family: negative binomial counts with mean θ."""

    size: float
    space, lattice, log_concave = families.Space(0, jnp.inf), True, True

    def natural(self, theta):
        return -jnp.log1p(self.size / theta)

    def log_partition(self, eta):
        return -self.size * jnp.log(-jnp.expm1(eta))

    def support(self, n):
        return 0, jnp.inf

    def log_base(self, n, u):
        return gammaln(u + n * self.size) - gammaln(u + 1) - gammaln(n * self.size)


def two_level(theta):
    return stats.rv_histogram(([3, 1], [0, theta, 1]), density=True)()


class Case(NamedTuple):
    arguments: dict
    law: Callable
    """From θ, and n if there is a sufficient statistic, to SciPy's law of that or of one x."""
    x: list
    exponent: float = 1 / 2
    """Of the rate of estimation. It is 1/2 just where there is Fisher information."""


COUNTS, SPREAD, ABOVE = [0, 1, 3], [-0.4, 0.3, 1.9], [0.7, 0.8, 2.1]
CASES = {
    "bernoulli": Case({}, lambda t, n=1: stats.binom(n, t), [0, 1, 1]),
    "binomial": Case({"trials": 3}, lambda t, n=1: stats.binom(3 * n, t), COUNTS),
    "poisson": Case({}, lambda t, n=1: stats.poisson(n * t), [0, 1, 1]),
    "normal": Case({"sigma": 0.5}, lambda t, n=1: stats.norm(t, 0.5 / n**0.5), SPREAD),
    "exponential": Case({}, lambda t, n=1: stats.gamma(n, scale=1 / t), ABOVE),
    "geometric": Case({}, lambda t, n=1: stats.nbinom(n, t), COUNTS),
    "negativebinomial": Case({"successes": 3}, lambda t, n=1: stats.nbinom(3 * n, t), COUNTS),
    "clumped": Case({"size": 2.5}, lambda t, n=1: stats.nbinom(2.5 * n, 2.5 / (2.5 + t)), COUNTS),
    "categorical": Case({"categories": 3}, lambda t, n=1: stats.multinomial(n, t), [0, 1, 1]),
    "cauchy": Case({}, stats.cauchy, SPREAD),
    "laplace": Case({}, stats.laplace, SPREAD),
    "logistic": Case({}, stats.logistic, SPREAD),
    "uniformlocation": Case({}, lambda t: stats.uniform(t - 0.5), [0.2, 0.3, 0.6], 1),
    "uniformscale": Case({}, lambda t: stats.uniform(0, t), [0.05, 0.1, 0.15], 1),
    "shiftedexponential": Case({}, stats.expon, ABOVE, 1),
    "shiftedgamma": Case({"shape": 5}, lambda t: stats.gamma(5, t), [3.7, 4.8, 5.1]),
    "twolevel": Case({"below": 3, "above": 1}, two_level, [0.1, 0.3, 0.8], 1),
}
CLASSES = {kind: x for kind, x in families.registry.items() if families.is_built_in(x)}
CLASSES[Clumped.kind] = Clumped

ATOMS, WEIGHTS = np.array([0.2, 0.5, 0.85]), np.array([20, 1, 10]) / 31
N, SIZES = 6, np.arange(9)
BETA, DENSITY = priors.Beta(2, 3), stats.beta(2, 3).pdf


def kinds(base=families.AbstractModel):
    return [kind for kind, x in CLASSES.items() if issubclass(x, base)]


EXPONENTIAL, SUMMABLE = kinds(families.AbstractFamily), kinds(families.AbstractSummable)
SCALAR = [kind for kind, x in CLASSES.items() if not x.event_rank]
REGULAR = [kind for kind in SCALAR if kind not in CASES or CASES[kind].exponent == 1 / 2]


def for_each(chosen):
    return pytest.mark.parametrize("subject", [pytest.param(subject_of(x), id=x) for x in chosen])


@pytest.fixture(autouse=True, scope="module")
def _registered():
    families.register(Clumped)
    yield
    del _registry._registry[Clumped.kind]


class Subject:
    """A family, and brute-force answers about it. θ0 and θ1 are the first two atoms."""

    def __init__(self, kind):
        self.kind, (arguments, law, x, self.exponent) = kind, CASES[kind]
        self._law = functools.cache(law)  # SciPy takes a millisecond to make one.
        self.table, self.family = {"kind": kind, **arguments}, CLASSES[kind](**arguments)
        self.x, self.atoms = np.array(x, float), ATOMS
        if self.family.event_rank:
            self.atoms = np.stack([ATOMS, (1 - ATOMS) / 4, (1 - ATOMS) * 3 / 4], axis=1)
        self.prior, self.thetas = priors.Discrete(self.atoms, WEIGHTS), tuple(self.atoms[:2])
        self.problem = self.family, self.prior, *self.thetas
        self.is_count = hasattr(self.law(self.atoms[0]), "pmf")

    def law(self, theta, *n):
        return self._law(tuple(theta) if np.ndim(theta) else float(theta), *n)

    def log_density(self, u, theta, *n):
        law = self.law(theta, *n)
        return law.logpmf(u) if self.is_count else law.logpdf(u)

    def nodes(self, theta, *n):
        """Values of the statistic, and the probability that each stands for."""
        law = self.law(theta, *n)
        if self.family.event_rank:
            u = np.array(
                [k for k in itertools.product(range(n[0] + 1), repeat=3) if sum(k) == n[0]]
            )
            return u, law.pmf(u)
        if self.is_count:
            u = np.arange(min(law.support()[1], 1000) + 1)
            return u, law.pmf(u)
        # The tanh-sinh rule, over the probability that lies beyond u on either side of the median.
        steps = np.linspace(-3.2, 3.2, 801)
        tails = special.expit(np.pi * np.sinh(steps)) / 2
        weights = np.pi * np.cosh(steps) * tails * (1 - 2 * tails) * (steps[1] - steps[0])
        return np.append(law.ppf(tails), law.isf(tails)), np.tile(weights, 2)

    def log_odds(self, u, n, weights=WEIGHTS):
        """Of θ0, given the statistic."""
        logs = np.array([self.log_density(u, atom, n) for atom in self.atoms]).T
        return np.log(weights[0]) + logs[..., 0] - special.logsumexp(logs[..., 1:], -1, weights[1:])

    def expect(self, f, n):
        """The mean under θ1 of a function of the posterior of θ0."""
        u, chances = self.nodes(self.thetas[1], n)
        return chances @ f(special.expit(self.log_odds(u, n)))

    def chance_above(self, log_odds, n, truth, weights=WEIGHTS):
        """θ0 is the least atom, so its odds are monotone in the statistic."""
        u, chances = self.nodes(truth, n)
        is_above = self.log_odds(u, n, weights) > log_odds
        if self.is_count or is_above.all() or not is_above.any():
            return chances @ is_above
        cut = optimize.brentq(lambda x: self.log_odds(x, n, weights) - log_odds, u.min(), u.max())
        return self.law(truth, n).cdf(cut) if is_above[u.argmin()] else self.law(truth, n).sf(cut)

    @functools.cached_property
    def log_psi(self):
        return np.log([WEIGHTS[0], *(self.expect(lambda q: q, n) for n in SIZES[1:])])

    def information(self, theta, step=1e-5):
        u, chances = self.nodes(theta)
        is_kept = chances > 1e-13  # A difference at the others could step out of the support.
        below, above = (self.log_density(u[is_kept], theta + x) for x in (-step, step))
        return chances[is_kept] @ np.nan_to_num((above - below) / (2 * step)) ** 2

    def likelihood(self, theta):
        return np.exp(self.log_density(self.x, theta).sum())

    @functools.cached_property
    def _cuts(self):
        """All the θ at which a likelihood here can jump or have a kink."""
        return np.unique(np.clip([0, 1, *self.x, *self.x - 0.5, *self.x + 0.5], 0, 1))

    def integral(self, f=np.ones_like, high=1.0):
        """Of f(θ) times the likelihood times the Beta density, up to `high`."""
        cuts = [*self._cuts[self._cuts < high], high]

        def integrand(thetas):
            return f(thetas) * DENSITY(thetas) * [*map(self.likelihood, thetas)]

        return sum(integrate.fixed_quad(integrand, *x, n=40)[0] for x in itertools.pairwise(cuts))

    def cdf(self, theta):
        return self.integral(high=theta) / self.integral()


subject_of = functools.cache(Subject)


def check(function, *arguments, expected, rtol=1e-9, atol=0.0):
    """Plain, and with every argument traced."""
    for call in function, jax.jit(function):
        assert_allclose(np.hstack(jax.tree.leaves(call(*arguments))), expected, rtol, atol)


@for_each(EXPONENTIAL)
def test_the_statistic_and_its_likelihood(subject):
    family, law, others = subject.family, subject.law(0.3, 12), np.array([0.01, 0.31, 0.9])
    u = law.ppf([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])

    @jax.jit
    def computed(u):
        ratios = family.likelihood(0.3, 12.0, Split(u)).ratio(Split(others[:, None]))
        probability = family.probability(0.3, 12.0, Split(u))
        return probability.to_log(), ratios.to_log(), family.statistic(0.3, 12.0)

    probability, ratios, statistic = computed(u)
    logs = [subject.log_density(u, theta, 12) for theta in (0.3, *others)]
    assert_allclose(probability, logs[0], atol=1e-13)
    assert_allclose(ratios, logs[1:] - logs[0], atol=1e-12)
    assert_allclose(statistic, [*law.support(), law.mean(), law.std()])


@for_each(SUMMABLE)
def test_psi_and_its_modes(subject):
    logs, tolerance = subject.log_psi, subject.family.accuracy
    check(lambda *x: jp.log_psi(*x, SIZES), *subject.problem, expected=logs, rtol=0, atol=tolerance)
    check(lambda *x: jp.psi(*x, SIZES), *subject.problem, expected=np.exp(logs))

    def turns(*problem):
        found = jp.modes(*problem, SIZES[-1])
        return found.is_maximum[1:-1], found.undecided

    is_mode = (logs[1:-1] > logs[:-2]) & (logs[1:-1] > logs[2:])
    check(turns, *subject.problem, expected=[*is_mode, 0])


@for_each(SUMMABLE)
def test_curvature(subject):
    bends = np.diff(subject.log_psi, 2)
    check(lambda *x: jp.curvature(*x, SIZES[1:-1]), *subject.problem, expected=bends, rtol=1e-6)
    found = jp.log_concavity(*subject.problem, SIZES[-1])
    assert found.violations == [n for n in SIZES[2:-1] if bends[n - 1] > 0]


@for_each(REGULAR)
def test_fisher_information(subject):
    expected = subject.information(0.4)
    check(jp.fisher_information, subject.family, 0.4, expected=expected, rtol=1e-4)


@for_each(EXPONENTIAL)
def test_the_geometric_average_and_the_asymptote(subject):
    family, thetas, x = subject.family, subject.thetas, subject.x
    log_product = sum(subject.log_density(x, theta) for theta in thetas)

    def log_w(theta):
        return log_product - 2 * subject.log_density(x, theta)

    theta2 = optimize.brentq(lambda theta: np.diff(log_w(theta)[::2])[0], *thetas, xtol=1e-15)
    expected = theta2, log_w(theta2)[0], 0
    check(jp.geometric_average, family, *thetas, expected=expected)

    root = (subject.information(theta2) * N / (4 * np.pi)) ** 0.5
    expected = np.log(DENSITY(thetas[0]) / DENSITY(theta2) * root) + N * expected[1]
    check(
        lambda *x: jp.log_psi_asymptotic(*x, N), family, BETA, *thetas, expected=expected, rtol=1e-7
    )


@for_each(EXPONENTIAL)
def test_decay_rate(subject):
    def cost(theta):
        u, chances = subject.nodes(theta)
        own = subject.log_density(u, theta)
        divergences = [chances @ (own - subject.log_density(u, atom)) for atom in ATOMS]
        return divergences[0] + divergences[1] - min(divergences)

    least = optimize.minimize_scalar(cost, bracket=(0.2, 0.35, 0.5), tol=1e-12).fun
    check(jp.decay_rate, *subject.problem, expected=least, rtol=1e-8)


@for_each(EXPONENTIAL)
def test_the_law_of_the_posterior(subject):
    def summary(*problem):
        law = jp.posterior_law(*problem, N)
        return law.mean(), law.sf(0.6), law.cdf(0.6)

    above = subject.chance_above(special.logit(0.6), N, subject.thetas[1])
    check(summary, *subject.problem, expected=[np.exp(subject.log_psi[N]), above, 1 - above])


@for_each(EXPONENTIAL)
def test_power_and_sample_size(subject):
    design = subject.family, *subject.thetas, subject.thetas[0]
    sizes, even = np.arange(1, 61), np.array([1.0, 1.0, 0.0])
    powers = np.array([subject.chance_above(np.log(3), n, design[-1], even) for n in sizes])
    check(lambda *x: jp.evidence_probability(*x, N, 3), *design, expected=powers[N - 1])

    def plan(*design):
        found = jp.sample_size(*design, factor=3, power=0.7, lookahead=0)
        return found.n, found.probability

    first = np.argmax(powers >= 0.7)
    check(plan, *design, expected=[sizes[first], powers[first]])


@for_each(SCALAR)
def test_the_posterior_given_data(subject):
    arguments, mass = (subject.family, BETA, subject.x), subject.integral()
    mean = subject.integral(lambda theta: theta) / mass
    variance = subject.integral(lambda theta: (theta - mean) ** 2) / mass
    check(estimators.posterior_mean, *arguments, expected=mean)
    check(estimators.posterior_variance, *arguments, expected=variance, rtol=1e-8)
    density = DENSITY(0.4) * subject.likelihood(0.4) / mass
    check(estimators.posterior_density, *arguments, 0.4, expected=density)


@for_each(SCALAR)
def test_the_posterior_of_a_hypothesis(subject):
    def chance(family, prior, x):
        return jp.posterior(family, prior, jp.Interval(0, 0.4), x)

    check(chance, subject.family, BETA, subject.x, expected=subject.cdf(0.4))


@for_each(SCALAR)
def test_quantiles_and_credible_intervals(subject):
    arguments, levels = (subject.family, BETA, subject.x), np.array([0.1, 0.9])
    ends = np.asarray(jp.posterior_quantile(*arguments, levels))
    assert_allclose([*map(subject.cdf, ends)], levels, 1e-8)
    check(jp.credible_interval, *arguments, 0.8, expected=ends)


@for_each(SCALAR)
def test_the_rate_of_estimation(subject):
    assert estimators.rate(subject.family, 0.4).exponent == pytest.approx(subject.exponent)


@for_each([kind for kind in SCALAR if kind != "clumped"])
def test_samples(subject):
    x, law = np.asarray(estimators.sample(0, subject.family, 0.4, (4000,))), subject.law(0.4)
    # By the Dvoretzky–Kiefer–Wolfowitz inequality, a right sampler fails with a chance of 1e-4.
    places = law.ppf(np.linspace(0.01, 0.99, 99))
    assert_allclose((x[:, None] <= places).mean(axis=0), law.cdf(places), atol=0.035)


@for_each(CLASSES)
def test_files_state_it(subject, tmp_path):
    values = ",".join(str(x) for key, x in subject.table.items() if key != "kind")
    assert jp.files.build_family(f"{subject.kind}:{values}") == subject.family
    assert jp.files.describe("family", subject.family) == subject.table
    assert repr(subject.family).startswith(f"{type(subject.family).__name__}(")
    assert "f64" not in repr(subject.family)


def table_of(subject, **changes):
    prior = {"kind": "discrete", "atoms": subject.atoms.tolist(), "weights": [20, 1, 10]}
    thetas = {f"theta{i}": theta.tolist() for i, theta in enumerate(subject.thetas)}
    return {"family": subject.table, "prior": prior, **thetas, "n_max": 8} | changes


@for_each(SUMMABLE)
def test_the_command(subject, run, tmp_path):
    (tmp_path / "problem.json").write_text(json.dumps(table_of(subject)))
    assert_allclose(json.loads(run("psi problem.json --json")[1])["log_psi"], subject.log_psi, 1e-9)


@for_each(EXPONENTIAL)
def test_scans_and_certificates(subject, tmp_path):
    spec = table_of(subject, theta1="truth", axes={"truth": [0.5]}, columns=["curve"])
    jp.scan(spec, tmp_path, progress=False)
    (row,) = pd.read_parquet(tmp_path).itertuples()
    assert_allclose(row.curve, subject.log_psi, 1e-9)
    proof = jp.certify(*jp.problem_at(tmp_path, {"truth": 0.5}))
    assert (proof.count, proof.proved) == (row.modes, bool(subject.family.proved_as))


def with_design(function, *more):
    return lambda x: function(x.family, *x.thetas, x.thetas[0], *more)


REFUSALS = {
    "psi": (SUMMABLE, lambda x: jp.psi(*x.problem, N)),
    "modes": (SUMMABLE, lambda x: jp.modes(*x.problem, N)),
    "curvature": (SUMMABLE, lambda x: jp.curvature(*x.problem, N)),
    "fisher_information": ([*REGULAR, *SUMMABLE], lambda x: jp.fisher_information(x.family, 0.4)),
    "geometric_average": (SUMMABLE, lambda x: jp.geometric_average(x.family, *x.thetas)),
    "log_psi_asymptotic": (SUMMABLE, lambda x: jp.log_psi_asymptotic(x.family, BETA, *x.thetas, N)),
    "decay_rate": (EXPONENTIAL, lambda x: jp.decay_rate(*x.problem)),
    "posterior_law": (EXPONENTIAL, lambda x: jp.posterior_law(*x.problem, N)),
    "evidence_probability": (EXPONENTIAL, with_design(jp.evidence_probability, N, 3)),
    "sample_size": (EXPONENTIAL, with_design(jp.sample_size, 3, 0.7)),
    "posterior_mean": (SCALAR, lambda x: estimators.posterior_mean(x.family, BETA, x.x)),
    "posterior": (SCALAR, lambda x: jp.posterior(x.family, BETA, 0.4, x.x)),
    "credible_interval": (SCALAR, lambda x: jp.credible_interval(x.family, BETA, x.x)),
    "expansion": (REGULAR, lambda x: estimators.expansion(x.family, BETA, 0.4)),
    "sample": ({*SCALAR} - {"clumped"}, lambda x: estimators.sample(0, x.family, 0.4, (1,))),
    "certify": (EXPONENTIAL, lambda x: jp.certify(*x.problem, N)),
    "search": (EXPONENTIAL, lambda x: jp.search(family=x.family)),
    "scan": (EXPONENTIAL, lambda x: jp.estimate_scan(table_of(x, n_max="n", axes={"n": [8]}))),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_the_other_families_are_refused(name):
    suited, call = REFUSALS[name]
    for kind in CLASSES.keys() - suited:
        with pytest.raises(ValueError, match=f"(?i){kind}|famil"):
            call(subject_of(kind))
