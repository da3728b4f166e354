"""Hypotheses about θ, each held against its complement or its rival.

The *log odds* of a hypothesis are the log of the ratio of the two sides' marginal likelihoods, each
with its prior mass. In a design they are the log Bayes factor. For a point that is no atom, whose
posterior is a density, the same name stands for the log of that density.
"""

import abc
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    EPSILON,
    AbstractValidated,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    finite,
    vector_field,
)
from jaxpost.families import AbstractFamily
from jaxpost.law._nearly_flat import between_normals, is_normal, rounding_of_atoms, small_log_mean
from jaxpost.law._predictive import as_measure, guard_edges
from jaxpost.numerics import Scaled, Split, log1p
from jaxpost.priors import AbstractScalarPrior, Measure, Mixture, Window, nearest_atom
from jaxpost.priors._base import normalised

_SPREADS = -8.0, -3.0, -1.0, 0.0, 1.0, 3.0, 8.0  # In widths, the landmarks of a density.
_SMALL = 0.1  # Marginal ratios this near 1 lose a digit or more unless 1 is taken off first.


class Contrast(NamedTuple):
    """The two sides of a hypothesis: itself, and its complement or its rival."""

    family: AbstractFamily
    marginals: Callable[[Any], tuple[Scaled, Scaled]]
    """For a likelihood, each side's marginal likelihood times its mass."""
    masses: tuple[Scaled, Scaled]
    """Each side's prior mass."""
    sides: tuple[Measure, Measure]
    """Each side's atoms and densities."""
    points: Array
    """Values of θ at which the sides are told apart, and so the log odds are steep."""
    landmarks: Array
    """Values of θ near which the log odds may turn."""
    is_density: Array
    """Whether the posterior is a density, and not a probability."""
    guard: Array
    """0, with a NaN derivative if a weight is 0 or an atom is at an end of the range."""
    may_ripple: bool = False
    """Whether the log odds can have a slight, narrow bump on a slope."""

    def log_odds(self, n: Array, u: Split) -> tuple[Array, Array]:
        """At each u, with a bound on their rounding. Data that rule out the hypothesis give −∞."""
        likelihood = self.family.likelihood_near_peak(n, u, self.landmarks)
        first, second = logs = [x.to_log() for x in self.marginals(likelihood)]
        log_odds, noise = jnp.where(first == -jnp.inf, first, first - second), _rounding(*logs)
        if all(slab.keeps_small_logs for side in self.sides for slab in side.slabs):
            (up, size), (down, other) = (small_log_mean(x, likelihood) for x in self.sides)
            is_flat = size + other < _SMALL
            log_odds = jnp.where(is_flat, self.prior_log_odds + (up - down), log_odds)
            # Equal masses have equal logs, whatever the rounding.
            at_start = jnp.where(self.prior_log_odds == 0, 0.0, self.prior_noise)
            noise = jnp.where(is_flat, at_start + 8 * EPSILON * (size + other), noise)
        if all(map(is_normal, self.sides)):
            normals: list[Any] = [side.slabs[0] for side in self.sides]
            direct, size = between_normals(normals[0].prior, normals[1].prior, likelihood)
            is_finer = 8 * EPSILON * size < noise
            log_odds, noise = (
                jnp.where(is_finer, direct, log_odds),
                jnp.fmin(8 * EPSILON * size, noise),
            )
        if self.family.lattice:
            for side, log in lax.stop_gradient(list(zip(self.sides, logs, strict=True))):
                noise += rounding_of_atoms(self.family, side, log, likelihood, n, u)
        return log_odds, lax.stop_gradient(noise + likelihood.rounding())

    @property
    def prior_noise(self) -> Array:
        return _rounding(*(x.to_log() for x in self.masses))

    @property
    def prior_log_odds(self) -> Array:
        first, second = (x.to_log() for x in self.masses)
        return jnp.where(first == -jnp.inf, first, first - second)

    def value(self, log_odds: Array) -> Array:
        """The posterior probability or density."""
        density = jnp.exp(jnp.where(self.is_density, log_odds, 0.0))
        # Selecting keeps the NaN slope of infinite log odds out of a certain posterior.
        sure = jnp.where(log_odds > 0, jnp.where(self.is_density, jnp.inf, 1.0), 0.0)
        value = jnp.where(self.is_density, density, jax.nn.sigmoid(log_odds))
        return jnp.where(jnp.isinf(log_odds), sure, value)

    def log_odds_of(self, value: Array) -> Array:
        """The inverse of `value`, which keeps its relative accuracy near even odds."""
        rest = jnp.where(self.is_density, 0.0, jnp.log1p(-jnp.minimum(value, 1.0)))
        is_even = ~self.is_density & (jnp.abs(value - 0.5) < _SMALL)
        near_even = log1p((2 * value - 1) / (1 - value))
        return jnp.where(is_even, near_even, jnp.log(jnp.maximum(value, 0.0)) - rest)


