"""What a search may choose from, in exact numbers. Impossible demands are refused here."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxpost import families
from jaxpost.engine import ArrayLike, broadcast_batch_shapes
from jaxpost.files import Table, describe, exact_number, whole_number

MAX_ATOMS = 32
MAX_BETAS = 6  # The most densities that the ratio recurrence takes.
CONCENTRATIONS = Fraction(1, 10), Fraction(10_000)
"""The range of a + b for a Beta density."""

_LEAST_FLOOR = Fraction(1, 10**100)

type Number = ArrayLike | str
"""Text may state a fraction, such as "1/3001"."""
type Numbers = Number | Sequence[Number | None]
"""A count, or a list with None for each value that is free."""
type Held = Fraction | None
"""A value that is held fixed, or None if it is free."""


class Constraints(NamedTuple):
    """A *component* is an atom or a Beta density, and its *place* is the atom or the mean."""

    family: Table | families.AbstractFamily
    """As a problem file states it, if one can."""
    family_class: type[families.AbstractModel]
    """A kind can pass to a class that is defined again, which must not share compiled code."""
    is_beta: bool
    places: tuple[Held, ...]
    weights: tuple[Held, ...]
    thetas: tuple[Held, Held]
    roles: tuple[tuple[int, int], ...]
    """Each way to put θ0 and θ1 at the places of two components, by their indices. An index of −1
    means that the θ has a value of its own."""
    min_weight: Fraction
    low: Fraction
    high: Fraction

    @property
    def spare_weight(self) -> Fraction:
        """What the free weights share, over and above `min_weight`."""
        return Fraction(1) - sum(self.min_weight if held is None else held for held in self.weights)


def _held(name: str, values: Any) -> list[Held]:
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be a list, with None for each free value")
    return [None if x is None else exact_number(f"{name}[{i}]", x) for i, x in enumerate(values)]


def _range(family: families.AbstractFamily, given: Any) -> tuple[Fraction, Fraction]:
    space = family.space
    ends = _held("atom_range", [*map(float, family.usual_range())] if given is None else given)
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        raise ValueError("atom_range must be two numbers, the low end and the high end")
    low, high = ends[0], ends[1]
    if high - low <= max(abs(low), abs(high)) / 10**6:
        raise ValueError(
            f"atom_range must rise by over a millionth of its ends, but it is {low} to {high}"
        )
    if float(low) < space.low or float(high) > space.high:
        raise ValueError(
            f"atom_range must be within the family's range {space}, but it is {low} to {high}"
        )
    return low, high


def _weights(given: Any, size: int, floor: Fraction) -> list[Held]:
    if floor < 0 or 0 < floor < _LEAST_FLOOR:
        raise ValueError(f"min_weight must be 0 or at least 1e-100, but it is {float(floor)}")
    if size * floor > 1:
        raise ValueError(f"{size} weights of at least min_weight = {floor} add up to more than 1")
    weights = [None] * size if given is None else _held("weights", given)
    if len(weights) != size:
        raise ValueError(f"weights must list {size} values, but it lists {len(weights)}")
    held = [weight for weight in weights if weight is not None]
    if min(held, default=1) <= 0:
        raise ValueError(f"weights must be positive, but one is {min(held)}")
    if len(held) == size:
        weights = held = [weight / sum(held) for weight in held]
    if min(held, default=1) < floor:
        raise ValueError(f"a weight is held at {min(held)}, below min_weight = {floor}")
    if len(held) < size and (sum(held) + (size - len(held)) * floor > 1 or sum(held) == 1):
        raise ValueError(
            f"the held weights add up to {sum(held)}, which leaves too little of 1 for the others"
        )
    return list(weights)


def _place_thetas(
    places: list[Held], thetas: Sequence[Held]
) -> tuple[list[Held], list[tuple[int, int]]]:
    """The places with these θ held among them, and the pairs of roles that are left."""
    places, at_thetas = list(places), [[-1], [-1]]
    for i, theta in enumerate(thetas):
        if theta is not None and theta not in places:
            if None not in places:
                raise ValueError(f"theta{i} must be an atom, but all are held at other values")
            places[places.index(None)] = theta
        at_thetas[i] = [*range(len(places))] if theta is None else [places.index(theta)]
    may_share = None not in thetas
    return places, [(i, j) for i, j in itertools.product(*at_thetas) if i != j or may_share]


def constrain(
    family: families.AbstractModel,
    atoms: Any,
    betas: Any,
    weights: Numbers | None,
    thetas: tuple[Number | None, Number | None],
    free_theta1: bool,
    min_weight: Number,
    atom_range: Numbers | None,
) -> Constraints:
    """From the arguments of `search`."""
    if not isinstance(family, families.AbstractFamily) or broadcast_batch_shapes(family):
        raise ValueError(
            "family must be one family, such as families.Bernoulli(), that is exponential with one "
            f"parameter, but it is {family!r:.80}"
        )
    if atoms is not None and betas is not None:
        raise ValueError("give either atoms or betas")
    is_beta = betas is not None
    name, given = ("betas", betas) if is_beta else ("atoms", 3 if atoms is None else atoms)
    limits = (1, MAX_BETAS) if is_beta else (2, MAX_ATOMS)
    size = whole_number(
        f"the number of {name}", np.size(given) if np.ndim(given) else given, *limits
    )
    places: list[Held] = _held(name, given) if np.ndim(given) else [None] * size
    if is_beta and not isinstance(family, families.AbstractTrials):
        raise ValueError("Beta priors are searched for Bernoulli and binomial data only")

    theta0, theta1 = (
        None if x is None else exact_number(f"theta{i}", x) for i, x in enumerate(thetas)
    )
    on_components = () if size == 1 else (theta0,) if free_theta1 else (theta0, theta1)
    places, roles = _place_thetas(places, on_components)
    low, high = _range(family, atom_range)
    held = [place for place in places if place is not None]
    if not is_beta and len(set(held)) < len(held):
        raise ValueError(f"atoms must differ, but {max(held, key=held.count)} is listed twice")
    for label, value in ("theta0", theta0), ("theta1", theta1), *((name, x) for x in held):
        if value is None:
            continue
        if not family.space.contains(value):
            raise ValueError(
                f"{label} must be within the family's range {family.space}, but it is {value}"
            )
        if atom_range is not None and not low <= value <= high:
            raise ValueError(f"{label} must be within atom_range, {low} to {high}, not {value}")
        if value in held and is_beta and value in (0, 1):
            raise ValueError(f"{label} is the mean of a Beta density, so it cannot be {value}")

    floor = exact_number("min_weight", min_weight)
    held_values = (*places,), (*_weights(weights, size, floor),), (theta0, theta1)
    table = describe("family", family)
    return Constraints(table, type(family), is_beta, *held_values, (*roles,), floor, low, high)
