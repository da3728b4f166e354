"""What a likelihood must provide."""

import abc
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp

from jaxpost.engine import Array
from jaxpost.numerics import NEAR, Scaled, Split, divide, log1p_gap, log_quotient, nonzero


class Update(NamedTuple):
    """A conjugate update, seen from the posterior mean, where every density is well conditioned."""

    log_likelihood: Array
    prior: "AbstractKernel"
    posterior: "AbstractKernel"
    shift: Array
    """The posterior mean less the pivot."""
    shift_size: Array
    """The size of the terms that were added to make `shift`."""


class Tail(NamedTuple):
    """The mass of a law on one side of a point, over its density there: Mills's ratio."""

    is_lower: Array
    ratio: Array
    """NaN if its continued fraction has not converged."""


class AbstractLikelihood(eqx.Module):
    """An unnormalised function of θ, measured against its value at a pivot."""

    pivot: Array

    @property
    def is_unimodal(self) -> bool:
        return True

    def rounding(self) -> Array:
        """The error in the log of a ratio that does not shrink with that log."""
        return 0.0

    @abc.abstractmethod
    def ratio(self, theta: Split) -> Scaled:
        """The kernel at θ over the kernel at the pivot.

        If the pivot is on an edge, the factors that vanish there are left out of the divisor.
        """

    @abc.abstractmethod
    def zeros(self) -> Scaled:
        """The product of those factors that `ratio` leaves out. It is 1 for an inner pivot."""

    @abc.abstractmethod
    def mode_and_width(self) -> tuple[Array, Array]:
        """Where the kernel peaks, and roughly how wide it is."""


class AbstractKernel(AbstractLikelihood):
    """A likelihood that has the shape of a conjugate law.

    Near the pivot its ratios rest on `excess`, the observed statistic less its expectation at the
    pivot, which the family computes without cancellation.
    """

    excess: Array

    @abc.abstractmethod
    def density(self) -> Scaled:
        """The density at the pivot of the conjugate law that has these parameters."""

    @abc.abstractmethod
    def variance(self) -> Array:
        """Of that law, if the pivot is its mean."""

    @abc.abstractmethod
    def tail(self) -> "Tail":
        """Of that law, beyond the pivot and away from the bulk."""

    @abc.abstractmethod
    def moved(self, pivot: Array) -> Self:
        """The same function of θ, measured against another pivot."""

    @abc.abstractmethod
    def times(self, other: Any) -> Self:
        """The product with a kernel of the same class and pivot."""

    @abc.abstractmethod
    def flat(self) -> Self:
        """The parameters, at this pivot, of the conjugate law whose density is constant."""

    @abc.abstractmethod
    def update(self, prior: Any) -> Update:
        """Combine this likelihood with a conjugate law of the same class and pivot."""


class Quotient(NamedTuple):
    """The quotient 1 + r of two non-negative numbers, with any zero read as 1."""

    r: Array
    near: Array
    gap: Array
    """r − log(1 + r), where `near`."""
    log: Array

    @staticmethod
    def of(x: Array, pivot: Array, difference: Array) -> "Quotient":
        r = divide(difference, nonzero(pivot))
        near = (jnp.abs(r) < NEAR) & (pivot > 0)
        gap = log1p_gap(r)
        log = jnp.where(near, r - gap, log_quotient(nonzero(x), nonzero(pivot)))
        return Quotient(r, near, gap, log)
