"""A cascade whose methods each want the problems in another layout, such as sorted or padded."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxpost.engine._arrays import Array, broadcasting, is_traced, namespace, rows_with_nan, surely
from jaxpost.engine._batch import Batch
from jaxpost.engine._cascade import _PASSES, _is_new, cascade
from jaxpost.engine._derivatives import Derivative
from jaxpost.engine._drivers import as_result, run
from jaxpost.engine._loops import empty, write_rows
from jaxpost.engine._map import Map
from jaxpost.engine._methods import bound
from jaxpost.engine._parameters import broadcast_batch_shapes
from jaxpost.engine._tiles import block_size


class Layout(NamedTuple):
    """A map, and a function that lays out a batch of problems for it, written with `namespace`."""

    arrange: Callable[[Any], Any]
    quantity: Map


def _job(batch: Batch, out: Array, layouts: tuple[Layout, ...]) -> Array:
    def block(layout: Layout, rows: Array, out: Array) -> Array:
        part, is_new = batch.take(rows), _is_new(rows)
        leaves, structure = jax.tree.flatten(layout.arrange(part.problem))
        part = part.replace(
            leaves=leaves,
            structure=structure,
            wanted=None if surely(is_new) else is_new,
            job_size=batch.job_size if layout is layouts[0] else 1,  # Declined problems are few.
        )
        room = empty(namespace(part), (len(rows), *out.shape[1:]))
        return cascade(layout.quantity.methods(part, Derivative()), part, room)

    size = block_size(batch)
    out = write_rows(functools.partial(block, layouts[0]), None, size, out)
    for layout in layouts[1:]:
        declined = rows_with_nan(out.reshape(len(out), -1))
        out = write_rows(functools.partial(block, layout), declined, size // _PASSES, out)
    return out


@broadcasting
def _values(layouts: tuple[Layout, ...], problems: Any) -> Array:
    shape = layouts[-1].quantity.value_shape
    results = jax.ShapeDtypeStruct((1, *shape), np.float64)
    values = run(bound(_job, layouts=layouts), Batch.of(problems, np.zeros(())), results)
    return values.reshape(broadcast_batch_shapes(problems) + shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(layouts: tuple[Layout, ...], problems: Any) -> Array:
    return as_result(_values(layouts, problems))


@functools.partial(_differentiable.defjvp, symbolic_zeros=True)
def _(
    layouts: tuple[Layout, ...], primals: tuple[Any], tangents: tuple[Any]
) -> tuple[Array, Array]:
    (leaves, structure), steps = jax.tree.flatten(primals[0]), jax.tree.leaves(tangents[0])
    moving = [i for i, step in enumerate(steps) if not isinstance(step, SymbolicZero)]

    def last_layout(*values: Array) -> Array:
        moved = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
        return layouts[-1].quantity(layouts[-1].arrange(structure.unflatten(moved.values())))

    return jax.jvp(last_layout, [leaves[i] for i in moving], [steps[i] for i in moving])


def in_layouts(layouts: tuple[Layout, ...], problems: Any) -> Array:
    """The values of the first layout's map, and of the next one's where that declines, and so on.

    Problems are arranged a block at a time, and only in the layouts that they reach, so one
    may be far larger than the input. Derivatives come from the last layout alone.
    """
    return (_differentiable if is_traced(problems) else _values)(layouts, problems)
