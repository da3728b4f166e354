"""What a prior must provide."""

import abc
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, AbstractValidated, Array, Requirement, namespace
from jaxpost.families import AbstractModel, Space
from jaxpost.numerics import Scaled, log_quotient, nonzero
from jaxpost.priors._measure import Measure


class Window(NamedTuple):
    """The closed interval that a prior is restricted to."""

    low: Array
    high: Array

    def contains(self, theta: Array) -> Array:
        return (theta >= self.low) & (theta <= self.high)

    def surrounds(self, theta: Array) -> Array:
        return (theta > self.low) & (theta < self.high)

    def meet(self, other: "Window | None") -> "Window":
        if other is None:
            return self
        # `maximum` would split a derivative between ends that tie.
        where = namespace(self, other).where
        return Window(
            where(other.low >= self.low, other.low, self.low),
            where(other.high <= self.high, other.high, self.high),
        )


class AbstractPrior(AbstractValidated):
    """A measure on θ: atoms, densities, or both."""

    event_rank: ClassVar[int] = 0
    """1 if θ is a vector."""

    @abc.abstractmethod
    def suit(self, family: AbstractModel) -> Iterator[Requirement]:
        """What it takes to be a prior for this family."""

    def read_by(self, family: AbstractModel) -> "AbstractPrior":
        """The prior, with θ a number or a vector as this family has it."""
        if family.event_rank != self.event_rank:
            kinds = "a number", "a vector"
            raise ValueError(
                f"theta is {kinds[family.event_rank]} for {type(family).__name__} data, "
                f"but {kinds[self.event_rank]} for a {type(self).__name__} prior"
            )
        return self

    def needs_quadrature(self, family: AbstractModel) -> bool:
        """Whether its marginal with this family has no closed form."""
        return False

    def has_incomplete_form(self, family: AbstractModel) -> bool:
        """Whether `with_closed_forms` spares it all quadrature, on any interval, for the family."""
        return False

    def listed_atoms(self) -> Array:
        """Every atom, of any weight, along the last axis. Those truncated away are NaN."""
        return np.zeros(0)

    @property
    def atom_precision(self) -> float:
        """The relative spacing of the floats that its atoms were given in."""
        return EPSILON

    @property
    def densities(self) -> int:
        """How many of its components are densities."""
        return 1

    @property
    def is_discrete(self) -> bool:
        return self.densities == 0

    @property
    def is_proper(self) -> bool:
        return True

    def is_proper_for(self, family: AbstractModel) -> bool:
        """Even `Flat` has a finite mass on a bounded range."""
        return self.is_proper or family.space.high - family.space.low < np.inf

    @property
    def is_named(self) -> bool:
        """Whether every density in it is the library's own, and so known to full accuracy."""
        return True

    @property
    def accuracy(self) -> float:
        return 1e-11 if self.is_named else 1e-9


class AbstractScalarPrior(AbstractPrior):
    """A prior on a number."""

    @abc.abstractmethod
    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        """The part of one prior that lies in `window`, not renormalised."""

    @abc.abstractmethod
    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        """What it takes for the part in `window` to lie in a parameter space."""

    @abc.abstractmethod
    def has_mass(self, window: Window) -> Array:
        """Whether any of the prior lies in `window`."""

    def suit(self, family: AbstractModel) -> Iterator[Requirement]:
        return self.fit(family.space)

    def needs_quadrature(self, family: AbstractModel) -> bool:
        return not (self.is_discrete or self.is_conjugate(family))

    def has_incomplete_form(self, family: AbstractModel) -> bool:
        return self.is_discrete or (self.is_proper and self.is_conjugate(family))

    def is_conjugate(self, family: AbstractModel) -> bool:
        """Whether it is one density, of the same shape as this family's likelihood."""
        return False


class AbstractContinuous(AbstractScalarPrior):
    """A single density."""

    @abc.abstractmethod
    def support(self) -> Window: ...

    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        low, high = self.support().meet(window)
        demand = f"be within the family's range {space} (truncate the prior to it)"
        name = f"end of the {type(self).__name__} prior's support"
        yield Requirement(f"the lower {name}", low, (low >= space.low) | (low >= high), demand)
        yield Requirement(f"the upper {name}", high, (high <= space.high) | (low >= high), demand)

    def has_mass(self, window: Window) -> Array:
        low, high = self.support().meet(window)
        return namespace(low, high).less(low, high)


def weight_requirements(weights: Array, count: int, parts: str) -> Iterator[Requirement]:
    if np.ndim(weights) == 0 or weights.shape[-1] != count or count == 0:
        given = weights.shape[-1] if np.ndim(weights) else "a bare number"
        raise ValueError(
            f"weights must list one weight for each of the {parts}, at least one, "
            f"but the {parts} number {count} and the weights {given}"
        )
    usable = (weights >= 0) & (weights < np.inf)
    yield Requirement("weights", weights, usable, "be finite and not negative", 1)
    # The sum is 0 just if the largest is, and NumPy finds it much faster.
    total = namespace(weights).einsum("...j->...", weights)
    yield Requirement("the largest of the weights", total, total > 0, "be positive")


def normalised(weights: Array) -> Scaled:
    """Taken against the largest, so that no logarithm of their unit is added and taken off."""
    sizes, top = lax.stop_gradient((nonzero(weights), weights.max()))
    shares = Scaled(log_quotient(sizes, top), weights / sizes)
    return shares / shares.sum()


def as_prior(name: str, prior: object) -> AbstractPrior:
    if not isinstance(prior, AbstractPrior):
        raise ValueError(
            f"{name} must be a prior, such as priors.Beta(1, 1), but it is {prior!r:.80}"
        )
    return prior


def as_scalar_prior(name: str, prior: object) -> AbstractScalarPrior:
    if not isinstance(prior := as_prior(name, prior), AbstractScalarPrior):
        raise ValueError(f"{name} must be a prior on a number, not a {type(prior).__name__}")
    return prior


def window_requirement(window: Window) -> Requirement:
    return Requirement("low", window.low, window.low < window.high, "be less than high")
