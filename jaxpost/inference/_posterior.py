"""The posterior given one sample: what each way of computing it provides, and how it can fail."""

import abc
import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, first_nan, namespace, show_index
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import Window


class Status(enum.IntEnum):
    """The highest moment that exists, up to the variance; or, below 0, why there is none."""

    MASS = 0
    MEAN = 1
    VARIANCE = 2
    IMPROPER = -1
    IMPOSSIBLE = -2
    FAILED = -3
    ROUNDED = -4
    CROWDED = -5


_HEAVY = "the posterior's tails are too heavy for so few observations"
_CAUSES = {
    Status.IMPOSSIBLE: "the data are impossible for every theta, and a posterior needs data that "
    "the prior allows",
    Status.IMPROPER: "the posterior is improper: its tails are heavy, or tied data meet at a pole, "
    "or the prior is improper and there are no data",
    Status.FAILED: "the posterior has no value: a log density is NaN, where outside its support "
    "it must be -inf, or it is too rough to integrate, or a parameter is too extreme",
    Status.ROUNDED: "the posterior is lost in rounding: the data lie so far out that the log of "
    "their density or the prior's is huge (2e8 for a mean, 2e7 for a probability), or two features "
    "of their density lie within one float of theta, or its scale is beyond 1e-250 to 1e170",
    Status.CROWDED: "the prior's log_density has so many jumps, kinks or narrow bumps that not all "
    "of them can be found",
    Status.MASS: f"the posterior mean does not exist: {_HEAVY}",
    Status.MEAN: f"the posterior variance is infinite: {_HEAVY}",
}


def refuse(status: Array, needed: Status, trailing: int = 0) -> Array:
    """The mask where the moment exists. Concrete input has it throughout, or raises.

    The last `trailing` axes of the status belong to one sample.
    """
    exists = status >= needed.value
    if (index := first_nan(namespace(status).where(exists, 0.0, np.nan))) is not None:
        sample = show_index(index[: len(index) - trailing])
        raise ValueError(
            _CAUSES[Status(int(status[index]))] + (sample and f", for the sample{sample}")
        )
    return exists


def with_status(values: Array, status: Array) -> Array:
    """A method's values, and then the status. They are NaN if another method may do better."""
    is_final = (status == Status.IMPROPER) | (status == Status.IMPOSSIBLE)
    return jnp.append(jnp.where(status >= 0, values, jnp.where(is_final, 0.0, jnp.nan)), status)


class Whole(NamedTuple):
    """What is known of the posterior over the whole range of θ."""

    marginal: Scaled
    status: Array
    centre: Array
    """With `spread`, roughly where its mass lies."""
    spread: Array
    support: Window


class AbstractPosterior(abc.ABC):
    """The prior times the likelihood of one sample, up to a factor that all its methods share."""

    @property
    @abc.abstractmethod
    def whole(self) -> Whole: ...

    @abc.abstractmethod
    def atoms(self) -> tuple[Array, Scaled]:
        """The prior's atoms, with NaN for those truncated away, and the mass of each."""

    @abc.abstractmethod
    def density(self, theta: Split) -> Scaled:
        """At each of a list of points, leaving out the atoms."""

    @abc.abstractmethod
    def mass(self, window: Window, is_open: Array) -> Scaled:
        """In an interval, which lacks the atoms on its ends if it `is_open`."""

    @abc.abstractmethod
    def masses(self, windows: Window, is_open: Array) -> tuple[Scaled, Array]:
        """In each of some intervals that together make up the line, and the `Status`."""
