"""The law of the posterior of a hypothesis after n observations."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, ArrayLike, as_real, broadcasting
from jaxpost._closure import Closure
from jaxpost._elementwise import spoiled
from jaxpost._leaves import broadcast_batch_shapes, with_trailing_axes
from jaxpost._validation import Requirement, enforce
from jaxpost.expectation import Cellwise, as_sizes, per_problem, psi
from jaxpost.families import AbstractFamily
from jaxpost.law._experiment import (
    MAX_N,
    Case,
    Experiment,
    Trial,
    experiment_of,
    refuse_failures,
)
from jaxpost.law._hypotheses import Point
from jaxpost.law._predictive import sum_between
from jaxpost.law._quantile import quantile
from jaxpost.numerics import Scaled, Split, without_slope
from jaxpost.priors import AbstractPrior


def _tails(case: Case, order: int) -> Array:
    """P(posterior ≤ q) and P(posterior > q)."""
    trial, q = Trial.of(case, ties=-1.0), case.argument
    contrast = trial.contrast
    # A float stands for all that round to it, which near 1 spans a wide range of log odds.
    coarse = contrast.level_of(q) + lax.stop_gradient(
        jnp.where(contrast.is_density | (q >= 1), 0.0, -jnp.log1p(-(2.0**-54) / (1 - q)))
    )
    threshold = coarse if trial.family.lattice else contrast.level_of(q)
    found, crossings = trial.cross(trial.survey(), threshold)
    tails = trial.chances(crossings, threshold, order).to_float()
    is_above = (contrast.prior_level > trial.eased(coarse)) | (q < 0)
    tails = jnp.where((case.n > 0) & (q >= 0), tails, jnp.stack([~is_above, is_above]))
    return jnp.where(found.failed, jnp.nan, jnp.minimum(tails, 1.0)) + trial.guard


def _expectation(case: Case, _: int) -> Array:
    trial, (function, of_log_odds) = Trial.of(case, ties=-1.0), case.argument
    contrast = trial.contrast

    def f(level: Array) -> Array:
        return function(jnp.where(of_log_odds, level, contrast.value(level)))

    # Between its turns the posterior is monotone, so a narrow peak or dip of it ends a piece.
    found = trial.cross(trial.survey(), jnp.array(jnp.nan))[0]
    is_inner = (jnp.arange(len(found.turns)) > 0) & (
        jnp.arange(len(found.turns)) < found.turn_count - 1
    )
    cuts = jnp.sort(jnp.where(is_inner, found.turns[:, 1], jnp.inf))

    def total(is_weighted: Array) -> Scaled:
        def weight(u: Split) -> Array:
            return jnp.where(is_weighted, f(contrast.level(trial.n, u)[0]), 1.0)

        tolerance = max(trial.tolerance, trial.accuracy / 10)
        return sum_between(trial.family, trial.truth, trial.n, cuts, tolerance, weight)

    totals = lax.map(total, jnp.array([False, True]))
    mean = (totals[1].sum() / trial.checked(totals[0])).to_float()
    mean = jnp.where(found.failed, jnp.nan, mean)
    return jnp.where(case.n > 0, mean, f(contrast.prior_level)) + trial.guard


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
    def _each(
        self, cells: Cellwise, argument: Any, valid: Array, what: str, hint: str = ""
    ) -> Array:
        valid = valid & self.valid
        experiment = with_trailing_axes(self.experiment, self.n.ndim)
        values = cells(Case(experiment, without_slope("n", self.n), argument))
        rank = len(cells.value_shape)
        enforce([refuse_failures(values[..., 0] if rank else values, what, hint)])
        return spoiled(values, valid, rank)

    def _tails(self, q: ArrayLike) -> Array:
        q = as_real("q", q)
        valid = enforce([Requirement("q", q, q == q, "be a number")])
        return self._each(Cellwise(_tails, (2,)), q, valid, "the law of the posterior")

    def cdf(self, q: ArrayLike) -> jax.Array:
        """P(posterior ≤ q)."""
        return self._tails(q)[..., 0]

    def sf(self, q: ArrayLike) -> jax.Array:
        """P(posterior > q), which keeps its relative accuracy where 1 − `cdf` would not."""
        return self._tails(q)[..., 1]

    def quantile(self, p: ArrayLike) -> jax.Array:
        """The least q with `cdf(q)` ≥ p. For p = 0 it is the least value of the posterior."""
        p = as_real("p", p)
        valid = enforce([Requirement("p", p, (p >= 0) & (p <= 1), "be within [0, 1]")])
        return self._each(Cellwise(quantile), p, valid, "the quantile")

    def expect(self, f: Callable[[Array], Array], *, log_odds: bool = False) -> jax.Array:
        """E f(posterior), for a JAX function from a number to a number.

        With `log_odds`, f is given those, or the log of a density. They never round to an end.
        """
        hint = "f to be finite at the posteriors that occur (log_odds=True may help), "
        argument = Closure("f", f), np.array(float(log_odds))
        return self._each(Cellwise(_expectation), argument, np.True_, "the expectation", hint)

    def mean(self) -> jax.Array:
        """The expected posterior. For a point hypothesis and a point truth it is ψ(n)."""
        given = self.experiment
        if isinstance(given.hypothesis, Point) and not isinstance(given.truth, AbstractPrior):
            return psi(given.family, given.prior, given.hypothesis.theta, given.truth, self.n)
        return self.expect(lambda q: q)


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
