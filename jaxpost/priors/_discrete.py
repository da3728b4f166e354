"""Finitely many atoms."""

from collections.abc import Iterator

import equinox as eqx
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    finite,
    namespace,
    precision_of,
    vector_field,
)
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

MAX_ATOMS = 100_000  # Every term of a sum visits each atom, so more are better given as a density.

# Numbers of atoms between these are padded to the next 2^i or 3·2^i, and so share compiled code.
# Fewer are unrolled, so that each costs time. More are rare, and would pass the limits on atoms.
_LEAST_PADDED, _MOST_PADDED = 9, 8192


class Discrete(AbstractScalarPrior):
    """The prior that gives θ = atoms[j] the probability weights[j] / Σ weights.

    Parameters
    ----------
    atoms
        Along the last axis; the other axes are a batch. Equal atoms pool their weights. For a
        family whose θ is a vector, each row is one atom.
    weights
        One for each atom, along the last axis. They may be 0, and are normalised.

    Examples
    --------
    >>> Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])
    Discrete(atoms=[0.2, 0.5, 0.85], weights=[2000.0, 1.0, 1000.0])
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

    def padded(self) -> "Discrete":
        count = self.atoms.shape[-1]
        unit = 2 ** max((count - 1).bit_length() - 2, 0)
        spare = -count % unit if _LEAST_PADDED <= count <= _MOST_PADDED else 0
        return _PaddedDiscrete(self, spare) if count >= _LEAST_PADDED else self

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


class _PaddedDiscrete(Discrete):
    """A `Discrete` with spare atoms. Unlike an atom of weight 0, a spare one has no derivative."""

    count: Array = eqx.field(kw_only=True, metadata={"event_rank": None})

    def __init__(self, prior: Discrete, spare: int) -> None:
        def lengthened(x: Array, mode: str) -> Array:
            return namespace(x).pad(x, [(0, 0)] * (x.ndim - 1) + [(0, spare)], mode) if spare else x

        self.atoms, self.weights = (
            lengthened(prior.atoms, "edge"),
            lengthened(prior.weights, "constant"),
        )
        self.given_precision, self.count = prior.given_precision, np.array(prior.atoms.shape[-1])

    def check(self) -> None:
        """The prior that it was made from has been checked."""

    def padded(self) -> Discrete:
        return self

    @property
    def _is_listed(self) -> Array:
        return np.arange(self.atoms.shape[-1]) < self.count[..., None]

    def listed_atoms(self) -> Array:
        return namespace(self).where(self._is_listed, self.atoms, np.nan)

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        return super().measure(family, window).only(self._is_listed)
