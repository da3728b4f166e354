"""Vector measurements with a known covariance."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    check_length,
    covariance_requirements,
    matrix_field,
)
from jaxpost.families._model import AbstractSummable, Space
from jaxpost.numerics import invert


class MultivariateNormal(AbstractSummable):
    """A vector x with mean θ: the density is proportional to exp(−(x − θ)ᵀ Σ⁻¹ (x − θ) / 2).

    Parameters
    ----------
    covariance
        Σ, on the last two axes. It has at most 100 rows.

    Examples
    --------
    >>> MultivariateNormal([[1, 0.5], [0.5, 2]])
    MultivariateNormal(covariance=[[1.0, 0.5], [0.5, 2.0]])
    """

    space: ClassVar[Space] = Space(-jnp.inf, jnp.inf)
    event_rank: ClassVar[int] = 1
    accuracy: ClassVar[float] = 1e-9
    least_real_n: ClassVar[float | None] = 0.0

    covariance: Array = matrix_field()

    def __init__(self, covariance: ArrayLike) -> None:
        self.covariance = as_real("covariance", covariance)

    def requirements(self) -> Iterator[Requirement]:
        return covariance_requirements(self.covariance)

    @property
    def dimension(self) -> int:
        return self.covariance.shape[-1]

    @property
    def precision(self) -> Array:
        return invert(self.covariance)[0]

    def fit(self, name: str, theta: Array) -> Iterator[Requirement]:
        check_length(name, theta, self.dimension)
        return super().fit(name, theta)

    def log_likelihood(self, theta: Array, step: Array, x: Array) -> Array:
        """Here x is the observation less θ."""
        return -(x - step) @ self.precision @ (x - step) / 2

    def mean_square(self, score: Callable[[Array], Array], theta: Array) -> Array:
        # The score is linear in x.
        slopes = jax.jacfwd(score)(jnp.zeros(self.dimension))
        return slopes @ self.covariance @ slopes.T

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        gap = theta1 - theta0
        return theta0 + gap / 2, -gap @ self.precision @ gap / 4
