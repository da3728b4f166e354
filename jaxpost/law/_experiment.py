"""A hypothesis, a prior and a truth at one n, and the chance that the level passes a threshold."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import EPSILON, Array, as_real, is_traced, require_x64
from jaxpost._leaves import broadcast_batch_shapes, with_real_leaves
from jaxpost._validation import Requirement, enforce
from jaxpost.families import AbstractFamily, as_model
from jaxpost.law._crossings import Crossings, Survey, cross, survey
from jaxpost.law._hypotheses import AbstractHypothesis, Contrast, as_hypothesis
from jaxpost.law._predictive import as_measure, guard_edges, predictive, sum_between
from jaxpost.numerics import Scaled, Split, nonzero, polished
from jaxpost.priors import AbstractPrior, AbstractScalarPrior, Measure, as_scalar_prior

MAX_N = 10**9
MAX_ATOMS = 10_000
_GAUSS_NODES = (1 + np.array([-1, 1]) / 3**0.5) / 2


def as_family(family: Any) -> AbstractFamily:
    require_x64()
    if not isinstance(as_model(family), AbstractFamily) or family.is_checked:
        raise ValueError(
            "family must be Bernoulli, Binomial, Poisson, Normal, Exponential or Geometric, "
            f"but it is {type(family).__name__}"
        )
    return family


def point_or_prior(name: str, value: Any) -> Any:
    return (
        as_scalar_prior(name, value) if isinstance(value, AbstractPrior) else as_real(name, value)
    )


def belief_requirements(
    name: str, family: AbstractFamily, value: Any, may_be_improper: bool = False
) -> Iterator[Requirement]:
    """For a point or a prior."""
    if not isinstance(value, AbstractScalarPrior):
        yield from family.fit(name, value)
        return
    if not (may_be_improper or value.is_proper_for(family)):
        raise ValueError(f"{name} must be a proper prior, but Flat on {family.space} is not")
    if (count := value.listed_atoms().shape[-1]) > MAX_ATOMS:
        raise ValueError(f"{name} may have at most {MAX_ATOMS:,} atoms, but it has {count:,}")
    yield from value.requirements()
    yield from value.suit(family)


def accuracy_of(*beliefs: Any) -> float:
    return max(getattr(belief, "accuracy", 1e-11) for belief in beliefs)


class Experiment(eqx.Module):
    """`prior` and `truth` are each a point or a prior."""

    family: AbstractFamily
    prior: Any
    hypothesis: AbstractHypothesis
    truth: Any

    @property
    def accuracy(self) -> float:
        """Of the level."""
        return accuracy_of(self.prior, getattr(self.hypothesis, "belief", None))


def experiment_of(family: Any, prior: Any, hypothesis: Any, truth: Any) -> tuple[Experiment, Array]:
    """From the arguments of `posterior_law`, with the mask of those that are valid."""
    prior, truth = as_scalar_prior("prior", prior), point_or_prior("truth", truth)
    found = with_real_leaves(Experiment(as_family(family), prior, as_hypothesis(hypothesis), truth))
    broadcast_batch_shapes(found)
    return found, enforce(
        itertools.chain(
            found.family.requirements(),
            belief_requirements("prior", found.family, found.prior, may_be_improper=True),
            found.hypothesis.requirements(),
            found.hypothesis.suit(found.family, found.prior),
            belief_requirements("truth", found.family, found.truth),
        )
    )


class Case(eqx.Module):
    """An experiment at one n, with whatever else is asked about it."""

    experiment: Experiment
    n: Array
    argument: Any


class Trial(NamedTuple):
    """One case, ready to be computed. At n = 0 it stands in n = 1, and callers select."""

    contrast: Contrast
    truth: Measure
    n: Array
    accuracy: float
    tolerance: float
    ties: float
    """1 if a level on a threshold counts as above it, and −1 if as below."""

    @staticmethod
    def of(case: Case, ties: float) -> "Trial":
        experiment = case.experiment
        family, truth = experiment.family, experiment.truth
        contrast = experiment.hypothesis.contrast(family, experiment.prior)
        accuracies = experiment.accuracy, accuracy_of(truth) / 10
        return Trial(contrast, as_measure(family, truth), nonzero(case.n), *accuracies, ties)

    @property
    def family(self) -> AbstractFamily:
        return self.contrast.family

    @property
    def guard(self) -> Array:
        return self.contrast.guard + guard_edges(self.family, self.truth)

    @property
    def is_named(self) -> bool:
        """Whether the truth has densities, all of them the library's own."""
        return bool(self.truth.slabs) and self.tolerance < 1e-11

    def level(self, u: Array) -> Array:
        return self.contrast.level(self.n, Split(u))[0]

    def _searched_level(self, u: Array) -> tuple[Array, Array]:
        level, noise = lax.stop_gradient(self.contrast.level(self.n, Split(u)))
        return level + self.ties * self.family.lattice * noise, noise

    def eased(self, threshold: Array) -> Array:
        """The threshold, moved so that a level which is on it stays on the right side."""
        size = lax.stop_gradient(jnp.nan_to_num(jnp.abs(threshold), posinf=0.0))
        return threshold - self.ties * (self.accuracy + 8 * EPSILON * size)

    def survey(self) -> Survey:
        landmarks = jnp.append(self.contrast.landmarks, self.truth.landmarks((-3.0, 0.0, 3.0)))
        return survey(self.family, self._searched_level, landmarks, self.n, self.accuracy / 10)

    def cross(self, found: Survey, threshold: Array) -> tuple[Survey, Crossings]:
        lattice = self.family.lattice
        # Otherwise a tie has the chance 0.
        threshold = jnp.where(lattice | found.is_constant, self.eased(threshold), threshold)
        return cross(self._searched_level, found, threshold, lattice)

    def checked(self, totals: Scaled) -> Scaled:
        """The total of the chances, or NaN if some of the truth's mass was not found."""
        total = totals.sum()
        is_whole = jnp.abs(total.to_log()) < 100 * self.tolerance
        return total * Scaled(jnp.where(is_whole, 0.0, jnp.nan))

    def chances(self, crossings: Crossings, threshold: Array, order: int) -> Scaled:
        """That the level is not above the threshold, and that it is."""
        totals = sum_between(self.family, self.truth, self.n, crossings.cuts, self.tolerance)
        low, high = self.family.support(1.0)
        if self.is_named and not is_traced(high) and high == jnp.inf and low == 0:
            # A vague prior has data beyond the range of floats. They belong to the last stretch.
            is_last, missing = (
                jnp.arange(2) == (crossings.cuts < jnp.inf).sum() % 2,
                1 - totals.sum().to_float(),
            )
            is_heavy = is_last & (missing > self.tolerance) & (totals.to_float() + missing > 1e-3)
            totals = Scaled.of(totals.to_float() + missing).where(is_heavy, totals)
        totals = totals / self.checked(totals)
        if order and not self.family.lattice:
            totals = self._with_moving_cuts(totals, crossings.cuts, threshold, order)
        return totals[jnp.where(crossings.starts_above, jnp.array([1, 0]), jnp.array([0, 1]))]

    def _with_moving_cuts(
        self, totals: Scaled, cuts: Array, threshold: Array, order: int
    ) -> Scaled:
        """Add the chance, which is 0 but has derivatives, that each cut sweeps over as it moves."""

        def add(i: Array, totals: Scaled) -> Scaled:
            move = polished(lambda u: self.level(u[None])[0] - threshold, cuts[i], order) - cuts[i]
            heights = predictive(
                self.family, self.truth, self.n, Split(cuts[i], move * _GAUSS_NODES)
            )
            gains = jnp.where(jnp.arange(2) == i % 2, move, -move) / 2
            swept = (heights.sum() * Scaled(0.0, gains)).relative_to(totals.log)
            return Scaled(totals.log, totals.factor + swept)

        return lax.fori_loop(0, (cuts < jnp.inf).sum(), add, totals)

    def fringes(self, found: Survey, crossings: Crossings) -> Array:
        """On a lattice, the chances of the u that just fail to be above, and that only just are.

        An end of the range counts among the latter if the level falls towards it, because that is
        where a new cut appears as n grows.
        """
        if not self.family.lattice:
            return jnp.zeros(2)
        count, last = (crossings.cuts < jnp.inf).sum(), (found.nodes < jnp.inf).sum() - 1
        ends, beside = jnp.stack([0, last]), jnp.stack([1, last - 1])
        is_exposed = (
            (crossings.starts_above != jnp.stack([False, count % 2 == 1]))
            & (found.nodes[ends] == jnp.stack(self.family.support(self.n)))
            & (found.levels[ends] < found.levels[beside])
            & ~found.is_constant
        )

        def add(i: Array, totals: Array) -> Array:
            rises = (i % 2 == 1) == crossings.starts_above
            u = crossings.cuts[i] - jnp.stack([rises, ~rises])
            u = jnp.where(i < count, u, found.nodes[ends])
            chances = predictive(self.family, self.truth, self.n, Split(u)).to_float()
            exposed = jnp.stack([0.0, jnp.where(is_exposed, chances, 0.0).sum()])
            return totals + jnp.where(i < count, chances, exposed)

        return lax.fori_loop(0, count + is_exposed.any(), add, jnp.zeros(2))


def refuse_failures(values: Array, what: str, hint: str = "") -> Requirement:
    demand = (
        f"be computable, which needs {hint}every density to be integrable and not NaN, "
        "and the data to have no tail so heavy that floats cannot hold it"
    )
    return Requirement(what, values, values == values, demand)
