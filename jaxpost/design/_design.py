"""A design: two rival hypotheses, a truth, and the Bayes factor that counts as enough evidence.

The rivals have even prior odds here, so the log odds of the hypothesis are the log Bayes factor.
The *critical region* is the set of data whose Bayes factor is at least the design's factor.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    AbstractParameters,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    positive,
    with_real_leaves,
)
from jaxpost.families import AbstractFamily
from jaxpost.law._enumeration import EnumeratedLaw
from jaxpost.law._experiment import (
    Case,
    Experiment,
    PointOrPrior,
    as_family,
    point_or_prior,
    point_or_prior_requirements,
)
from jaxpost.law._hypotheses import Rival
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._predictive import as_measure

MOST_CUTS = 16
"""Room for the ends of a critical region. Against a point it has at most two."""

_ROUNDING = 1e-15  # Of the log of a ratio of densities: a few units in the last place.
_REMOTE = 30.0  # A density this far below its top, in logs, says nothing of how flat the ratio is.
# The ratio of the priors is read around each density, in its widths, and across the whole range.
_SPREADS, _EVEN = (-3.0, -1.0, 0.0, 1.0, 3.0), np.linspace(0, 1, 65)


class OperatingCharacteristics(NamedTuple):
    """What a design gives at one n. For counts, the probability is a saw-tooth in n."""

    probability: Array
    """That the data lie in the critical region."""
    upper_envelope: Array
    """With the counts that lie just outside the region. The teeth stay below this curve."""
    lower_envelope: Array
    """Without the counts that lie only just inside the region. The teeth stay above this curve."""
    starts_enough: Array
    """1 if the least value of the statistic is in the region, and otherwise 0."""
    cuts: Array
    """Along a last axis, where the statistic enters or leaves the region, padded with ∞."""

    @staticmethod
    def of(values: Array) -> "OperatingCharacteristics":
        """From the values of `by_enumeration` or `by_crossings`, which lie along a last axis."""
        return OperatingCharacteristics._make(
            [*(values[..., i] for i in range(4)), values[..., 4:]]
        )


VALUES = 4 + MOST_CUTS
"""How many numbers the operating characteristics of one design are."""


class Design(AbstractParameters):
    experiment: Experiment
    factor: Array

    @staticmethod
    def of(
        family: AbstractFamily,
        hypothesis: PointOrPrior,
        alternative: PointOrPrior,
        truth: PointOrPrior,
        factor: ArrayLike,
    ) -> "Design":
        experiment = Experiment(
            as_family(family),
            point_or_prior("alternative", alternative),
            Rival(point_or_prior("hypothesis", hypothesis)),
            point_or_prior("truth", truth),
        )
        return with_real_leaves(Design(experiment, as_real("factor", factor)))

    @property
    def priors(self) -> tuple[Any, ...]:
        """The hypothesis, the alternative and the truth, each a point or a prior."""
        return self.experiment.priors

    def requirements(self) -> Iterator[Requirement]:
        family = self.experiment.family
        yield from family.requirements()
        for name, prior in zip(("hypothesis", "alternative", "truth"), self.priors, strict=True):
            yield from point_or_prior_requirements(name, family, prior)
        yield positive("factor", self.factor)

    def case(self, n: Array) -> Case:
        return Case(self.experiment, n, self.factor)


def inside_region(is_enough: Array, evidence: Callable[[Array], Array], last: Array) -> Array:
    """For (counts, designs), which counts up to the `last` have enough evidence on both sides.

    An end of the range has one neighbour only. It is exposed if the `evidence` falls towards it,
    because that is where a new cut appears as n grows.
    """
    first, second, last_but_one, final = evidence(jnp.stack([0, 1, last - 1, last]))
    k, padded = jnp.arange(len(is_enough))[:, None], jnp.pad(is_enough, ((1, 1), (0, 0)))
    below = jnp.where(k == 0, ~(first < second), padded[:-2])
    return below & jnp.where(k == last, ~(final < last_but_one), padded[2:])


def by_enumeration(case: Case, _: int, most: int) -> Array:
    """The operating characteristics, with only the cuts among counts that the truth can give."""
    law, threshold = LogOddsLaw.of(case, ties=1.0), jnp.log(case.argument)
    table = EnumeratedLaw.of(law, most)
    is_enough, chance = table.is_above(threshold)[0], table.tails(threshold)[1]
    padded, last = jnp.pad(is_enough, 1), table.count - 1
    is_inside = inside_region(is_enough[:, None], lambda k: table.log_odds[k, None], last)[:, 0]
    upper = jnp.where(is_enough | padded[:-2] | padded[2:], table.probabilities, 0.0).sum()
    lower = jnp.where(is_enough & is_inside, table.probabilities, 0.0).sum()

    def next_cut(after: Array, _: None) -> tuple[Array, Array]:
        cut = jnp.where(places > after, places, jnp.inf).min()
        return cut, cut

    index = np.arange(1, len(is_enough))
    places = jnp.where((is_enough[1:] != is_enough[:-1]) & (index <= last), index, jnp.inf)
    cuts = table.first + lax.scan(next_cut, jnp.zeros(()), length=MOST_CUTS)[1]
    chance = jnp.where(case.n > 0, chance, case.argument <= 1) + law.guard
    return jnp.hstack([chance, upper, lower, is_enough[0], cuts])


def _threshold(case: Case) -> Array:
    """The log of the factor; but ±∞ if it is the top or the bottom of the ratio of the two priors.

    A Bayes factor is a mean of that ratio, so it comes within rounding of either but is no tie.
    """
    experiment, threshold = lax.stop_gradient(case.experiment), jnp.log(case.argument)
    family, interior = experiment.family, experiment.family.space.interior
    rivals = [as_measure(family, prior) for prior in experiment.priors[:2]]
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
    gaps = jnp.where(interior.contains(thetas), ratios - lax.stop_gradient(threshold), jnp.nan)
    # A factor well inside the range of a nearly flat ratio is near both its ends, yet is neither.
    heights = jnp.where(
        jnp.isnan(gaps), -jnp.inf, jnp.maximum(first.prior.to_log(), second.prior.to_log())
    )
    is_held = first.is_atom | second.is_atom | (heights > heights.max() - _REMOTE)
    held = jnp.where(is_held, gaps, jnp.nan)
    span = jnp.nanmax(held) - jnp.nanmin(held)
    tolerance = jnp.fmin(experiment.accuracy, span / 1000 - _ROUNDING)
    side = 1.0 * (abs(jnp.nanmax(gaps)) < tolerance) - (abs(jnp.nanmin(gaps)) < tolerance)
    # Data can rule out an atom on an end of the range outright, and then the ratio is reached.
    return jnp.where((side != 0) & interior.contains(atoms).all(), side * jnp.inf, threshold)


def by_crossings(case: Case, order: int) -> Array:
    """The operating characteristics by the general method."""
    law, threshold = LogOddsLaw.of(case, ties=1.0), _threshold(case)

    def characteristics(law: LogOddsLaw) -> tuple[Array, Array]:
        grid, crossings = law.cross(law.tabulate(), threshold)
        chance = jnp.minimum(law.chances(crossings, threshold, order).to_float()[1], 1.0)
        chance = jnp.where(case.n > 0, chance, case.argument <= 1)
        outside, inside = law.beside_cuts(grid, crossings)
        cuts = law.family.uncentred(crossings.cuts[:MOST_CUTS])
        values = [chance, chance + outside, chance - inside, crossings.starts_above, cuts]
        is_doubtful = law.is_doubtful(grid, crossings.cuts, threshold)
        return jnp.where(grid.failed, jnp.nan, jnp.hstack(values)), is_doubtful

    values, is_sure = law.confirmed(characteristics, VALUES)
    return values.at[0].add(law.guard) * jnp.where(is_sure[0], 1.0, jnp.nan)
