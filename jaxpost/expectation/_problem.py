"""A family, a prior, θ0 and θ1: checked, and laid out as a flat batch."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpost._arrays import (
    EPSILON,
    Array,
    ArrayLike,
    as_real,
    broadcasting,
    is_traced,
    namespace,
    precision_of,
    require_x64,
)
from jaxpost._validation import Requirement, broadcast_batch_shapes, named_leaves
from jaxpost.families import AbstractFamily
from jaxpost.priors import AbstractPrior, as_prior, nearest_atom

MAX_VALUES = 2**31 - 1
SHORT_N = 255


class Problem(eqx.Module):
    family: AbstractFamily
    prior: AbstractPrior
    theta0: Array
    theta1: Array

    @staticmethod
    def of(
        family: AbstractFamily, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike
    ) -> "Problem":
        require_x64()
        if not isinstance(family, AbstractFamily):
            raise ValueError(
                f"family must be a family, such as families.Bernoulli(), but it is {family!r:.80}"
            )
        thetas = as_real("theta0", theta0), as_real("theta1", theta1)
        problem = Problem(family, as_prior("prior", prior), *thetas)
        # A transformation or an optimiser may have rebuilt the leaves as other kinds of array.
        problem = jax.tree.structure(problem).unflatten(
            namespace(value).asarray(value) if event_rank is None else as_real(name, value)
            for name, value, event_rank in named_leaves(problem)
        )
        precision = max(precision_of(theta0), prior.atom_precision)
        return problem._snapped(precision) if precision > EPSILON else problem

    @property
    def arguments(self) -> tuple[AbstractFamily, AbstractPrior, Array, Array]:
        return self.family, self.prior, self.theta0, self.theta1

    @broadcasting
    def _snapped(self, precision: float) -> "Problem":
        """With θ0, and a θ1 that equals it, moved to an atom that it matches in narrow floats."""
        broadcast_batch_shapes(self)
        atom = nearest_atom(self.prior.listed_atoms(), self.theta0, precision)
        xp = namespace(self)
        move = xp.nan_to_num(atom - self.theta0)
        move = jax.lax.stop_gradient(move) if is_traced(move) else move
        theta1 = self.theta1 + xp.where(self.theta1 == self.theta0, move, 0.0)
        return dataclasses.replace(self, theta0=self.theta0 + move, theta1=theta1)

    def requirements(self) -> Iterator[Requirement]:
        space = self.family.space
        yield from self.family.requirements()
        yield from self.prior.requirements()
        for name, theta in ("theta0", self.theta0), ("theta1", self.theta1):
            yield Requirement(
                name, theta, space.contains(theta), f"be within the family's range {space}"
            )
        yield from self.prior.fit(space)
        if self.prior.is_discrete:
            atom = nearest_atom(self.prior.listed_atoms(), self.theta0)
            yield Requirement("theta0", self.theta0, atom == atom, "be one of the prior's atoms")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Problems and their sample sizes, broadcast against each other but never expanded.

    The leaves of `Problem`, and `n`, all start with `rank` batch axes, each of full length or of
    length 1. The last axis of `n` runs over sample sizes.
    """

    leaves: list[Array]
    n: Array
    structure: Any = dataclasses.field(metadata={"static": True})
    rank: int = dataclasses.field(metadata={"static": True})
    short: bool = dataclasses.field(metadata={"static": True})
    """Whether all problems are known to share a few small n."""

    @staticmethod
    def of(problem: Problem, n: Array) -> "Batch":
        shape = broadcast_batch_shapes(problem)
        if math.prod(shape) * n.size > MAX_VALUES:
            raise ValueError(
                f"one call gives at most {MAX_VALUES:,} values, but a batch of shape {shape} "
                f"with {n.size:,} values of n needs {math.prod(shape) * n.size:,}; split the batch"
            )
        rank = max(len(shape), 1)
        leaves = [
            leaf.value.reshape((1,) * (rank - len(leaf.batch_shape)) + leaf.value.shape)
            for leaf in named_leaves(problem)
        ]
        structure = jax.tree.structure(problem)
        short = not is_traced(n) and n.size <= SHORT_N + 1 and bool(n.max(initial=0) <= SHORT_N)
        return Batch(leaves, n.reshape((1,) * rank + (n.size,)), structure, rank, short)

    @staticmethod
    def stacked(problems: Problem, length: int) -> "Batch":
        """Problems as `vmap` stacks them, at n = 0 … length − 1."""
        leaves, structure = jax.tree.flatten(problems)
        return Batch(leaves, np.arange(float(length))[None], structure, 1, length <= SHORT_N + 1)

    @property
    def problem(self) -> Problem:
        return jax.tree.unflatten(self.structure, self.leaves)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(x.shape[: self.rank] for x in (*self.leaves, self.n)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def parameters(self) -> int:
        """The numbers in one problem."""
        return sum(math.prod(leaf.shape[self.rank :]) for leaf in self.leaves)

    def take(self, indices: Array) -> "Batch":
        """The problems at some flat indices. Sample sizes that they share stay shared."""
        xp = namespace(self, indices)
        coordinates = xp.unravel_index(indices, self.shape)

        def gather(x: Array) -> Array:
            lengths = x.shape[: self.rank]
            return xp.asarray(x)[
                tuple(i * (length > 1) for i, length in zip(coordinates, lengths, strict=True))
            ]

        shared = math.prod(self.n.shape[:-1]) == 1
        n = self.n.reshape(1, -1) if shared else gather(self.n)
        return self.replace(leaves=[gather(leaf) for leaf in self.leaves], n=n, rank=1)

    def crossed(self, theta1: Array) -> "Batch":
        """Each problem of a flat batch, which has one family, with each of these θ1."""
        problem = jax.tree.map(lambda x: x[:, None], self.problem)
        family = jax.tree.map(lambda x: x[:1], problem.family)
        grid = dataclasses.replace(problem, family=family, theta1=theta1[None])
        return self.replace(leaves=jax.tree.leaves(grid), n=self.n[None], rank=2)

    def with_theta0(self, theta0: Array) -> "Batch":
        return self.replace(
            leaves=jax.tree.leaves(dataclasses.replace(self.problem, theta0=theta0))
        )

    def replace(self, **changes: Any) -> "Batch":
        return dataclasses.replace(self, **changes)
