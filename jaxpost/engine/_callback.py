"""A step of a caller's compiled program that is handed back to Python, if it runs on this CPU."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import core
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

# Only when a program is lowered is it known where it will run, so the choice is a primitive's.
_step = Primitive("jaxpost_job")
_step.multiple_results = True
_step.def_abstract_eval(lambda *_, types, **__: types)
_step.def_impl(lambda *leaves, types, here, elsewhere: here(*leaves))


def _lower(context: Any, *operands: Any, types: Any, here: Any, elsewhere: Any) -> Any:
    module = context.module_context
    is_here = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    return mlir.lower_fun(here if is_here else elsewhere)(context, *operands)


mlir.register_lowering(_step, _lower)


def call_back(
    fill: Callable[[Any, Any], Any], otherwise: Callable[[Any], Any], inputs: Any, results: Any
) -> Any:
    """Have `fill(inputs, out)` compute the results in NumPy, in the program's own buffers.

    A program that is exported, or compiled for another platform, holds `otherwise(inputs)` instead.
    `results` is a tree of `jax.ShapeDtypeStruct`.
    """
    (leaves, given), (shapes, returned) = jax.tree.flatten(inputs), jax.tree.flatten(results)

    def callback(_: Any, buffers: Any, *leaves: Any) -> None:
        out = [np.asarray(buffer) for buffer in buffers]
        found = fill(given.unflatten(map(np.asarray, leaves)), returned.unflatten(out))
        for room, values in zip(out, jax.tree.leaves(found), strict=True):
            if values is not room:
                room[...] = values

    def elsewhere(*leaves: Any) -> Any:
        return jax.tree.leaves(otherwise(given.unflatten(leaves)))

    types = tuple(core.ShapedArray(x.shape, x.dtype) for x in shapes)
    here = buffer_callback(callback, shapes)
    return returned.unflatten(_step.bind(*leaves, types=types, here=here, elsewhere=elsewhere))
