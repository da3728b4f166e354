"""The law of the posterior of a hypothesis after n observations."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    Array,
    ArrayLike,
    Closure,
    Map,
    Requirement,
    as_real,
    as_sizes,
    broadcast_batch_shapes,
    broadcasting,
    cellwise,
    enforce,
    nan_where_invalid,
    per_problem,
    with_trailing_axes,
    without_slope,
)
from jaxpost.expectation import psi
from jaxpost.families import AbstractFamily
from jaxpost.law._expectation import expectation
from jaxpost.law._experiment import (
    MAX_N,
    Case,
    Experiment,
    experiment_of,
    refuse_failures,
)
from jaxpost.law._function import Function, features_of
from jaxpost.law._hypotheses import Point
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._quantile import quantile
from jaxpost.numerics import are_too_many
from jaxpost.priors import AbstractPrior


def _tails(case: Case, order: int) -> Array:
    """P(posterior ≤ q) and P(posterior > q)."""
    law, q = LogOddsLaw.of(case, ties=-1.0), case.argument
    contrast = law.contrast
    # A float stands for all that round to it, which near 1 spans a wide range of log odds.
    coarse = contrast.log_odds_of(q) + lax.stop_gradient(
        jnp.where(contrast.is_density | (q >= 1), 0.0, -jnp.log1p(-(2.0**-54) / (1 - q)))
    )
    threshold = coarse if law.family.lattice else contrast.log_odds_of(q)
    is_above = (contrast.prior_log_odds > law.eased(coarse, contrast.prior_noise)) | (q < 0)

    def tails(law: LogOddsLaw) -> tuple[Array, Array]:
        found, crossings = law.cross(law.tabulate(), threshold)
        values = law.chances(crossings, threshold, order).to_float()
        values = jnp.where((case.n > 0) & (q >= 0), values, jnp.stack([~is_above, is_above]))
        is_doubtful = law.is_doubtful(found, crossings.cuts, threshold)
        return jnp.where(found.failed, jnp.nan, jnp.minimum(values, 1.0)), is_doubtful

    values, is_sure = law.confirmed(tails, 2)
    return values * jnp.where(is_sure, 1.0, jnp.nan) + law.guard


class PosteriorLaw(eqx.Module):
    """The result of `posterior_law`. An argument of a method broadcasts against `shape`."""

    experiment: Experiment
    n: Array
    valid: Array
    """False where traced input was bad."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of all the parameters, followed by that of n."""
        return broadcast_batch_shapes(self.experiment) + self.n.shape

    @broadcasting
    def _each(self, cells: Map, argument: Any) -> Array:
        experiment = with_trailing_axes(self.experiment, self.n.ndim)
        return cells(Case(experiment, without_slope("n", self.n), argument))

    @broadcasting
    def _checked(self, values: Array, valid: Array, what: str, hint: str = "") -> jax.Array:
        enforce([refuse_failures(values, what, hint)])
        return nan_where_invalid(values, valid & self.valid)

    def _tail(self, q: ArrayLike, side: int) -> jax.Array:
        q = as_real("q", q)
        valid = enforce([Requirement("q", q, q == q, "be a number")])
        values = self._each(cellwise(_tails, (2,)), q)[..., side]
        return self._checked(values, valid, "the law of the posterior")

    def cdf(self, q: ArrayLike) -> jax.Array:
        """P(posterior ≤ q)."""
        return self._tail(q, 0)

    def sf(self, q: ArrayLike) -> jax.Array:
        """P(posterior > q), which keeps its relative accuracy where 1 − `cdf` would not."""
        return self._tail(q, 1)

    def quantile(self, p: ArrayLike) -> jax.Array:
        """The least q with `cdf(q)` ≥ p. For p = 0 it is the least value of the posterior."""
        p = as_real("p", p)
        valid = enforce([Requirement("p", p, (p >= 0) & (p <= 1), "be within [0, 1]")])
        return self._checked(self._each(cellwise(quantile), p), valid, "the quantile")

    def expect(self, f: Callable[[Array], Array], *, log_odds: bool = False) -> jax.Array:
        """E f(posterior), for a JAX function from a number to a number.

        With `log_odds`, f is given those, or the log of a density. They never round to an end.
        """
        closure, given = Closure("f", f), self.experiment
        may_be_density = isinstance(given.hypothesis, Point) and not given.prior.is_discrete
        ends = -np.inf if log_odds else 0.0, np.inf if log_odds or may_be_density else 1.0
        places = features_of(f, *ends)
        demand = "be at most about a thousand"
        fits = ~are_too_many(places) if len(places) else np.True_
        valid = enforce([Requirement("the number of jumps of f", np.inf, fits, demand)])
        return self._expect(Function(closure, np.array(float(log_odds)), places), valid)

    def _expect(self, function: Function, valid: Array) -> jax.Array:
        hint = (
            "f to have a finite mean that does not rest on posteriors too near 0 or 1 for a float "
            "(log_odds=True gives f those in full), "
        )
        values = self._each(cellwise(expectation), function)
        return self._checked(values, valid, "the expectation", hint)

    def mean(self) -> jax.Array:
        """The expected posterior. For a point hypothesis and a point truth it is ψ(n)."""
        given = self.experiment
        if isinstance(given.hypothesis, Point) and not isinstance(given.truth, AbstractPrior):
            return psi(given.family, given.prior, given.hypothesis.theta, given.truth, self.n)
        return self._expect(
            Function(Closure("f", lambda q: q), np.zeros(()), np.zeros(0)), np.True_
        )


@broadcasting
def posterior_law(
    family: AbstractFamily, prior: AbstractPrior, hypothesis: Any, truth: Any, n: ArrayLike
) -> PosteriorLaw:
    """The law of the posterior of a hypothesis, after n observations drawn under `truth`.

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

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.25, 0.75], weights=[1, 1])
    >>> law = posterior_law(families.Bernoulli(), prior, 0.75, 0.75, n=2)
    >>> [round(x, 6) for x in law.cdf([0.1, 0.5, 0.9]).tolist()]
    [0.0625, 0.4375, 1.0]
    """
    (experiment, valid), n = experiment_of(family, prior, hypothesis, truth), as_sizes(n)
    # An improper prior has no posterior before the first observation.
    least = int(not experiment.prior.is_proper_for(family))
    valid = per_problem(valid, n) & enforce([family.size_requirement(n, least, MAX_N)])
    return PosteriorLaw(experiment, n, valid)
