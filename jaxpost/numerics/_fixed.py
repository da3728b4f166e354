"""Two rules of one pass each, to try before an adaptive one. Neither has a node on an end."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre

from jaxpost.engine import Array
from jaxpost.numerics._scaled import Split


class FixedRule(NamedTuple):
    shares: np.ndarray
    """Of the length, from the lower end if positive and from the upper if negative."""
    weights: np.ndarray
    checks: np.ndarray
    """Rows whose products with the values estimate the error, generously."""

    def nodes(self, low: Array, high: Array) -> Split:
        return Split(jnp.where(self.shares > 0, low, high), (high - low) * self.shares)


def _gauss(count: int) -> FixedRule:
    nodes, weights = legendre.leggauss(count)
    last_terms = legendre.legvander(nodes, count - 1).T[-2:] * weights * count
    return FixedRule((nodes + 1) / 2, weights / 2, last_terms)


def _tanh_sinh(count: int, step: float) -> FixedRule:
    t = step * (np.arange(count) - (count - 1) / 2)
    near = 1 / (1 + np.exp(np.pi * np.sinh(abs(t))))
    weights = step * np.pi * np.cosh(t) * near * (1 - near)
    # Twice the step has about the root of the error. The outermost terms bound those left out.
    waves = np.exp(1j * np.pi * np.outer([1, 0.9], np.arange(count))) * weights / 1000
    ends = np.eye(count)[[0, -1]] * weights * 100
    return FixedRule(-np.sign(t) * near, weights, np.vstack([waves.real, waves.imag[1:], ends]))


GAUSS = _gauss(16)
"""For a function that is smooth up to both ends."""

TANH_SINH = _tanh_sinh(64, 0.14)
"""For one with a power of the distance at either end."""
