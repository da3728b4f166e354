"""Weighted sums of priors."""

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, namespace, vector_field
from jaxpost.families import AbstractModel, Space
from jaxpost.priors._base import (
    AbstractScalarPrior,
    Window,
    as_scalar_prior,
    normalised,
    weight_requirements,
)
from jaxpost.priors._measure import Measure

MAX_COMPONENTS = 256  # Each component is compiled by itself, so more would take minutes.


class Mixture(AbstractScalarPrior):
    """The prior Σ weights[j] · components[j] / Σ weights.

    Parameters
    ----------
    components
        A list of priors on a number, atoms and densities alike.
    weights
        One for each component, along the last axis. They may be 0, and are normalised.

    Examples
    --------
    >>> from jaxpost.priors import Beta, Discrete
    >>> spike_and_slab = Mixture([Discrete([0.5], [1]), Beta(1, 1)], weights=[1, 3])
    >>> spike_and_slab.components[1]
    Beta(a=1.0, b=1.0)
    """

    components: tuple[AbstractScalarPrior, ...]
    weights: Array = vector_field()

    def __init__(self, components: Sequence[AbstractScalarPrior], weights: ArrayLike) -> None:
        if not isinstance(components, list | tuple) or len(components) > MAX_COMPONENTS:
            raise ValueError(f"components must be a list of at most {MAX_COMPONENTS} priors")
        self.components = tuple(
            as_scalar_prior(f"components[{i}]", c) for i, c in enumerate(components)
        )
        self.weights = as_real("weights", weights)

    def requirements(self) -> Iterator[Requirement]:
        yield from weight_requirements(self.weights, len(self.components), "components")
        for component in self.components:
            yield from component.requirements()

    @property
    def densities(self) -> int:
        return sum(component.densities for component in self.components)

    @property
    def is_proper(self) -> bool:
        return all(component.is_proper for component in self.components)

    @property
    def is_named(self) -> bool:
        return all(component.is_named for component in self.components)

    def needs_quadrature(self, family: AbstractModel) -> bool:
        return any(component.needs_quadrature(family) for component in self.components)

    def has_incomplete_form(self, family: AbstractModel) -> bool:
        return all(component.has_incomplete_form(family) for component in self.components)

    @property
    def atom_precision(self) -> float:
        return max(component.atom_precision for component in self.components)

    def listed_atoms(self) -> Array:
        lists = [component.listed_atoms() for component in self.components]
        xp, batch = namespace(lists), np.broadcast_shapes(*(atoms.shape[:-1] for atoms in lists))
        return xp.concatenate([xp.broadcast_to(a, (*batch, a.shape[-1])) for a in lists], axis=-1)

    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        for component in self.components:
            yield from component.fit(space, window)

    def has_mass(self, window: Window) -> Array:
        each = (
            c.has_mass(window) & (self.weights[..., i] > 0) for i, c in enumerate(self.components)
        )
        return functools.reduce(operator.or_, each)

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        weights = normalised(self.weights)
        return Measure.join(
            [c.measure(family, window).times(weights[i]) for i, c in enumerate(self.components)]
        )
