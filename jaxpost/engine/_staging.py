"""A function that is traced to be read, and is never compiled."""

from collections.abc import Callable
from typing import Any

import jax


def staged(function: Callable[[Any], Any], shapes: Any) -> jax.stages.Traced:
    """Its operations and the shape of its result, given a tree of `jax.ShapeDtypeStruct`."""
    # A new lambda, because JAX's cache would not see that a global had changed.
    return jax.jit(lambda arrays: function(arrays)).trace(shapes)
