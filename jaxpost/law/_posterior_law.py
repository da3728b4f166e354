"""The law of the posterior of a hypothesis after n observations."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    AbstractPrinted,
    Array,
    ArrayLike,
    Closure,
    Map,
    Requirement,
    as_real,
    as_result,
    as_sizes,
    bound,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    per_problem,
    with_trailing_axes,
    without_slope,
)
from jaxpost.expectation import psi
from jaxpost.families import AbstractFamily
from jaxpost.law._enumeration import EnumeratedLaw
from jaxpost.law._expectation import expectation
from jaxpost.law._experiment import (
    MAX_N,
    Case,
    Experiment,
    PointOrPrior,
    experiment_of,
    refuse_failures,
)
from jaxpost.law._function import Function, features_of
from jaxpost.law._hypotheses import Hypothesis, Point
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._methods import Enumeration, Formula, choose_methods
from jaxpost.law._quantile import quantile
from jaxpost.numerics import are_too_many
from jaxpost.priors import AbstractPrior


def _tails(case: Case, order: int, most: int = 0) -> Array:
    """P(posterior ≤ q) and P(posterior > q): by enumeration, if given the `most` counts to list."""
    law, q = LogOddsLaw.of(case, ties=-1.0), case.argument
    contrast, exact = law.contrast, law.contrast.log_odds_of(q)
    # A float stands for all that round to it, which near 1 spans a wide range of log odds.
    coarse = exact + lax.stop_gradient(
        jnp.where(contrast.is_density | (q >= 1), 0.0, -jnp.log1p(-(2.0**-54) / (1 - q)))
    )
    threshold = coarse if law.family.lattice else exact
    is_above = (contrast.prior_log_odds > law.eased(coarse, contrast.prior_noise)) | (q < 0)
    certain = jnp.where(
        jnp.isnan(contrast.prior_log_odds), jnp.nan, jnp.stack([~is_above, is_above])
    )
    is_random = (case.n > 0) & (q >= 0)
    if most:
        return (
            jnp.where(is_random, EnumeratedLaw.of(law, most).tails(threshold), certain) + law.guard
        )

    def tails(law: LogOddsLaw) -> tuple[Array, Array]:
        grid, crossings = law.cross(law.tabulate(), threshold)
        values = jnp.where(is_random, law.chances(crossings, threshold, order).to_float(), certain)
        is_doubtful = law.is_doubtful(grid, crossings.cuts, threshold)
        return jnp.where(grid.failed, jnp.nan, jnp.minimum(values, 1.0)), is_doubtful

    values, is_sure = law.confirmed(tails, 2)
    return values * jnp.where(is_sure, 1.0, jnp.nan) + law.guard


def _enumerated_quantile(case: Case, _: int, most: int) -> Array:
    law = LogOddsLaw.of(case, ties=-1.0)
    log_odds, contrast = EnumeratedLaw.of(law, most).quantile(case.argument), law.contrast
    return contrast.value(jnp.where(case.n > 0, log_odds, contrast.prior_log_odds)) + law.guard


def _enumerated_mean(case: Case, _: int, most: int) -> Array:
    law = LogOddsLaw.of(case, ties=-1.0)
    at_start = law.contrast.value(law.contrast.prior_log_odds)
    return jnp.where(case.n > 0, EnumeratedLaw.of(law, most).mean(), at_start) + law.guard


def _mean(case: Case, order: int) -> Array:
    identity = Function(Closure("f", lambda q: q), np.zeros(()), np.zeros(0))
    return expectation(dataclasses.replace(case, argument=identity), order)


def _map(
    by_crossings: Formula, by_enumeration: Enumeration | None, shape: tuple[int, ...] = ()
) -> Map:
    return Map(
        bound(choose_methods, by_crossings=by_crossings, by_enumeration=by_enumeration), shape
    )


_TAILS = _map(_tails, _tails, (2,))
_QUANTILE, _MEAN = _map(quantile, _enumerated_quantile), _map(_mean, _enumerated_mean)
_EXPECTATION = _map(expectation, None)


class PosteriorLaw(AbstractPrinted):
    """The result of `posterior_law`: the law of the posterior, as a random variable.

    The argument of a method broadcasts against `shape`, and the result has that broadcast shape.
    A value that cannot be had to its accuracy is a `ValueError`, or NaN under tracing.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.25, 0.75], weights=[1, 1])
    >>> law = posterior_law(families.Bernoulli(), prior, 0.75, 0.75, n=2)
    >>> print(f"{law.sf(0.6):.4f} {law.quantile(0.25):.4f} {law.mean():.4f}")
    0.5625 0.5000 0.7000
    """

    experiment: Experiment
    n: Array
    valid: Array
    """False where traced input was bad."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of all the parameters, followed by that of n."""
        return broadcast_batch_shapes(self.experiment) + self.n.shape

    @broadcasting
    def _each(self, quantity: Map, argument: Array, valid: Array) -> Array:
        experiment = with_trailing_axes(self.experiment, self.n.ndim)
        case = Case(experiment, without_slope("n", self.n), argument)
        return quantity(case, wanted=valid & self.valid)

    def _checked(self, values: Array, what: str, hint: str = "") -> jax.Array:
        refuse_failures(self.experiment.family, values, what, hint)
        return as_result(values)

    def _tail(self, q: ArrayLike, side: int) -> jax.Array:
        value = as_real("q", q)
        valid = enforce([Requirement("q", value, value == value, "be a number")])
        return self._checked(
            self._each(_TAILS, value, valid)[..., side], "the law of the posterior"
        )

    def cdf(self, q: ArrayLike) -> jax.Array:
        """P(posterior ≤ q). A posterior that differs from q only by rounding counts as equal."""
        return self._tail(q, 0)

    def sf(self, q: ArrayLike) -> jax.Array:
        """P(posterior > q), which keeps its relative accuracy where 1 − `cdf` would not."""
        return self._tail(q, 1)

    def quantile(self, p: ArrayLike) -> jax.Array:
        """The least q with `cdf(q)` ≥ p. For p = 0 it is the least value of the posterior."""
        share = as_real("p", p)
        valid = enforce([Requirement("p", share, (share >= 0) & (share <= 1), "be within [0, 1]")])
        return self._checked(self._each(_QUANTILE, share, valid), "the quantile")

    def expect(self, f: Callable[[jax.Array], ArrayLike], *, log_odds: bool = False) -> jax.Array:
        """E f(posterior).

        Parameters
        ----------
        f
            A JAX function from a number to a number. It may have jumps, kinks and narrow bumps.
        log_odds
            Give f the log odds, or the log of a density. Those never round to an end of the range.
        """
        closure, given = Closure("f", f), self.experiment
        may_be_density = isinstance(given.hypothesis, Point) and not given.prior.is_discrete
        ends = -np.inf if log_odds else 0.0, np.inf if log_odds or may_be_density else 1.0
        places = features_of(f, *ends)
        demand = "be at most about a thousand"
        fits = ~are_too_many(places) if len(places) else np.True_
        valid = enforce([Requirement("the number of jumps of f", np.inf, fits, demand)])
        values = self._each(
            _EXPECTATION, Function(closure, np.array(float(log_odds)), places), valid
        )
        hint = (
            "f to have a finite mean that does not rest on posteriors too near 0 or 1 for a float "
            "(log_odds=True gives f those in full), "
        )
        return self._checked(values, "the expectation", hint)

    def mean(self) -> jax.Array:
        """The expected posterior. For a point hypothesis and a point truth it is ψ(n)."""
        given = self.experiment
        if isinstance(given.hypothesis, Point) and not isinstance(given.truth, AbstractPrior):
            return psi(given.family, given.prior, given.hypothesis.theta, given.truth, self.n)
        return self._checked(self._each(_MEAN, np.zeros(()), np.True_), "the mean")


