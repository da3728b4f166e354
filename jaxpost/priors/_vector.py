"""Priors on a vector θ. Each goes whole with one family, and is no part of a mixture."""

from collections.abc import Iterator
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpost import families
from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    check_length,
    covariance_requirements,
    finite,
    matrix_field,
    positive,
    vector_field,
)
from jaxpost.families import AbstractModel
from jaxpost.numerics import Scaled
from jaxpost.priors._base import AbstractPrior, weight_requirements
from jaxpost.priors._measure import Measure


def _check_family(what: str, family: AbstractModel, kind: type) -> None:
    if not isinstance(family, kind):
        raise ValueError(
            f"{what} goes with {kind.__name__} data, but the family is {type(family).__name__}"
        )


class Dirichlet(AbstractPrior):
    """The density proportional to Π θ_i^(alpha_i − 1), over all the probabilities but the last.

    Parameters
    ----------
    alpha
        A positive number for each category, along the last axis.

    Examples
    --------
    >>> Dirichlet([1, 2, 3])
    Dirichlet(alpha=[1.0, 2.0, 3.0])
    """

    event_rank: ClassVar[int] = 1

    alpha: Array = vector_field()

    def __init__(self, alpha: ArrayLike) -> None:
        self.alpha = as_real("alpha", alpha)

    def requirements(self) -> Iterator[Requirement]:
        if np.ndim(self.alpha) == 0:
            raise ValueError("alpha must be a list, but it is a bare number")
        yield positive("alpha", self.alpha, 1)

    def suit(self, family: AbstractModel) -> Iterator[Requirement]:
        _check_family("a Dirichlet prior", family, families.Categorical)
        assert isinstance(family, families.Categorical)
        check_length("alpha", self.alpha, family.categories)
        yield from ()


class MultivariateNormal(AbstractPrior):
    """The density proportional to exp(−(θ − mean)ᵀ covariance⁻¹ (θ − mean) / 2).

    Parameters
    ----------
    mean
        A vector along the last axis.
    covariance
        A positive definite matrix on the last two axes.

    Examples
    --------
    >>> MultivariateNormal([0, 0], [[2, 1], [1, 2]])
    MultivariateNormal(mean=[0.0, 0.0], covariance=[[2.0, 1.0], [1.0, 2.0]])
    """

    event_rank: ClassVar[int] = 1

    mean: Array = vector_field()
    covariance: Array = matrix_field()

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean, self.covariance = as_real("mean", mean), as_real("covariance", covariance)

    def requirements(self) -> Iterator[Requirement]:
        yield from covariance_requirements(self.covariance)
        check_length("mean", self.mean, self.covariance.shape[-1])
        yield finite("mean", self.mean, 1)

    def suit(self, family: AbstractModel) -> Iterator[Requirement]:
        _check_family("a MultivariateNormal prior", family, families.MultivariateNormal)
        assert isinstance(family, families.MultivariateNormal)
        check_length("the prior's mean", self.mean, family.dimension)
        yield from ()


class VectorAtoms(AbstractPrior):
    """A `Discrete` prior as a family with a vector θ reads it: each row of `atoms` is one atom."""

    event_rank: ClassVar[int] = 1

    atoms: Array = matrix_field()
    weights: Array = vector_field()
    given_precision: float = eqx.field(static=True, repr=False, default=EPSILON)

    def requirements(self) -> Iterator[Requirement]:
        yield finite("atoms", self.atoms, 2)
        yield from weight_requirements(self.weights, self.atoms.shape[-2], "rows of atoms")

    def suit(self, family: AbstractModel) -> Iterator[Requirement]:
        _check_family("a Discrete prior on vectors", family, families.Categorical)
        for requirement in family.fit("atoms", self.atoms):
            yield requirement._replace(event_rank=requirement.event_rank + 1)

    @property
    def densities(self) -> int:
        return 0

    @property
    def atom_precision(self) -> float:
        return self.given_precision

    def listed_atoms(self) -> Array:
        return self.atoms.swapaxes(-1, -2)

    def measure(self, family: AbstractModel) -> Measure:
        weights = Scaled.of(self.weights)
        return Measure(jnp.asarray(self.atoms), (), weights / weights.sum())
