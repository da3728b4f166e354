"""Every first derivative of log ψ under a discrete prior, from two sums for each atom.

With t(k) a term of ψ and q_j(k) the posterior of atom j, they are Σ t·q_j and Σ t·q_j·k. Both are
held in one complex number, since a loop that XLA compiles for a CPU has only one result.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np

from jaxpost.engine import Array
from jaxpost.expectation.methods._atom_terms import AtomTerms


class Moments(NamedTuple):
    log_psi: Array
    origin: Array
    """The k that the moments are taken about."""
    sums: Array
    """Σ t·q_j + i Σ t·q_j·(k − origin), up to a factor, with a first axis over j."""


def in_turn(x: Array) -> Array:
    """With a second axis along which each atom comes first in turn, so that one loop does all."""
    atoms = np.arange(len(x))
    return x[(atoms[:, None] + atoms) % len(x)]


def block_moments(shares: Iterable[Array], first: Array, direction: Array = 1.0) -> list[Array]:
    """The two sums over a run of t·q_j, which starts at k − origin = `first`."""
    mass, moment = 0.0, 0.0
    for i, share in enumerate(shares):
        mass, moment = mass + share, moment + i * share
    return [mass, first * mass + direction * moment]


def with_moments(
    log_psi: Callable[[AtomTerms, Array], Array], moments: Callable[[AtomTerms, Array], Moments]
) -> Callable[[AtomTerms, Array], Array]:
    """`log_psi` of (strips,) tile and (strips, width) n, with its derivative from `moments`."""

    def rule(
        primals: tuple[AtomTerms, Array], tangents: tuple[AtomTerms, Array]
    ) -> tuple[Array, Array]:
        (prepared, n), (change, _) = primals, tangents
        value, origin, sums = moments(prepared, n)
        # XLA stores quotients, where it would repeat products for each direction.
        total = sum(sums.real)
        masses, offsets = ([x / total for x in part] for part in (sums.real, sums.imag))
        family, theta1 = jax.tree.map(lambda x: x[:, None], (prepared.family, prepared.theta1))
        excess = origin - family.statistic(theta1, n).guess + sum(offsets)
        slope = excess * change.log_odds1[:, None]
        steps = (x.T[..., None] for x in change.atoms)
        for mass, offset, base, tilt, drift in zip(masses, offsets, *steps, strict=True):
            slope -= mass * (base + origin * tilt + n * drift) + offset * tilt
        return value, slope

    differentiable = jax.custom_jvp(log_psi)
    differentiable.defjvp(rule)
    return differentiable