def _rounding(first: Array, second: Array) -> Array:
    """A bound on the rounding error of the difference of two log marginals."""
    sizes = jnp.nan_to_num(jnp.abs(first) + jnp.abs(second), posinf=0.0)
    return lax.stop_gradient(8 * EPSILON * (sizes + 0.5))


def _between(family: AbstractFamily, first: Measure, second: Measure) -> Contrast:
    return Contrast(
        family,
        lambda likelihood: (first.joint(likelihood).sum(), second.joint(likelihood).sum()),
        (Scaled(jnp.zeros(())), Scaled(jnp.zeros(()))),
        (first, second),
        jnp.append(first.atoms, second.atoms),
        jnp.hstack([first.landmarks(_SPREADS), second.landmarks(_SPREADS)]),
        jnp.array(False),
        guard_edges(family, first) + guard_edges(family, second),
    )


class AbstractHypothesis(AbstractValidated):
    """A statement about θ, whose posterior is followed."""

    divides_densities: ClassVar[bool] = False
    """Whether each side takes a part of each of the prior's densities."""

    @property
    def priors(self) -> tuple[Any, ...]:
        """Any point or prior that it brings, beside the one that it is judged under."""
        return ()

    @abc.abstractmethod
    def contrast(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Contrast: ...

    def suit(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Iterator[Requirement]:
        """What it takes to be judged under this prior."""
        yield from ()


class Rival(AbstractHypothesis):
    """A point or a prior, held against another at even prior odds."""

    point_or_prior: Any

    @property
    def priors(self) -> tuple[Any, ...]:
        return (self.point_or_prior,)

    def contrast(self, family: AbstractFamily, prior: Any) -> Contrast:
        rivals = self.point_or_prior, prior
        contrast = _between(family, *(as_measure(family, x) for x in rivals))
        # The log odds turn no more often than the ratio of the two priors does. So they turn once
        # against a point, and seldom between two of the library's own densities.
        sizes = [len(side.atoms) + len(side.slabs) for side in contrast.sides]
        has_point = any(len(x.atoms) == 1 and not x.slabs for x in contrast.sides)
        is_plain = max(sizes) == 1 and all(getattr(x, "is_named", True) for x in rivals)
        return contrast._replace(may_ripple=not (has_point or is_plain))


class Interval(AbstractHypothesis):
    """The hypothesis that low ≤ θ ≤ high.

    Parameters
    ----------
    low, high
        The ends, which broadcast. Either may be infinite, and an atom on an end is inside.

    Examples
    --------
    >>> Interval(0.2, [0.5, 1])
    Interval(low=0.2, high=[0.5, 1.0])
    """

    divides_densities: ClassVar[bool] = True

    low: Array
    high: Array

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = as_real("low", low), as_real("high", high)

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("low", self.low, self.low < self.high, "be less than high")

    def contrast(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Contrast:
        ends, (components, weights) = jnp.stack([self.low, self.high]), _stacked(prior)
        lows, highs = jnp.stack([self.low, -jnp.inf, self.high]), jnp.append(ends[::-1], jnp.inf)

        def part(i: Array) -> Measure:
            """Of one component: inside the interval, below it or above it."""
            place, index = jnp.divmod(i, count)
            component = jax.tree.map(operator.itemgetter(index), components)
            measure = component.measure(family, Window(lows[place], highs[place]))
            # An atom on an end belongs to the interval alone.
            is_taken = (place > 0) & (measure.atoms[:, None] == ends).any(axis=1)
            kept = jnp.append(~is_taken, jnp.ones(len(measure.slabs), bool))
            return measure.only(kept).times(weights[index])

        # The parts are a loop, so that their marginals compile once.
        count = len(weights.log)
        parts = lax.map(part, np.arange(3 * count))
        listed = [jax.tree.map(operator.itemgetter(i), parts) for i in range(3 * count)]
        sides = Measure.join(listed[:count]), Measure.join(listed[count:])

        def split(totals: Scaled) -> tuple[Scaled, Scaled]:
            return totals[:count].sum(), totals[count:].sum()

        return Contrast(
            family,
            lambda likelihood: split(lax.map(lambda part: part.joint(likelihood).sum(), parts)),
            split(jax.vmap(lambda part: part.weights.sum())(parts)),
            sides,
            jnp.append(ends, sides[0].atoms),
            jax.vmap(lambda part: part.landmarks(_SPREADS))(parts).ravel(),
            jnp.array(False),
            jax.vmap(lambda part: guard_edges(family, part))(parts).sum(),
        )


def _stacked(prior: AbstractScalarPrior) -> tuple[AbstractScalarPrior, Scaled]:
    """The components of a mixture along a first axis, with their weights, if all are of one kind.

    Any other prior is its own one component.
    """
    components, weights = [prior], Scaled(jnp.zeros(1))
    if isinstance(prior, Mixture):
        flat = map(jax.tree.flatten, prior.components)
        if len({(kind, *map(jnp.shape, leaves)) for leaves, kind in flat}) == 1:
            components, weights = prior.components, normalised(prior.weights)
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *components), weights


def _of_atoms(family: AbstractFamily, measure: Measure, thetas: Array) -> Contrast:
    atoms = lax.stop_gradient(measure.atoms)
    listed = jnp.where(measure.weights[: len(atoms)].log == -jnp.inf, jnp.nan, atoms)
    chosen = (listed == nearest_atom(listed, lax.stop_gradient(thetas))[:, None]).any(axis=0)
    chosen = jnp.append(chosen, jnp.zeros(len(measure.slabs), bool))

    def split(parts: Scaled, chosen: Array) -> tuple[Scaled, Scaled]:
        return parts.where(chosen).sum(), parts.where(~chosen).sum()

    return Contrast(
        family,
        lambda likelihood: split(measure.joint(likelihood), chosen[:, None]),
        split(measure.weights, chosen),
        (measure.only(chosen), measure.only(~chosen)),
        jnp.append(thetas, atoms),
        jnp.append(measure.landmarks(_SPREADS), thetas),
        ~chosen.any(),
        guard_edges(family, measure),
    )


class Atoms(AbstractHypothesis):
    """The hypothesis that θ is one of some atoms of the prior.

    Parameters
    ----------
    atoms
        They lie along the last axis, and the other axes broadcast. A Python set stands for this.

    Examples
    --------
    >>> Atoms([0.2, 0.5])
    Atoms(atoms=[0.2, 0.5])
    """

    atoms: Array = vector_field()

    def __init__(self, atoms: ArrayLike) -> None:
        self.atoms = as_real("atoms", atoms)

    def requirements(self) -> Iterator[Requirement]:
        if np.ndim(self.atoms) == 0 or not self.atoms.shape[-1]:
            raise ValueError("the atoms of a hypothesis must be a list of at least one")
        yield finite("the atoms of the hypothesis", self.atoms, 1)

    def suit(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Iterator[Requirement]:
        matches = nearest_atom(prior.listed_atoms()[..., None, :], self.atoms)
        demand = "be among the prior's atoms"
        yield Requirement("the atoms of the hypothesis", self.atoms, matches == matches, demand, 1)

    def contrast(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Contrast:
        return _of_atoms(family, prior.measure(family), self.atoms)


class Point(AbstractHypothesis):
    """Its posterior is a probability where the prior has an atom, and a density elsewhere."""

    theta: Array

    def suit(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Iterator[Requirement]:
        yield from family.fit("hypothesis", self.theta)
        if prior.is_discrete:
            atom = nearest_atom(prior.listed_atoms(), self.theta)
            yield Requirement("hypothesis", self.theta, atom == atom, "be one of the prior's atoms")

    def contrast(self, family: AbstractFamily, prior: AbstractScalarPrior) -> Contrast:
        measure = prior.measure(family)
        contrast = _of_atoms(family, measure, self.theta[None])
        if prior.is_discrete:
            return contrast
        density, is_density = measure.target(self.theta).prior, contrast.is_density

        def marginals(likelihood: Any) -> tuple[Scaled, Scaled]:
            at_atom, rest = contrast.marginals(likelihood)
            ratio = likelihood.ratio(Split(self.theta))
            # Impossible data give 0, even where the prior's density is infinite.
            return (density * ratio).where(is_density & (ratio.live_log > -jnp.inf), at_atom), rest

        masses = (
            density.where(is_density, contrast.masses[0]),
            Scaled(0.0).where(is_density, contrast.masses[1]),
        )
        point = Measure(self.theta[None], (), density.where(is_density)[None])
        sides = Measure.join([contrast.sides[0], point]), contrast.sides[1]
        return contrast._replace(marginals=marginals, masses=masses, sides=sides)


type Hypothesis = ArrayLike | set[float] | frozenset[float] | AbstractHypothesis
"""A point, a set of atoms, an `Interval` or `Atoms`."""


def as_hypothesis(hypothesis: Hypothesis) -> AbstractHypothesis:
    if isinstance(hypothesis, AbstractHypothesis):
        return hypothesis
    if isinstance(hypothesis, set | frozenset):
        return Atoms(sorted(hypothesis))
    return Point(as_real("hypothesis", hypothesis))
