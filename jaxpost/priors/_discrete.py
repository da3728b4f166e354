"""Finitely many atoms."""

from collections.abc import Iterator

import equinox as eqx
import numpy as np

from jaxpost._arrays import EPSILON, Array, ArrayLike, as_real, namespace, precision_of
from jaxpost._leaves import vector_field
from jaxpost._validation import Requirement, finite
from jaxpost.families import AbstractModel, Space
from jaxpost.priors._base import (
    AbstractPrior,
    AbstractScalarPrior,
    Window,
    normalised,
    weight_requirements,
)
from jaxpost.priors._measure import Measure
from jaxpost.priors._vector import VectorAtoms

MAX_ATOMS = 100_000


class Discrete(AbstractScalarPrior):
    """Atoms with weights, both along the last axis.

    The weights are normalised and may be 0. Equal atoms pool their weights. For a family whose θ
    is a vector, each row of `atoms` is one atom.
    """

    atoms: Array = vector_field()
    weights: Array = vector_field()
    given_precision: float = eqx.field(static=True, repr=False, default=EPSILON)

    def __init__(self, atoms: ArrayLike, weights: ArrayLike) -> None:
        self.atoms, self.weights = as_real("atoms", atoms), as_real("weights", weights)
        self.given_precision = precision_of(atoms)

    def check(self) -> None:
        # Only the family can tell a list of vectors from a batch of lists, so either will do.
        try:
            super().check()
        except ValueError:
            if self.atoms.shape[-2:-1] != self.weights.shape[-1:] or not self.weights.ndim:
                raise
            VectorAtoms(self.atoms, self.weights, self.given_precision)

    def read_by(self, family: AbstractModel) -> AbstractPrior:
        if family.event_rank == 0:
            return self
        if np.ndim(self.atoms) < 2:
            raise ValueError(f"each of the atoms must be a list for {type(family).__name__} data")
        return VectorAtoms(self.atoms, self.weights, self.given_precision)

    def requirements(self) -> Iterator[Requirement]:
        if np.ndim(self.atoms) == 0:
            raise ValueError("atoms must be a list, but it is a bare number")
        count = self.atoms.shape[-1]
        if count > MAX_ATOMS:
            raise ValueError(f"atoms must number at most {MAX_ATOMS:,}, but they number {count:,}")
        yield finite("atoms", self.atoms, 1)
        yield from weight_requirements(self.weights, count, "atoms")

    @property
    def densities(self) -> int:
        return 0

    @property
    def atom_precision(self) -> float:
        return self.given_precision

    def listed_atoms(self) -> Array:
        return self.atoms

    def _within(self, window: Window) -> Array:
        xp = namespace(window)
        return Window(*(xp.expand_dims(end, -1) for end in window)).contains(self.atoms)

    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        fits = space.contains(self.atoms)
        if window is not None:
            fits = fits | ~self._within(window)
        yield Requirement("atoms", self.atoms, fits, f"be within the family's range {space}", 1)

    def has_mass(self, window: Window) -> Array:
        return (self._within(window) & (self.weights > 0)).any(axis=-1)

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        weights = normalised(self.weights)
        return Measure(self.atoms, (), weights.where(self._within(window)) if window else weights)
