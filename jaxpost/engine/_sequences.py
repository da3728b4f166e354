"""For jobs of several steps: loops that carry a state, and the parts of a batch that a step needs.

Each loop is Python's for NumPy's arrays, and a compiled one for JAX's.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine._arrays import Array, is_traced
from jaxpost.engine._batch import Batch


def repeat[State](
    is_open: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """Apply `step` for as long as the state `is_open`, inside a job."""
    if is_traced(state):
        return lax.while_loop(is_open, step, state)
    while is_open(state):
        state = step(state)
    return state


def for_each[State](count: Array, step: Callable[[Array, State], State], state: State) -> State:
    """Set the state to step(i, state) for each i below `count` in turn, inside a job."""
    return repeat(lambda x: x[0] < count, lambda x: (x[0] + 1, step(*x)), (0, state))[1]


def with_problem(batch: Batch, problem: Any) -> Batch:
    """The batch of other problems, such as a part of its own, whose leaves have its batch axes."""
    leaves, structure = jax.tree.flatten(problem)
    return batch.replace(leaves=leaves, structure=structure)


def distinct(indices: Array, bound: int) -> tuple[Array, Array]:
    """The distinct ones of some indices below `bound`, and the place of each index among those.

    A compiled program needs a fixed length, so there the list may be padded with repeats.
    """
    if is_traced(indices):
        return jnp.unique(indices, return_inverse=True, size=min(len(indices), bound))
    return np.unique(indices, return_inverse=True)
