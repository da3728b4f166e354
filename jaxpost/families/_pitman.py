"""The posterior mean and variance under a flat prior for Cauchy and Laplace data.

These rules are many times faster than quadrature over pieces. Each declines a sample with NaN.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.families._unreduced import PitmanRule
from jaxpost.numerics import exp, log

FACTORS = 16
"""How many Cauchy densities are multiplied for each logarithm. Their product is still a float
while the data lie within about 1e9 of their median."""

# Lengths are in asymptotic standard deviations, √(2/n). A step of 1/2 integrates a normal density
# to exp(−8π²), and the nodes reach to where the wider posteriors of small samples have died out.
_NODES = 0.5 * np.arange(-27.5, 28)
# Beyond the nodes lie cells of growing width, on each of which the likelihood is bounded.
_BORDERS = _NODES[-1] * np.array([1, 1.12, 1.3, 1.6, 2.2, 3.5, 7, 25, 1e100])
_LOWS = np.hstack([_NODES, -_BORDERS[1:], _BORDERS[:-1]])
_HIGHS = np.hstack([_NODES, -_BORDERS[:-1], _BORDERS[1:]])
# The last row sums the nodes with alternating signs. That is the error of twice the step, which is
# about the square root of the rule's own error.
_SUMS = np.stack([_NODES**0, _NODES, _NODES**2, (-1.0) ** np.arange(len(_NODES))])
_MOST_RIPPLE, _MOST_BEYOND = 2e-6, 1e-10  # Each keeps the mean within 1e-9 of the spread.

_ENDLESS_FALL = 100.0  # An endless piece is cut off where the log density has fallen by this much.
# The series of ∫ t² exp(−y·t) dt over [0, 1]. For y < 1 the next term is below 1e-17.
_SERIES = np.array([(-1) ** k / (math.factorial(k) * (k + 3)) for k in reversed(range(18))])


def _cauchy(x: Array, n: Array) -> tuple[Array, Array]:
    """The trapezoid rule around the median, where bounds show that nothing lies beyond it."""
    count, deviation = n.astype(int), jnp.sqrt(2 / n)
    median, lows, highs = x[:, count // 2], deviation * _LOWS, deviation * _HIGHS
    columns = jnp.where(np.arange(x.shape[1])[:, None] < n, x.T - median, jnp.nan)

    # A node is a cell of no width. The padding, being NaN, is at a distance of 0 from every cell.
    def add(i: Array, total: Array) -> Array:
        product = 1.0
        for z in lax.dynamic_slice_in_dim(columns, i * FACTORS, FACTORS)[..., None]:
            distance = jnp.where(z < lows, lows - z, jnp.where(z > highs, z - highs, 0.0))
            product = product * (1 + distance * distance)
        return total - log(product)

    logs = lax.fori_loop(0, -(-count // FACTORS), add, jnp.zeros((len(x), len(lows))))
    at_nodes = logs[:, : len(_NODES)]
    weights, ceilings = jnp.split(exp(logs - at_nodes.max(axis=1, keepdims=True)), [len(_NODES)], 1)
    mass, first, second, ripple = _SUMS @ weights.T
    # Past twice the farthest observation the likelihood falls fast, so the last cells end there.
    farthest = 1e3 + 2 * jnp.maximum(x[:, -1] - median, median - x[:, 0])[:, None] / deviation
    reach = jnp.minimum(np.maximum(abs(_LOWS), abs(_HIGHS))[len(_NODES) :], farthest)
    is_sure = (ceilings * reach**3).sum(axis=1) < _MOST_BEYOND
    is_sure &= (abs(ripple) < _MOST_RIPPLE * mass) & (at_nodes > -jnp.inf).all(axis=1)
    shift = jnp.where(is_sure, first / mass, jnp.nan)
    return median + deviation * shift, deviation**2 * (second / mass - shift**2)


def _falling_moments(y: Array) -> tuple[Array, Array, Array]:
    """∫ t^k exp(−y·t) dt over [0, 1], for k = 0, 1, 2, by the recurrence's stable direction."""
    end = exp(-y)
    second = jnp.polyval(_SERIES, y, unroll=len(_SERIES))
    first = (y * second + end) / 2
    zeroth = jnp.where(y < 1, y * first + end, (1 - end) / y)
    first = jnp.where(y < 1, first, (zeroth - end) / y)
    return zeroth, first, jnp.where(y < 1, second, (2 * first - end) / y)


def _laplace(x: Array, n: Array) -> tuple[Array, Array]:
    """The log likelihood is linear between the observations, so each piece has a closed form."""
    middle, index = n.astype(int) // 2, np.arange(x.shape[1] + 1)
    median, endless = x[:, middle], jnp.full((len(x), 1), _ENDLESS_FALL / n)
    # Piece i has i observations below it, and is measured from its end that is nearer the median.
    lengths, is_above = jnp.hstack([endless, jnp.diff(x), endless]), index > middle
    knots = jnp.pad(x - median[:, None], ((0, 0), (1, 1)))
    starts, steps = jnp.where(is_above, knots[:, :-1], knots[:, 1:]), (2 * is_above - 1) * lengths
    falls = abs(2 * jnp.minimum(index, n) - n) * lengths
    above = jnp.cumsum(jnp.where(is_above, falls, 0.0)[:, :-1], axis=1)
    below = lax.cumsum(jnp.where(is_above, 0.0, falls)[:, 1:], axis=1, reverse=True)
    heights = lengths * exp(-jnp.pad(above, ((0, 0), (1, 0))) - jnp.pad(below, ((0, 0), (0, 1))))
    m0, m1, m2 = _falling_moments(falls)
    terms = m0, starts * m0 + steps * m1, starts * (starts * m0 + 2 * steps * m1) + steps**2 * m2
    mass, first, second = (jnp.where(heights == 0, 0.0, heights * t).sum(axis=1) for t in terms)
    return median + first / mass, second / mass - (first / mass) ** 2


# A rule takes so many observations at once that its arrays stay within a core's second cache.
CAUCHY_RULE = PitmanRule("Cauchy trapezoid", _cauchy, 2**15)
LAPLACE_RULE = PitmanRule("Laplace closed form", _laplace, 2**12)
