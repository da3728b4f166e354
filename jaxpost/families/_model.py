"""What every family must provide, whatever its observations are."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp

from jaxpost.engine import AbstractValidated, Array, Requirement, finite, show, whole
from jaxpost.kernels import AbstractLikelihood, LinearKernel
from jaxpost.numerics import log1p, nonzero


class Space(NamedTuple):
    """The interval from `low` to `high` in which θ lies. It is open unless it `includes` an end.

    Examples
    --------
    >>> print(Space(0, 1, includes_high=True))
    (0, 1]
    """

    low: float
    high: float
    includes_low: bool = False
    includes_high: bool = False

    def contains(self, theta: Array) -> Array:
        above = theta >= self.low if self.includes_low else theta > self.low
        return above & (theta <= self.high if self.includes_high else theta < self.high)

    @property
    def interior(self) -> "Space":
        return Space(self.low, self.high)

    def spread(self, unit: Array) -> Array:
        """Points of (0, 1) carried onto the interval. An infinite one is covered out to 10⁶."""
        if self.high - self.low < jnp.inf:
            return self.low + (self.high - self.low) * unit
        if self.low > -jnp.inf:
            return self.low + 10.0 ** (12 * unit - 6)
        if self.high < jnp.inf:
            return self.high - 10.0 ** (6 - 12 * unit)
        return 10.0 ** (14 * unit - 8) - 10.0 ** (6 - 14 * unit)

    def __str__(self) -> str:
        opening, closing = "(["[self.includes_low], ")]"[self.includes_high]
        return f"{opening}{show(self.low)}, {show(self.high)}{closing}"


class AbstractModel(AbstractValidated):
    """The law of one observation, indexed by θ. Every family derives from this class.

    A family is a pytree whose fields are its known parameters, which broadcast. The subclasses
    `AbstractSummable` and `AbstractFamily` add what an exact ψ and the law of the posterior need.
    What only one method needs is an optional part, which a family may leave at its default.
    """

    kind: ClassVar[str]
    """Its name in files. It is not inherited, and by default is the class's name in lower case."""
    space: ClassVar[Space]
    """The range of θ, or of each of its coordinates."""
    event_rank: ClassVar[int] = 0
    """1 if θ is a vector."""
    kernel: ClassVar[type[AbstractLikelihood]] = LinearKernel
    """The shape of the likelihood as a function of θ, which tells which priors are conjugate."""
    proved_as: ClassVar[Literal["binomial", "poisson"] | None] = None
    """The exact law by which `certify` can prove its modes. Only built-in families have one."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.kind = vars(cls).get("kind", cls.__name__.lower())

    def fit(self, name: str, theta: Array) -> Iterator[Requirement]:
        """What it takes for the argument called `name` to be a parameter."""
        demand = f"be within the family's range {self.space}"
        yield Requirement(name, theta, self.space.contains(theta), demand, self.event_rank)

    def observable(self, x: Array) -> Requirement:
        """What it takes for the last axis of x to hold observations."""
        return finite("x", x, 1)


class AbstractSummable(AbstractModel):
    """A family whose samples have a summary that can be summed over, and so an exact ψ."""

    accuracy: ClassVar[float] = 1e-11
    """A bound on the error of log ψ over max(1, |log ψ|), with a named prior."""
    least_real_n: ClassVar[float | None] = None
    """If the family extends to fractional sample sizes, the least one above 0."""

    @property
    def dimension(self) -> int:
        """How many coordinates of θ are free."""
        return 1

    def size_requirement(self, n: Array, least: int, most: int) -> Requirement:
        """That n be `least` more than a sample size, and at most `most`."""
        if (smallest := self.least_real_n) is None:
            return whole("n", n, least, most)
        holds = ((n == least) | (n >= least + smallest)) & (n <= most)
        gap = f"{least}, or from {least + smallest}" if smallest else f"from {least}"
        return Requirement("n", n, holds, f"be {gap} to {most:,}")

    @abc.abstractmethod
    def log_likelihood(self, theta: Array, step: Array, x: Any) -> Array:
        """The log density of x, but for a constant, once θ's free coordinates take a `step`."""

    @abc.abstractmethod
    def mean_square(self, score: Callable[[Any], Array], theta: Array) -> Array:
        """The mean of score(x) score(x)ᵀ per observation, for the score of `log_likelihood`."""


@runtime_checkable
class ClosedUnderAverages(Protocol):
    """An exponential family: the geometric average of two members is a multiple of a third.

    This is an optional part, not a base class. A family has it if it defines the one method.
    """

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        """θ2 and log w, where p_θ0 · p_θ1 = w · p_θ2²: equations (17) to (19)."""
        ...


def root_gap(x: Array, y: Array, difference: Array) -> Array:
    """(√x − √y)², given x − y."""
    return (difference / nonzero(jnp.sqrt(x) + jnp.sqrt(y))) ** 2


def log_near_one(value: Array, shortfall: Array) -> Array:
    """The log of a number in [0, 1], given both it and 1 − it to full relative accuracy."""
    near = shortfall < 0.5
    return jnp.where(
        near, log1p(-jnp.where(near, shortfall, 0.0)), jnp.log(jnp.where(near, 1.0, value))
    )


def as_model(family: object) -> AbstractModel:
    if not isinstance(family, AbstractModel):
        raise ValueError(
            f"family must be a family, such as families.Bernoulli(), but it is {family!r:.80}"
        )
    return family
