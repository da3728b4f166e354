"""A family, a prior, θ0 and θ1: checked, and laid out as a flat batch."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxpost._arrays import (
    EPSILON,
    Array,
    ArrayLike,
    as_real,
    broadcast_shapes,
    broadcasting,
    is_traced,
    namespace,
    precision_of,
    require_x64,
)
from jaxpost._leaves import (
    AbstractParameters,
    broadcast_batch_shapes,
    named_leaves,
    theta_field,
    with_real_leaves,
)
from jaxpost._validation import Requirement
from jaxpost.families import AbstractFinite, AbstractModel, AbstractSummable, as_model
from jaxpost.kernels import LinearKernel
from jaxpost.priors import AbstractPrior, Dirichlet, as_prior, is_at, nearest_atom

MAX_VALUES = 2**31 - 1
SHORT_N = 255
MAX_N = 10**12
_MAX_TALLIED_N = 20_000  # A sum of that many rounded logs has an error of 1e-11.
_MAX_TALLIES, _MAX_TALLIES_WITH_QUADRATURE = 3 * 10**8, 10**6


class Problem(AbstractParameters):
    family: Any
    prior: Any
    theta0: Array = theta_field()
    theta1: Array = theta_field()

    @staticmethod
    def of(
        family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike
    ) -> "Problem":
        require_x64()
        if not isinstance(as_model(family), AbstractSummable):
            raise ValueError(
                f"{type(family).__name__} data have no sufficient statistic that jaxpost can sum "
                "over, so they have no exact psi; estimators.psi simulates it"
            )
        prior = as_prior("prior", prior).read_by(family)
        problem = Problem(family, prior, as_real("theta0", theta0), as_real("theta1", theta1))
        problem = with_real_leaves(problem)
        precision = max(precision_of(theta0), prior.atom_precision)
        return problem._snapped(precision) if precision > EPSILON else problem

    @property
    def arguments(self) -> tuple[AbstractSummable, AbstractPrior, Array, Array]:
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

    def is_atom(self, theta: Array) -> Array:
        """Whether the prior lists an atom at θ."""
        atoms = self.prior.listed_atoms()
        if not self.family.event_rank:
            return is_at(atoms, theta).any(axis=-1)
        return (atoms == nearest_atom(atoms, theta)[..., None]).all(axis=-2).any(axis=-1)

    def requirements(self) -> Iterator[Requirement]:
        yield from self.family.requirements()
        yield from self.prior.requirements()
        yield from self.family.fit("theta0", self.theta0)
        yield from self.family.fit("theta1", self.theta1)
        yield from self.prior.suit(self.family)
        if self.family.kernel is LinearKernel and not self.prior.is_proper_for(self.family):
            raise ValueError(
                f"Flat may have no marginal for {type(self.family).__name__} data, whose range "
                f"{self.family.space} is infinite; truncate it"
            )
        if self.prior.is_discrete:
            name = "theta0, shown by its first coordinate," if self.family.event_rank else "theta0"
            shown = self.theta0[..., 0] if self.family.event_rank else self.theta0
            yield Requirement(name, shown, self.is_atom(self.theta0), "be one of the prior's atoms")

    @property
    def is_tallied(self) -> bool:
        """Whether ψ is summed over every tally of the outcomes."""
        return isinstance(self.family, AbstractFinite) and not isinstance(self.prior, Dirichlet)

    @property
    def largest_n(self) -> int:
        if not self.is_tallied:
            return MAX_N
        bars, is_slow = self.family.outcomes - 1, self.prior.needs_quadrature(self.family)
        most = _MAX_TALLIES_WITH_QUADRATURE if is_slow else _MAX_TALLIES
        sizes = range(1, _MAX_TALLIED_N + 1)
        return bisect.bisect_right(sizes, most, key=lambda n: math.comb(n + bars, bars))

    @property
    def accuracy(self) -> float:
        """A bound on the error of log ψ over max(1, |log ψ|), for n up to the limit of `modes`."""
        return max(self.family.accuracy, self.prior.accuracy)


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
    is_alone: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether it is one concrete problem as the caller gave it, and no piece of a larger job."""

    @staticmethod
    def of(problem: Any, n: Array) -> "Batch":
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
        is_alone = not shape and not is_traced(leaves, n)
        return Batch(leaves, n.reshape((1,) * rank + (n.size,)), structure, rank, short, is_alone)

    @staticmethod
    def stacked(problems: Problem, length: int) -> "Batch":
        """Problems as `vmap` stacks them, at n = 0 … length − 1."""
        leaves, structure = jax.tree.flatten(problems)
        return Batch(leaves, np.arange(float(length))[None], structure, 1, length <= SHORT_N + 1)

    @functools.cached_property
    def problem(self) -> Problem:
        return jax.tree.unflatten(self.structure, self.leaves)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return broadcast_shapes(x.shape[: self.rank] for x in (*self.leaves, self.n))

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
        if self.is_alone and len(indices) == 1:
            return self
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
        return dataclasses.replace(self, is_alone=False, **changes)
