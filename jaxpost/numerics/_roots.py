"""The root finder. It keeps a bracket around a change of sign, and so cannot fail to converge.

`bisect` suits a cheap function. A `Bracket` also uses the function's values, and so needs far fewer
of them. `as_root` and `polished` give a root its derivatives, however it was found.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array, namespace

type Elementwise = Callable[[Array], Array]

ROW = 16
"""How many points a `Bracket` or a `Peak` asks for at once."""

_SIGN_BIT = -(2**63)
# As shares of a bracket. Ten points close in on the secant's root from both sides, so one pair is
# tight however good the secant is. Six even ones shrink the bracket sevenfold if it is no good.
_BESIDE_THE_SECANT = np.outer([-1, 1], [3e-2, 1e-3, 1e-5, 1e-8, 1e-12]).ravel()
_EVEN_SHARES = np.arange(1, 7) / 7


def _flip_negatives(bits: Array) -> Array:
    return jnp.where(bits < 0, _SIGN_BIT - bits, bits)


def rank_of_float(x: Array) -> Array:
    """The integer that counts the floats from 0 to x, with its sign."""
    return _flip_negatives(lax.bitcast_convert_type(x, jnp.int64))


def float_of_rank(rank: Array) -> Array:
    """The inverse of `rank_of_float`."""
    return lax.bitcast_convert_type(_flip_negatives(rank), jnp.float64)


def bisect(
    is_past: Elementwise, low: Array, high: Array, steps: int | None = None
) -> tuple[Array, Array]:
    """For each element, the two ends of a short interval in which `is_past` turns true.

    Parameters
    ----------
    steps
        How often to halve the range, for a rough root between finite ends. By default it is the
        count of the floats between the ends that is halved, 64 times. That leaves neighbouring
        floats, and the ends may be infinite.
    """

    def halve_width(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, half = state
        return jnp.where(is_past(start + half), start, start + half), half / 2

    def halve_count(_: Array, ranks: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = ranks
        middle = (a >> 1) + (b >> 1) + (a & b & 1)  # The mean, without overflow.
        past = is_past(float_of_rank(middle))
        return jnp.where(past, a, middle), jnp.where(past, middle, b)

    low, high = jnp.broadcast_arrays(jnp.asarray(low, float), jnp.asarray(high, float))
    if steps is not None:
        start, half = lax.fori_loop(0, steps, halve_width, (low, (high - low) / 2))
        return start, start + 2 * half
    a, b = lax.fori_loop(0, 64, halve_count, (rank_of_float(low), rank_of_float(high)))
    return float_of_rank(a), float_of_rank(b)


class Bracket(NamedTuple):
    """Two places between which a costly function passes a target.

    The caller owns the loop and evaluates the function, which is therefore compiled only once. It
    takes either a row of points at a time, with `trials` and `narrowed`, or one point for each
    element of an array of brackets, with `trial` and `moved`.
    """

    places: Array
    """The lower and the upper end, along the first axis."""
    values: Array
    target: Array = 0.0
    last_moved: Array = -1
    """The index of the end that `moved` replaced last."""

    @staticmethod
    def among(places: Array, values: Array, target: Array) -> "Bracket":
        """The first passage in a sorted row. Inner places that are NaN are left out."""
        is_past = ((values > target) == (values[-1] > target)) & (places > places[0])
        after = jnp.argmax(is_past)
        ends = jnp.stack([jnp.where(places < places[after], places, -jnp.inf).argmax(), after])
        return Bracket(places[ends], values[ends], target)

    def is_open(self, lattice: bool) -> Array:
        """Whether it is wider than rounding, or on a lattice holds another integer."""
        low, high = self.places
        return high - low > (1.0 if lattice else 2 * EPSILON * jnp.maximum(abs(low), abs(high)))

    @property
    def _secant_share(self) -> Array:
        return (self.target - self.values[0]) / (self.values[1] - self.values[0])

    def trials(self) -> Array:
        """The sorted row of points to evaluate next."""
        (low, high), secant = self.places, jnp.nan_to_num(self._secant_share, nan=0.5)
        shares = jnp.sort(jnp.append(jnp.clip(secant + _BESIDE_THE_SECANT, 0, 1), _EVEN_SHARES))
        return jnp.clip(low + (high - low) * shares, low, high)

    def narrowed(self, row: Array, values: Array) -> "Bracket":
        """The next bracket, given the values at a sorted row of points within this one."""
        places = jnp.concatenate([self.places[:1], row, self.places[1:]])
        values = jnp.concatenate([self.values[:1], values, self.values[1:]])
        return Bracket.among(places, values, self.target)

    def trial(self, bisects: Array = False) -> Array:
        """The secant's root, or else a midpoint on a scale that is logarithmic far from 0."""
        xp, (low, high) = namespace(self), self.places
        secant = low + self._secant_share * (high - low)
        middle = xp.sinh((xp.arcsinh(low) + xp.arcsinh(high)) / 2)
        middle = xp.where((middle > low) & (middle < high), middle, low)
        return xp.where((secant > low) & (secant < high) & xp.logical_not(bisects), secant, middle)

    def moved(self, place: Array, value: Array) -> "Bracket":
        """The next bracket of a rising function, given its value at one place.

        By the Illinois rule, an end that stays twice running has its value brought halfway to the
        target, so that the secant soon falls on that end's side of the root.
        """
        xp, side = namespace(self, value), (value >= self.target).astype(int)
        is_moved = xp.stack([side == 0, side == 1])
        kept = xp.where(side == self.last_moved, (self.values + self.target) / 2, self.values)
        places, values = xp.where(is_moved, place, self.places), xp.where(is_moved, value, kept)
        return Bracket(places, values, self.target, side)


def as_root(f: Elementwise, root: Array) -> Array:
    """A known root of f, with the derivatives that the implicit function theorem gives it."""
    root = lax.stop_gradient(root)
    return lax.custom_root(f, root, lambda _, x: x, lambda slope, y: y / slope(jnp.ones_like(y)))


def polished(f: Elementwise, root: Array, order: int) -> Array:
    """As `as_root`, up to derivatives of this `order`, for an f that has only forward mode.

    Each Newton step leaves the value as it is, and makes one more derivative right.
    """
    root = lax.stop_gradient(root)
    level, steepness = lax.stop_gradient(jax.jvp(f, (root,), (jnp.ones_like(root),)))
    return lax.fori_loop(0, order, lambda _, x: x - (f(x) - level) / steepness, root)


def find_root(f: Elementwise, low: Array, high: Array) -> Array:
    """Where f, which is negative at `low` and positive at `high`, changes sign."""
    return as_root(f, bisect(lambda x: f(x) >= 0, low, high)[1])
