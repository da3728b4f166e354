"""Two rival hypotheses, a truth, and the Bayes factor that counts as enough evidence."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jaxpost._arrays import Array, ArrayLike, as_real
from jaxpost._leaves import broadcast_batch_shapes, with_real_leaves
from jaxpost._validation import Requirement, positive
from jaxpost.expectation import Cellwise
from jaxpost.law._experiment import (
    Case,
    Experiment,
    Trial,
    as_family,
    belief_requirements,
    point_or_prior,
)
from jaxpost.law._hypotheses import Rival

MOST_CUTS = 16


class Outlook(NamedTuple):
    """What a design gives at one n."""

    probability: Array
    fringe: Array
    """The chance of the counts that just fail to be enough."""
    starts_enough: Array
    cuts: Array
    """Along a last axis, where the evidence starts or stops being enough; padded with ∞."""


def _outlook(case: Case, order: int) -> Array:
    trial, threshold = Trial.of(case, ties=1.0), jnp.log(case.argument)
    found, crossings = trial.cross(trial.survey(), threshold)
    chance = jnp.minimum(trial.chances(crossings, threshold, order).to_float()[1], 1.0)
    chance = jnp.where(case.n > 0, chance, case.argument <= 1) + trial.guard
    fields = chance, trial.fringe(crossings), crossings.starts_above, crossings.cuts[:MOST_CUTS]
    return jnp.where(found.failed, jnp.nan, jnp.hstack(fields))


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
    def beliefs(self) -> tuple[Any, Any, Any]:
        """The hypothesis, the alternative and the truth."""
        experiment = self.experiment
        assert isinstance(experiment.hypothesis, Rival)
        return experiment.hypothesis.belief, experiment.prior, experiment.truth

    @property
    def eased_factor(self) -> Array:
        """Just so far below the factor that a tie is above it, whatever the rounding."""
        return self.factor * (1 - self.experiment.accuracy)

    def requirements(self) -> Iterator[Requirement]:
        family = self.experiment.family
        yield from family.requirements()
        for name, belief in zip(("hypothesis", "alternative", "truth"), self.beliefs, strict=True):
            yield from belief_requirements(name, family, belief)
        yield positive("factor", self.factor)

    def outlook(self, n: Array) -> Outlook:
        """By the general method, for n that broadcast against the designs."""
        values = Cellwise(_outlook, (3 + MOST_CUTS,))(Case(self.experiment, n, self.factor))
        return Outlook(values[..., 0], values[..., 1], values[..., 2], values[..., 3:])
