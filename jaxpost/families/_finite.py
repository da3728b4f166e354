"""Observations with finitely many outcomes."""

import abc
from collections.abc import Callable, Iterator
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Closure,
    Requirement,
    as_real,
    check_length,
    enforce,
    require_concrete,
    whole,
)
from jaxpost.families._model import (
    AbstractSummable,
    Space,
    log_near_one,
    root_gap,
)
from jaxpost.kernels import LinearKernel

MAX_OUTCOMES = 100
_SUM_TOLERANCE = 1e-6  # Enough for 32-bit floats.
_ROUNDING = 1e-14  # A probability that is 0 in theory may come out this far below it.
_PROBES = (np.arange(64) + 0.5) / 64  # Where along its range a curved family's formula is checked.


def _concrete(name: str, value: ArrayLike, message: str) -> Array:
    number = as_real(name, value)
    require_concrete(message, number)
    if number.ndim:
        raise ValueError(message)
    return number


def normalised(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)


def average_of(p0: Array, p1: Array, gaps: Array) -> tuple[Array, Array]:
    """The normalised geometric average of two lists of probabilities, and log w, given p0 − p1."""
    roots = jnp.sqrt(p0) * jnp.sqrt(p1)
    return normalised(roots), 2 * log_near_one(roots.sum(), root_gap(p0, p1, gaps).sum() / 2)


class AbstractFinite(AbstractSummable):
    """A sample is summarised by the count of each outcome."""

    @property
    @abc.abstractmethod
    def outcomes(self) -> int: ...

    @abc.abstractmethod
    def probabilities(self, theta: Array) -> Array:
        """Of each outcome, along a last axis."""

    def observable(self, x: Array) -> Requirement:
        return whole("x", x, 0, self.outcomes - 1)._replace(event_rank=1)

    def likelihood(self, pivot: Array, counts: list[Array]) -> LinearKernel:
        """The likelihood of the counts, relative to its value at `pivot`."""
        return LinearKernel(
            pivot, counts, lambda theta: jnp.unstack(jnp.log(self.probabilities(theta)), axis=-1)
        )

    def mean_square(self, score: Callable[[Array], Array], theta: Array) -> Array:
        scores = jnp.stack([score(x) for x in range(self.outcomes)])
        return (scores.T * self.probabilities(theta)) @ scores


class Categorical(AbstractFinite):
    """One of `categories` outcomes. θ lists all their probabilities along its last axis.

    Densities and Fisher information are over all of them but the last.

    Parameters
    ----------
    categories
        How many there are, from 2 to 100. An observation is a whole number below this.

    Examples
    --------
    >>> Categorical(6)
    Categorical(categories=6)
    """

    space: ClassVar[Space] = Space(0.0, 1.0, includes_low=True, includes_high=True)
    event_rank: ClassVar[int] = 1

    categories: int = eqx.field(static=True)

    def __init__(self, categories: ArrayLike) -> None:
        message = "categories must be one concrete number, because it fixes a shape"
        count = _concrete("categories", categories, message)
        enforce([whole("categories", count, 2, MAX_OUTCOMES)])
        self.categories = int(count)

    @property
    def outcomes(self) -> int:
        return self.categories

    @property
    def dimension(self) -> int:
        return self.categories - 1

    def fit(self, name: str, theta: Array) -> Iterator[Requirement]:
        check_length(name, theta, self.categories)
        yield from super().fit(name, theta)
        total = theta.sum(axis=-1)
        yield Requirement(f"the sum of {name}", total, abs(total - 1) < _SUM_TOLERANCE, "be 1")

    def probabilities(self, theta: Array) -> Array:
        return normalised(theta)

    def log_likelihood(self, theta: Array, step: Array, x: int) -> Array:
        return jnp.log(normalised(theta)[x] + jnp.append(step, -step.sum())[x])

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        # Dividing by sums that miss 1 by a rounding error would blur the gap between close θ.
        sums = theta0.sum(), theta1.sum()
        p0, p1, gaps = theta0 / sums[0], theta1 / sums[1], theta0 - theta1
        gaps = (gaps - p1 * gaps.sum()) / sums[0]
        return average_of(p0, p1, gaps)


class Curved(AbstractFinite):
    """A few outcomes, whose probabilities are any smooth function of a scalar θ.

    Parameters
    ----------
    probabilities
        A JAX function from a number to the list of all the probabilities.
    low, high
        The range of θ. A finite end is included.

    Examples
    --------
    Fisher's genetic linkage model, which is no exponential family:

    >>> linkage = Curved(lambda t: [(2 + t) / 4, (1 - t) / 2, t / 4], 0, 1)
    """

    accuracy: ClassVar[float] = 1e-9

    function: Closure
    range: Space = eqx.field(static=True)

    def __init__(
        self, probabilities: Callable[[Array], ArrayLike], low: ArrayLike, high: ArrayLike
    ) -> None:
        self.function = Closure("probabilities", probabilities, rank=1)
        message = "low and high must each be one concrete number"
        first, last = float(_concrete("low", low, message)), float(_concrete("high", high, message))
        if not first < last:
            raise ValueError(f"low must be less than high, but they are {first} and {last}")
        self.range = Space(first, last, first > -np.inf, last < np.inf)

    def check(self) -> None:
        enforce([whole("the number of probabilities", np.asarray(self.outcomes), 2, MAX_OUTCOMES)])
        values = self.function(self.space.spread(_PROBES))
        # An honest formula may overflow far out on an infinite range.
        enforce(
            _distribution(
                "throughout the range", values, self.space.high - self.space.low == np.inf
            )
        )

    @property
    def space(self) -> Space:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.range

    @property
    def outcomes(self) -> int:
        return self.function.shape[0]

    def probabilities(self, theta: Array) -> Array:
        values = self.function(theta)
        total = values.sum(axis=-1, keepdims=True)
        is_law = (abs(total - 1) < _SUM_TOLERANCE) & (values > -_ROUNDING)
        return jnp.where(values < 0, 0.0, values) / jnp.where(is_law, total, jnp.nan)

    def log_likelihood(self, theta: Array, step: Array, x: int) -> Array:
        return jnp.log(self.probabilities(theta + step[0])[x])


def _distribution(where: str, values: Array, may_overflow: bool) -> Iterator[Requirement]:
    least, total = values.min(axis=-1), values.sum(axis=-1)
    excused = (total != total) & may_overflow
    least, error = jnp.where(excused, 0.0, least).min(), jnp.where(excused, 0.0, total - 1)
    total = 1 + error[jnp.argmax(abs(error))]
    yield Requirement(
        "each of the probabilities", least, least > -_ROUNDING, f"be at least 0 {where}"
    )
    yield Requirement(
        "the sum of the probabilities", total, abs(total - 1) < _SUM_TOLERANCE, f"be 1 {where}"
    )
