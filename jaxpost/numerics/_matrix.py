"""Small positive definite matrices, without LAPACK, whose batched calls can deadlock threads."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the log of the determinant, by sweeping each pivot in turn."""
    index = jnp.arange(len(matrix))

    def sweep(matrix: Array, i: Array) -> tuple[Array, Array]:
        here, pivot = index == i, matrix[i, i]
        row = jnp.where(here, -1.0, matrix[i])
        rest = jnp.where(here[:, None] | here, 0.0, matrix)
        return rest - jnp.outer(row, row / pivot), jnp.log(pivot)

    swept, logs = lax.scan(sweep, matrix, index)
    return -swept, logs.sum()
