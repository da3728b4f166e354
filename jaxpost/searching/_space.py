"""Unconstrained coordinates for the problems that meet the constraints.

A point is one vector: the logit of each place within the range, a logit for each weight's excess
over the least, the log of each Beta density's a + b, the logits of θ0 and θ1 if they are at no
component's place, and last an index into `Constraints.roles`, which has no gradient.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost import priors
from jaxpost.engine import Array, namespace
from jaxpost.expectation import Problem
from jaxpost.families import AbstractModel, Bernoulli
from jaxpost.files import build_family
from jaxpost.searching._constraints import CONCENTRATIONS, Constraints, Held

_LARGEST_LOGIT = 9.0  # It keeps a place about 1e-4 of the range away from either end.
_LOG_CONCENTRATIONS = math.log(CONCENTRATIONS[0]), math.log(CONCENTRATIONS[1])
_SPREAD = 1.5  # Normal logits with this deviation give places that are nearly uniform.
_WIDEST_LOG_WEIGHTS = 20.0  # With no least weight, random ones go down to about 1e-9.


class Values(NamedTuple):
    """The numbers in a problem, each along a last axis: as floats, or as lists of fractions."""

    places: Any
    weights: Any
    concentrations: Any
    thetas: Any


def _or_held(free: Array, held: Sequence[Held]) -> Array:
    values = np.array([np.nan if x is None else float(x) for x in held])
    return namespace(free).where(np.isnan(values), free, values)


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """The map from points to problems, and the ways to draw and to mutate points."""

    constraints: Constraints = dataclasses.field(hash=False)

    @functools.cached_property
    def family(self) -> AbstractModel:
        return build_family(self.constraints.family)

    @property
    def size(self) -> int:
        return len(self.constraints.places)

    @property
    def coordinates(self) -> int:
        """How many of a point's numbers the optimiser moves."""
        return self.sample(np.random.default_rng(0), 0).shape[1] - 1

    @property
    def holds_an_edge(self) -> bool:
        """Whether a place or a θ is held at an end of the family's range."""
        allowed, space = self.constraints, self.family.space
        return not {space.low, space.high}.isdisjoint(allowed.places + allowed.thetas)

    @property
    def _log_weight_range(self) -> float:
        floor = self.constraints.min_weight
        return max(-math.log(floor), 3.0) if floor else _WIDEST_LOG_WEIGHTS

    def split(self, points: Array) -> Values:
        """Views of the coordinates. θ0 and θ1 have one only if they sit on no component."""
        ends = self.size * np.cumsum([1, 1, self.constraints.is_beta])
        return Values(*namespace(points).split(points[..., :-1], ends, axis=-1))

    def roles(self, points: Array) -> Array:
        return namespace(points).asarray(self.constraints.roles)[points[..., -1].astype(int)]

    def clip(self, points: Array) -> Array:
        xp, (places, weights, concentrations, thetas) = namespace(points), self.split(points)
        # Each place has its own limit, so that two never meet there.
        limits = _LARGEST_LOGIT - np.arange(self.size) / 100
        top = self._free_logits(weights).max(axis=-1, keepdims=True)
        parts = (
            xp.clip(places, -limits, limits),
            xp.clip(weights - top, -self._log_weight_range - 5, 0.0),
            xp.clip(concentrations, *_LOG_CONCENTRATIONS),
            xp.clip(thetas, -_LARGEST_LOGIT - 0.1, _LARGEST_LOGIT + 0.1),
        )
        return xp.concatenate([*parts, points[..., -1:]], axis=-1)

    def _free_logits(self, weights: Array) -> Array:
        is_free = np.array([held is None for held in self.constraints.weights])
        return namespace(weights).where(is_free, weights, -np.inf) if is_free.any() else weights

    def values(self, points: Array) -> Values:
        xp, allowed, logits = namespace(points), self.constraints, self.split(points)

        def within_range(logit: Array) -> Array:
            return float(allowed.low) + float(allowed.high - allowed.low) / (1 + xp.exp(-logit))

        places = _or_held(within_range(logits.places), allowed.places)
        shares = xp.exp(self._free_logits(logits.weights))
        shares = float(allowed.spare_weight) * shares / shares.sum(axis=-1, keepdims=True)
        on_components = 2 - logits.thetas.shape[-1]
        at_thetas = xp.take_along_axis(places, self.roles(points)[..., :on_components], axis=-1)
        return Values(
            places,
            _or_held(float(allowed.min_weight) + shares, allowed.weights),
            xp.exp(logits.concentrations),
            xp.concatenate(
                [at_thetas, _or_held(within_range(logits.thetas), allowed.thetas[on_components:])],
                axis=-1,
            ),
        )

    def problem(self, values: Values) -> Problem:
        places, weights, concentrations, thetas = values
        if self.constraints.is_beta:
            a, b = places * concentrations, (1 - places) * concentrations
            betas = [priors.Beta(a[..., i], b[..., i]) for i in range(self.size)]
            prior = priors.Mixture(betas, weights) if self.size > 1 else betas[0]
        else:
            prior = priors.Discrete(places, weights)
        return Problem(self.family, prior, thetas[..., 0], thetas[..., 1])

    def tile(self, points: Array) -> Problem:
        """The problems at traced points, with a batch axis on every leaf."""
        problems = jax.vmap(lambda point: self.problem(self.values(point)))(points)
        return jax.tree.map(jnp.asarray, problems)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        allowed = self.constraints
        width = self.size * (2 + allowed.is_beta) + allowed.roles[0].count(-1) + 1
        points = rng.normal(0, _SPREAD, (count, width))
        if not isinstance(self.family, Bernoulli):
            # The best places lie together, but need not lie near the middle of the range.
            points += rng.normal(0, 2 * _SPREAD, (count, 1))
        points[:, -1] = rng.integers(len(allowed.roles), size=count)
        _, weights, concentrations, _ = self.split(points)
        weights[:] = rng.uniform(-self._log_weight_range - 1, 0, weights.shape)
        concentrations[:] = rng.uniform(*_LOG_CONCENTRATIONS, concentrations.shape)
        # The posterior stays unsettled longest when the prior all but rules out θ1, and often θ0.
        for role, chance in zip(self.roles(points).T, (0.5, 0.9), strict=True):
            rows = np.flatnonzero((rng.random(count) < chance) & (role >= 0))
            weights[rows, role[rows]] = -self._log_weight_range - 3
        return self.clip(points)

    def mutate(self, rng: np.random.Generator, parents: np.ndarray) -> np.ndarray:
        """Shake every coordinate, and in some points draw a component or a part of one anew."""
        count, points = len(parents), parents.copy()
        donors = self.split(self.sample(rng, count))
        strength = np.exp(rng.uniform(math.log(0.01), math.log(0.5), (count, 1)))
        for part, scale in zip(self.split(points), (1, 3, 3, 1), strict=True):
            part += scale * strength * rng.normal(size=part.shape)
        chosen = rng.integers(self.size, size=(count, 1)) == np.arange(self.size)
        holds_theta = (self.roles(points)[..., None] == np.arange(self.size)).any(axis=1)
        luck = rng.random((count, 1))
        anew = chosen & (luck < np.where(holds_theta, 0.12, 0.5))
        places, weights, concentrations, _ = self.split(points)
        np.copyto(places, donors.places, where=anew)
        np.copyto(weights, donors.weights, where=(anew & ~holds_theta) | (chosen & (luck > 0.9)))
        if self.constraints.is_beta:
            np.copyto(concentrations, donors.concentrations, where=chosen & (luck < 0.3))
        return self.clip(points)

    def signatures(self, points: np.ndarray) -> np.ndarray:
        """Coordinates that ignore the order of the components. Near ones mark one basin."""
        places, _, _, thetas = self.split(points)
        is_free = [held is None for held in self.constraints.places]
        places = np.where(is_free, places, np.arange(self.size))
        at_thetas = np.take_along_axis(places, self.roles(points), axis=1)
        return np.hstack([np.sort(places), at_thetas, thetas])
