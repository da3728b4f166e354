"""Compute a value that repeats only once, where the repeats are known."""

import numpy as np

from jaxpost.engine._arrays import Array, is_traced


def without_repeats(x: Array) -> tuple[Array, np.ndarray]:
    """A flat list of values, and the index into it of each element of x.

    The list has no repeats if x is concrete. If x is traced, it is all of x: unlike the indices
    that `distinct` takes, equal numbers may have different derivatives.
    """
    if is_traced(x):
        return x.ravel(), np.arange(x.size).reshape(x.shape)
    values, places = np.unique(x, return_inverse=True)
    return values, places.reshape(x.shape)
