"""Lobatto rules that sum a run of integers, or integrate an interval, from a few nodes."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array
from jaxpost.numerics._special import power_of_two_below

NODES = 32
"""In a panel. The rule is then exact for polynomials up to degree 61."""

_TAIL_COEFFICIENTS = 4  # Any one of them can vanish by accident, and every other one by symmetry.
_LEVELS = 56  # Beyond this, a run of integers is an interval to within rounding.


class Rule(NamedTuple):
    """Nodes on [0, 1], weights that sum to 1, and rows that give the last Legendre-like terms."""

    nodes: Array
    weights: Array
    tail: Array

    def error(self, values: Array) -> Array:
        """The largest of the last terms in the expansion of these values."""
        # XLA would give a matrix product to a library, whose calls cost more than these sums.
        return functools.reduce(jnp.maximum, (jnp.abs((row * values).sum()) for row in self.tail))


def _lobatto(points: float) -> Rule:
    """The rule for `points` equally spaced points, from the recurrence of Gram's polynomials."""
    degree = np.arange(1, NODES)
    beta = degree**2 / (4 * degree**2 - 1) * (1 - (degree / points) ** 2) / (1 - 1 / points) ** 2
    last = NODES - 1
    beta[-1] = last * (points - last) / ((2 * last - 1) * (points - 1))  # A node on each end.
    nodes, vectors = np.linalg.eigh(np.diag(np.sqrt(beta), -1))
    nodes[[0, -1]] = -1, 1
    weights = vectors[0] ** 2
    return Rule(
        (nodes + 1) / 2, weights / weights.sum(), vectors[0] * vectors[-_TAIL_COEFFICIENTS:]
    )


@functools.cache
def _table() -> Rule:
    rules = [_lobatto(NODES * 2.0**level) for level in range(_LEVELS)]
    return Rule(*(np.stack(part) for part in zip(*rules, strict=True)))


def interval_rule(length: Array) -> tuple[Array, Rule]:
    """The offsets of the nodes from the start of an interval, and their rule."""
    rule = Rule(*(part[-1] for part in _table()))
    return length * rule.nodes, rule


def lattice_length(length: Array) -> Array:
    """The longest run that has a rule and is within `length`: NODES · 2^level."""
    return power_of_two_below(jnp.maximum(length, NODES))


def lattice_rule(length: Array) -> tuple[Array, Rule]:
    """The same for a run of `length` integers. The shortest run is enumerated."""
    level = jnp.clip(jnp.frexp(length / NODES)[1] - 1, 0, _LEVELS - 1)
    rule = Rule(*(jnp.asarray(part)[level] for part in _table()))
    offsets = (length - 1) * rule.nodes
    return jnp.where(level == 0, jnp.round(offsets), offsets), rule
