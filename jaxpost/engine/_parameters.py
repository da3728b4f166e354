"""The leaves of a module of parameters, and which of their axes are the batch's."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxpost.engine._arrays import Array, as_real, broadcast_shapes, is_traced, namespace

_MOST_PRINTED = 16  # A longer array is shown by its first and last three entries.


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return f"[{', '.join(map(_shown, value))}]"
    if not isinstance(value, np.ndarray | np.generic | jax.Array) or is_traced(value):
        return repr(value)
    text = np.array2string(
        np.asarray(value),
        separator=", ",
        threshold=_MOST_PRINTED,
        formatter={"all": lambda x: repr(np.asarray(x).item())},
    )
    return " ".join(text.split())


class AbstractPrinted(eqx.Module):
    """A module that prints the values of its fields, where Equinox would print their shapes."""

    def __repr__(self) -> str:
        fields = (field.name for field in dataclasses.fields(self) if field.repr)
        listing = ", ".join(f"{name}={_shown(getattr(self, name))}" for name in fields)
        return f"{type(self).__name__}({listing})"


class AbstractParameters(AbstractPrinted):
    """A module that is read often. Equinox would wrap each method in a pytree, at 20 µs a call."""

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__

    def padded(self) -> Any:
        """An equal module whose lists have one of a few lengths, to share compiled code."""
        return self


def vector_field() -> Any:
    """A parameter whose last axis is no batch axis."""
    return eqx.field(metadata={"event_rank": 1})


def matrix_field() -> Any:
    return eqx.field(metadata={"event_rank": 2})


def theta_field() -> Any:
    """A θ, which is a number or a vector as the module's `family` has it."""
    return eqx.field(metadata={"event_rank": lambda module: module.family.event_rank})


def unbatched_field() -> Any:
    """Arrays that have no batch axes."""
    return eqx.field(metadata={"event_rank": None})


class Leaf(NamedTuple):
    name: str
    value: Array
    event_rank: int | None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shape = np.shape(self.value)
        return () if self.event_rank is None else shape[: len(shape) - self.event_rank]


@functools.cache
def _event_ranks(kind: type) -> list[tuple[str, Any]]:
    fields = (field for field in dataclasses.fields(kind) if not field.metadata.get("static"))
    return [(field.name, field.metadata.get("event_rank", 0)) for field in fields]


def named_leaves(module: Any) -> Iterator[Leaf]:
    """The leaves of a module, in the order of `jax.tree.leaves`."""
    for name, rank in _event_ranks(type(module)):
        value = getattr(module, name)
        rank: Any = rank(module) if callable(rank) else rank
        if isinstance(value, np.ndarray):
            yield Leaf(name, value, rank)
            continue
        for node in jax.tree.leaves(value, lambda node: isinstance(node, eqx.Module)):
            if isinstance(node, eqx.Module):
                yield from named_leaves(node)
            else:
                yield Leaf(name, node, rank)


def padded(tree: Any) -> Any:
    """The tree with each module in it `padded`."""

    def pads(node: Any) -> bool:
        return getattr(type(node), "padded", default) is not default

    default = AbstractParameters.padded
    return jax.tree.map(lambda node: node.padded() if pads(node) else node, tree, is_leaf=pads)


def with_real_leaves(module: Any) -> Any:
    """A transformation or an optimiser may have rebuilt the leaves as other kinds of array."""
    return jax.tree.structure(module).unflatten(
        namespace(value).asarray(value) if event_rank is None else as_real(name, value)
        for name, value, event_rank in named_leaves(module)
    )


def broadcast_batch_shapes(module: Any) -> tuple[int, ...]:
    named = [(leaf.name, leaf.batch_shape) for leaf in named_leaves(module)]
    try:
        return broadcast_shapes(shape for _, shape in named)
    except ValueError:
        listing = ", ".join(f"{name} {shape}" for name, shape in named if shape)
        raise ValueError(f"these batch shapes do not broadcast together: {listing}") from None


def _map_batched(f: Callable[[Leaf], Array], module: Any) -> Any:
    leaves = (x.value if x.event_rank is None else f(x) for x in named_leaves(module))
    return jax.tree.structure(module).unflatten(leaves)


def with_trailing_axes(module: Any, count: int) -> Any:
    """The module with `count` more batch axes, of length 1, after the others."""

    def widened(leaf: Leaf) -> Array:
        batch = leaf.batch_shape
        return leaf.value.reshape(batch + (1,) * count + leaf.value.shape[len(batch) :])

    return _map_batched(widened, module)


def gathered(module: Any, indices: Array) -> Any:
    """The elements of a module's batch at some flat indices."""
    shape, xp = broadcast_batch_shapes(module) or (1,), namespace(module, indices)
    places = xp.unravel_index(indices, shape)

    def gather(leaf: Leaf) -> Array:
        return xp.broadcast_to(leaf.value, shape + leaf.value.shape[len(leaf.batch_shape) :])[
            places
        ]

    return _map_batched(gather, module)
