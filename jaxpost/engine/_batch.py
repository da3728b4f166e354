"""Problems and their sample sizes, laid out so that any of them can be picked by a flat index."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from jaxpost.engine._arrays import (
    Array,
    ArrayLike,
    as_real,
    broadcast_shapes,
    is_traced,
    namespace,
    surely,
)
from jaxpost.engine._checks import Requirement, check_concrete, where_valid
from jaxpost.engine._parameters import broadcast_batch_shapes, named_leaves, padded

MAX_VALUES = 2**31 - 1
"""The most values that one call gives: 17 GB of them, and the range of a 32-bit index."""

_STATIC = {"static": True}

Requirements = Callable[[Any], Iterable[Requirement]]


def as_sizes(n: ArrayLike) -> Array:
    """Convert the argument `n` to a float64 array, without listing a range in Python."""
    if isinstance(n, range):
        if n[MAX_VALUES:]:
            raise ValueError(f"n must list at most {MAX_VALUES:,} sizes, but it is {n}")
        return np.arange(n.start, n.stop, n.step, dtype=float)
    return as_real("n", n)


def per_problem(x: Array, n: Array) -> Array:
    """An array with a batch's shape, ready to broadcast against the shape of n that follows it."""
    return x.reshape(x.shape + (1,) * n.ndim)


def _size_bound(n: Array) -> float:
    if not isinstance(n, np.ndarray) or n.size != n.shape[-1] or not surely(n < np.inf):
        return math.inf
    return 2 ** int(n.max(initial=0)).bit_length()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Problems and their sample sizes, broadcast against each other but never expanded.

    A *problem* is any module of parameters, and a *cell* is one problem at one n. Every array here
    starts with `rank` batch axes, each of full length or of length 1.
    """

    leaves: list[Array]
    n: Array
    """Its last axis runs over sample sizes."""
    wanted: Array
    """Which cells to compute, with the axes of `n`, or None for all. The others are NaN."""
    structure: Any = dataclasses.field(metadata=_STATIC)
    rank: int = dataclasses.field(metadata=_STATIC)
    size_bound: float = dataclasses.field(default=math.inf, metadata=_STATIC)
    """A power of two above every n, if all problems are known to share their n; otherwise ∞."""
    job_size: float = dataclasses.field(default=math.inf, metadata=_STATIC)
    """The problems in the whole job, of which this may be a piece; 0 for one with no batch axes."""
    unchecked: Requirements | None = dataclasses.field(default=None, metadata=_STATIC)
    """Requirements that wait for the values of traced problems."""

    @staticmethod
    def of(
        problem: Any, n: Array, requirements: Requirements | None = None, wanted: Array = None
    ) -> "Batch":
        """Raise if concrete input fails the `requirements`. `wanted` ends with the shape of n."""
        shape = broadcast_batch_shapes(problem)
        if requirements is not None:
            check_concrete(requirements, problem)
        if math.prod(shape) * n.size > MAX_VALUES:
            raise ValueError(
                f"one call gives at most {MAX_VALUES:,} values, but a batch of shape {shape} "
                f"with {n.size:,} values of n needs {math.prod(shape) * n.size:,}; split the batch"
            )
        rank, problem = max(len(shape), 1), padded(problem)

        def with_rank(x: Array, own: tuple[int, ...], rest: tuple[int, ...]) -> Array:
            return x.reshape((1,) * (rank - len(own)) + own + rest)

        leaves = [
            with_rank(x.value, x.batch_shape, x.value.shape[len(x.batch_shape) :])
            for x in named_leaves(problem)
        ]
        if wanted is None or surely(wanted):
            wanted = None
        else:
            own = wanted.shape[: max(wanted.ndim - n.ndim, 0)]
            wanted = with_rank(
                namespace(wanted).broadcast_to(wanted, own + n.shape), own, (n.size,)
            )
        n, unchecked = with_rank(n, (), (n.size,)), requirements if is_traced(problem) else None
        structure, job_size = jax.tree.structure(problem), math.prod(shape) if shape else 0
        return Batch(leaves, n, wanted, structure, rank, _size_bound(n), job_size, unchecked)

    @staticmethod
    def stacked(problems: Any, length: int) -> "Batch":
        """A piece of a large job: problems as `vmap` stacks them, at n = 0 … length − 1."""
        (leaves, structure), n = jax.tree.flatten(problems), np.arange(float(length))[None]
        return Batch(leaves, n, None, structure, 1, _size_bound(n))

    @functools.cached_property
    def problem(self) -> Any:
        return jax.tree.unflatten(self.structure, self.leaves)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return broadcast_shapes(x.shape[: self.rank] for x in jax.tree.leaves(self))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def length(self) -> int:
        """How many n each problem has."""
        return self.n.shape[-1]

    @property
    def is_alone(self) -> bool:
        """Whether the job is a single problem, whose time is nearly all compilation."""
        return not self.job_size

    @property
    def parameters(self) -> int:
        """The numbers in one problem."""
        return max(sum(math.prod(leaf.shape[self.rank :]) for leaf in self.leaves), 1)

    def checked(self) -> "Batch":
        """The batch in which no cell of an invalid problem is wanted."""
        if self.unchecked is None:
            return self
        valid = where_valid(self.unchecked(self.problem))
        valid = valid.reshape((1,) * (self.rank - valid.ndim) + valid.shape + (1,))
        return self.replace(wanted=valid & self.wanted_cells, unchecked=None)

    def on_host(self) -> "Batch":
        """The checked batch in NumPy arrays, with all that their values now show."""
        batch = jax.tree.map(np.asarray, self).checked()
        return batch.replace(
            wanted=None if batch.wanted_cells.all() else batch.wanted,
            size_bound=_size_bound(batch.n),
        )

    @property
    def wanted_cells(self) -> Array:
        """`wanted` as an array, even if all are."""
        return np.ones((1,) * (self.rank + 1), bool) if self.wanted is None else self.wanted

    def take(self, indices: Array) -> "Batch":
        """The flat batch of the problems at some flat indices. Shared sample sizes stay shared."""
        xp = namespace(self, indices)
        coordinates = xp.unravel_index(indices, self.shape)

        def gather(x: Array) -> Array:
            lengths = x.shape[: self.rank]
            return xp.asarray(x)[
                tuple(i * (length > 1) for i, length in zip(coordinates, lengths, strict=True))
            ]

        n = self.n.reshape(1, -1) if self.n.size == self.length else gather(self.n)
        leaves, wanted = jax.tree.map(gather, (self.leaves, self.wanted))
        return self.replace(leaves=leaves, n=n, wanted=wanted, rank=1)

    def with_fields(self, **fields: Any) -> "Batch":
        """The batch with some fields of its problem replaced by others of the same structure."""
        return self.replace(leaves=jax.tree.leaves(dataclasses.replace(self.problem, **fields)))

    def replace(self, **changes: Any) -> "Batch":
        return dataclasses.replace(self, **changes)
