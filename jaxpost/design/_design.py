"""Two rival hypotheses, a truth, and the Bayes factor that counts as enough evidence."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    cellwise,
    positive,
    with_real_leaves,
)
from jaxpost.law._experiment import (
    Case,
    Experiment,
    as_family,
    point_or_prior,
    point_or_prior_requirements,
)
from jaxpost.law._hypotheses import Rival
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._predictive import as_measure

MOST_CUTS = 16
_ROUNDING = 1e-15  # Of the log of a ratio of densities.
_REMOTE = 30.0  # A density this far below its top, in logs, says nothing of how flat the ratio is.
_SPREADS, _EVEN = (-3.0, -1.0, 0.0, 1.0, 3.0), np.linspace(0, 1, 65)


class OperatingCharacteristics(NamedTuple):
    """What a design gives at one n."""

    probability: Array
    fringe: Array
    """The chance of the counts that just fail to be enough."""
    floor: Array
    """The probability without the counts that are only just enough, which a tooth may lose."""
    starts_enough: Array
    cuts: Array
    """Along a last axis, where the evidence starts or stops being enough; padded with ∞."""


def _extreme(case: Case, _: int = 0) -> Array:
    """1 if the factor is the top of the ratio of the rivals' densities, −1 if its bottom, else 0.

    A Bayes factor is a mean of that ratio, so it comes within rounding of either but is no tie.
    """
    experiment = case.experiment
    assert isinstance(experiment.hypothesis, Rival)
    family, priors = experiment.family, (experiment.hypothesis.point_or_prior, experiment.prior)
    rivals = [as_measure(family, prior) for prior in lax.stop_gradient(priors)]
    atoms = jnp.hstack([x.atoms for x in rivals])
    marks = jnp.sort(
        jnp.hstack([*(x.landmarks(_SPREADS) for x in rivals), family.space.spread(_EVEN)])
    )
    thetas = jnp.append(atoms, (marks[1:] + marks[:-1]) / 2)
    first, second = (jax.vmap(x.target)(thetas) for x in rivals)
    ratios = (first.prior / second.prior).to_log()
    ratios = jnp.where(
        first.is_atom == second.is_atom, ratios, jnp.where(first.is_atom, jnp.inf, -jnp.inf)
    )
    gaps = jnp.where(
        family.space.interior.contains(thetas), ratios - jnp.log(case.argument), jnp.nan
    )
    # A factor well inside the range of a nearly flat ratio is near both its ends, yet neither.
    top, bottom = jnp.nanmax(gaps), jnp.nanmin(gaps)
    heights = jnp.where(
        jnp.isnan(gaps), -jnp.inf, jnp.maximum(first.prior.to_log(), second.prior.to_log())
    )
    is_held = first.is_atom | second.is_atom | (heights > heights.max() - _REMOTE)
    held = jnp.where(is_held, gaps, jnp.nan)
    span = jnp.nanmax(held) - jnp.nanmin(held)
    tolerance = jnp.fmin(experiment.accuracy, span / 1000 - _ROUNDING)
    is_top, is_bottom = jnp.abs(top) < tolerance, jnp.abs(bottom) < tolerance
    # Data can rule out an atom on an end outright, and then the ratio is reached.
    return (1.0 * is_top - is_bottom) * family.space.interior.contains(atoms).all()


def _characteristics(case: Case, order: int) -> Array:
    law, threshold = LogOddsLaw.of(case, ties=1.0), jnp.log(case.argument)
    extreme = lax.stop_gradient(_extreme(case))
    threshold = jnp.where(extreme == 0, threshold, extreme * jnp.inf)

    def fields(law: LogOddsLaw) -> tuple[Array, Array]:
        found, crossings = law.cross(law.tabulate(), threshold)
        chance = jnp.minimum(law.chances(crossings, threshold, order).to_float()[1], 1.0)
        chance = jnp.where(case.n > 0, chance, case.argument <= 1)
        outer, inner = law.fringes(found, crossings)
        cuts = law.family.uncentred(crossings.cuts[:MOST_CUTS])
        values = jnp.hstack([chance, outer, chance - inner, crossings.starts_above, cuts])
        is_doubtful = law.is_doubtful(found, crossings.cuts, threshold)
        return jnp.where(found.failed, jnp.nan, values), is_doubtful

    values, is_sure = law.confirmed(fields, 4 + MOST_CUTS)
    return values.at[0].add(law.guard) * jnp.where(is_sure[0], 1.0, jnp.nan)


class Design(eqx.Module):
    experiment: Experiment
    factor: Array

    @staticmethod
    def of(
        family: Any, hypothesis: Any, alternative: Any, truth: Any, factor: ArrayLike
    ) -> "Design":
        experiment = Experiment(
            as_family(family),
            point_or_prior("alternative", alternative),
            Rival(point_or_prior("hypothesis", hypothesis)),
            point_or_prior("truth", truth),
        )
        return with_real_leaves(Design(experiment, as_real("factor", factor)))

    @property
    def shape(self) -> tuple[int, ...]:
        return broadcast_batch_shapes(self)

    @property
    def priors(self) -> tuple[Any, Any, Any]:
        """The hypothesis, the alternative and the truth."""
        experiment = self.experiment
        assert isinstance(experiment.hypothesis, Rival)
        return experiment.hypothesis.point_or_prior, experiment.prior, experiment.truth

    @property
    def eased_factor(self) -> Array:
        """Just so far below the factor that a tie is above it in the tuned kernel.

        Its rows are exponentials of numbers near 700, so they are good to about 1e-12 at best.
        """
        return self.factor * (1 - self.experiment.accuracy / 5)

    def requirements(self) -> Iterator[Requirement]:
        family = self.experiment.family
        yield from family.requirements()
        for name, prior in zip(("hypothesis", "alternative", "truth"), self.priors, strict=True):
            yield from point_or_prior_requirements(name, family, prior)
        yield positive("factor", self.factor)

    def is_out_of_reach(self) -> Array:
        """Whether the factor is one that the Bayes factor only tends to, from below."""
        rivals = dataclasses.replace(self.experiment, truth=np.zeros(()))
        return cellwise(_extreme)(Case(rivals, np.zeros(()), self.factor)) > 0

    def characteristics(self, n: Array) -> OperatingCharacteristics:
        """By the general method, for n that broadcast against the designs."""
        values = cellwise(_characteristics, (4 + MOST_CUTS,))(Case(self.experiment, n, self.factor))
        probability, fringe, floor, starts_enough = (values[..., i] for i in range(4))
        return OperatingCharacteristics(probability, fringe, floor, starts_enough, values[..., 4:])