@broadcasting
def posterior_law(
    family: AbstractFamily,
    prior: AbstractPrior,
    hypothesis: Hypothesis,
    truth: PointOrPrior,
    n: ArrayLike,
) -> PosteriorLaw:
    """The law of P(hypothesis | x), where x is n observations drawn under `truth`.

    Parameters
    ----------
    family, prior
        The law of one observation given θ, and the prior of whoever forms the posterior.
    hypothesis
        A point, an `Interval` or a set of `Atoms`. The posterior of a point is a probability where
        the prior has an atom, and a density otherwise.
    truth
        A point, or a prior from which θ is drawn once.
    n
        Sample sizes, up to 10⁹.

    Returns
    -------
    PosteriorLaw
        Its `shape` is the broadcast shape of all the parameters, followed by the shape of `n`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.25, 0.75], weights=[1, 1])
    >>> law = posterior_law(families.Bernoulli(), prior, 0.75, 0.75, n=2)
    >>> [round(x, 6) for x in law.cdf([0.2, 0.5, 1]).tolist()]
    [0.0625, 0.4375, 1.0]
    """
    (experiment, valid), sizes = experiment_of(family, prior, hypothesis, truth), as_sizes(n)
    # An improper prior has no posterior before the first observation.
    least = int(not experiment.prior.is_proper_for(family))
    valid = per_problem(valid, sizes) & enforce([family.size_requirement(sizes, least, MAX_N)])
    return PosteriorLaw(experiment, sizes, valid)
