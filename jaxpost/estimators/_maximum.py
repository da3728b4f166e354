"""The maximum-likelihood estimate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    broadcasting,
    cellwise,
    enforce,
    nan_where_invalid,
)
from jaxpost.families import AbstractModel
from jaxpost.inference import Pieces, Run, Sample, checked_data, each_sample
from jaxpost.numerics import Split, bisect, polished, slope
from jaxpost.priors import Flat, Window

_DEPTH = 4.0  # A run is skipped if its estimated top is this far below the best log so far.
# As shares of a piece. They crowd towards the ends, beside which a peak can be narrow.
_FROM_EACH_END = np.array([1e-9, 1e-3, 0.02, 0.1, 0.25, 0.4, 0.5])
_FARTHEST = 1e9  # In scales. An endless piece is searched this far.


def _search_over_pieces(sample: Sample, order: int) -> Array:
    """It is ∞ if the likelihood is unbounded, and NaN if it is 0 throughout."""
    likelihood = sample.likelihood()
    pivot = lax.stop_gradient(jnp.clip(likelihood.centre, *likelihood.support))

    def log(theta: Split) -> Array:
        return likelihood.log(theta, pivot)

    finest = jnp.minimum(likelihood.scale, likelihood.spike)
    pieces = Pieces.of(
        log, likelihood.points, Window(*likelihood.support), finest, likelihood.is_spiky
    )
    start, centre = pieces.peak()
    reach = _FARTHEST * likelihood.scale

    def score(theta: Array) -> Array:
        return slope(lambda theta: log(Split(theta)), theta)

    def climb(run: Run) -> tuple[Array, Array]:
        """The height and the place of the best point in one piece. Its ends count as limits."""
        low, high = jnp.maximum(run.low, centre - reach), jnp.minimum(run.high, centre + reach)
        nudge = (
            4 * EPSILON * jnp.maximum(abs(low) * (run.low == low), abs(high) * (run.high == high))
            + 1e-290
        )
        offsets = jnp.append(nudge, (high - low) * _FROM_EACH_END)
        grid = lax.stop_gradient(jnp.sort(jnp.append(low + offsets, high - offsets[:-1])))
        logs = jnp.nan_to_num(log(Split(grid)), nan=-jnp.inf, neginf=-jnp.inf)
        best, scores = logs.argmax(), score(grid)
        around = jnp.clip(
            best + jnp.where(scores[best] > 0, np.array([0, 1]), np.array([-1, 0])),
            0,
            len(grid) - 1,
        )
        is_inner = (scores[around[0]] > 0) & (scores[around[1]] <= 0)

        def root() -> Array:
            left, right = grid[around, None]
            place = bisect(lambda theta: score(theta) <= 0, left, right)[1]
            return (polished(score, place, order) if order else place)[0]

        # On a plateau, as for uniform data, the middle is taken.
        end = jnp.where(
            (scores == 0).all(), low / 2 + high / 2, jnp.where(scores[best] > 0, run.high, run.low)
        )
        place = lax.cond(is_inner, root, lambda: end)
        # A spike at an end may be narrower than the floats there, and so lie between the nodes.
        places = jnp.stack([place, low, high])
        heights = log(Split(places, finest * np.array([0, 1e-6, -1e-6])))
        height = jnp.where(is_inner, heights[0], logs[best]) + 1e-9 * (scores == 0).all()
        is_hidden = (likelihood.spike < nudge) & (heights > -jnp.inf)
        heights = jnp.where(is_hidden, heights, -jnp.inf).at[0].set(height)
        return lax.stop_gradient(heights.max()), places[heights.argmax()]

    def visit(found: tuple[Array, Array], run: Run) -> tuple[Array, tuple[Array, Array]]:
        is_faint = (run.ceiling < found[0] - _DEPTH) & (run.high - run.low < jnp.inf)
        height, place = lax.cond(run.is_single & ~is_faint, climb, lambda _: found, run)
        is_better = height > found[0]
        return is_faint | run.is_single, (
            jnp.maximum(height, found[0]),
            jnp.where(is_better, place, found[1]),
        )

    nothing = jnp.array(-jnp.inf), jnp.array(jnp.nan)
    is_open = likelihood.support[0] < likelihood.support[1]
    place = lax.cond(is_open, lambda: pieces.walk(start, visit, nothing), lambda: nothing)[1]
    return jnp.where(likelihood.pole < -1e-5, jnp.inf, place)


@broadcasting
def maximum_likelihood(family: AbstractModel, x: ArrayLike) -> jax.Array:
    """The θ at which the likelihood of x is highest, or tends to its highest at a jump or an end.

    Where the top is level between two observations, it is the middle of that stretch.

    Parameters
    ----------
    family, x
        As for `posterior_mean`.

    Returns
    -------
    The shape of x without its last axis, broadcast with the family's parameters.

    Raises
    ------
    ValueError
        If there is none, as when the density has a pole.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{maximum_likelihood(families.Cauchy(), [-1, 0, 1]) + 1:.6f}")
    1.000000
    """
    data, valid = checked_data(family, Flat(), x)
    found, name = (
        each_sample(cellwise(_search_over_pieces), data),
        "the maximum-likelihood estimate",
    )
    valid = valid & enforce(
        [
            Requirement(name, found, found == found, "exist, which needs data that are possible"),
            Requirement(
                name, found, abs(found) < np.inf, "exist, which a pole or an endless rise rules out"
            ),
        ]
    )
    return nan_where_invalid(found, valid)
