"""A quantile of θ under the posterior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.inference._posterior import AbstractPosterior
from jaxpost.inference._queries import AbstractQuery
from jaxpost.numerics import Bracket, Scaled, Split, float_of_rank, rank_of_float
from jaxpost.priors import Window

_TINY = 1e-300  # Floats nearer to 0 than this are not told apart.
_LEAST_LOG = -760.0  # A smaller tail is 0 as a float.
_TOLERANCE = 1e-13  # Of the log of the tail, per unit of that log. It is near its rounding.
_TIE = 1e-12  # An atom that takes the probability to within this share of p has reached p.
_MOST_GROWTH = 1e20  # So that a step does not pass from an ordinary float to beyond their range.
# A smooth posterior needs about eight steps. After these, every other step is a bisection of the
# floats in the bracket, of which 64 suffice, and as many steps again can widen it to any size.
_SECANT_STEPS, _MOST_STEPS = 12, 300


class _Search(NamedTuple):
    steps: Array
    bracket: Bracket
    """An end whose value is infinite has not been found yet."""
    trial: Array
    growth: Array
    root: Array
    is_done: Array


def _just_below(x: Array) -> Array:
    return x - (EPSILON * jnp.abs(x) + _TINY)


def _next_trial(search: _Search, value: Array, spread: Array) -> tuple[Array, Array]:
    """The secant's root, or a step towards a missing end that grows each time; and that growth."""
    bracket, (low, high) = search.bracket, search.bracket.places
    is_missing = jnp.isinf(bracket.values)
    has_overshot = jnp.isinf(value) & ~is_missing.all()
    growth = jnp.where(has_overshot, 2.0, jnp.minimum(search.growth**2, _MOST_GROWTH))
    # A finite end is approached geometrically, since the posterior may have a pole there.
    step, margin = spread * (growth - 1) / 4, (high - low) / growth
    down, up = jnp.fmax(high - step, low + margin), jnp.fmin(low + step, high - margin)
    goes_down = is_missing[0] & (~is_missing[1] | (value > 0))
    bisects = (search.steps > _SECANT_STEPS) & (search.steps % 2 == 1)
    middle = float_of_rank(rank_of_float(low) // 2 + rank_of_float(high) // 2)
    inner = jnp.where(bisects, middle, bracket.trial())
    return jnp.where(goes_down, down, jnp.where(is_missing[1], up, inner)), growth


class Quantile(AbstractQuery):
    """The least t at which P(θ ≤ t) ≥ `tail`, or if `is_upper`, at which P(θ > t) ≤ `tail`."""

    tail: Array
    is_upper: Array

    def answer(self, posterior: AbstractPosterior, order: int) -> tuple[Array, Array]:
        whole, (atoms, masses) = posterior.whole, posterior.atoms()
        centre, spread, (low, high) = lax.stop_gradient(whole[2:])
        spread = jnp.maximum(spread, centre - _just_below(centre))
        is_upper, log_tail = self.is_upper, jnp.log(self.tail)
        sign = jnp.where(is_upper, -1.0, 1.0)

        def excess(t: Array) -> Array:
            """It rises with t, and passes 0 at the quantile."""
            window = Window(jnp.where(is_upper, t, -jnp.inf), jnp.where(is_upper, jnp.inf, t))
            log = (posterior.mass(window, is_upper) / whole.marginal).to_log()
            return sign * (jnp.where(log < _LEAST_LOG, -jnp.inf, log) - log_tail)

        # While the bracket holds an atom or the float just below one, only those are tried. It then
        # closes on an atom, or lies where the distribution function is continuous.
        live = lax.stop_gradient(jnp.where(masses.live_log > -jnp.inf, atoms, jnp.nan))
        jumps = jnp.hstack([live, _just_below(live), jnp.nan])

        def is_inside(bracket: Bracket) -> Array:
            return (jumps > bracket.places[0]) & (jumps < bracket.places[1])

        def step(search: _Search) -> _Search:
            inside = is_inside(search.bracket)
            nearest = jumps[jnp.where(inside, jnp.abs(jumps - search.trial), jnp.inf).argmin()]
            place = jnp.where(inside.any(), nearest, search.trial)
            value = lax.stop_gradient(excess(place)) + _TIE * inside.any()
            search = search._replace(bracket=search.bracket.moved(place, value))
            low, high = search.bracket.places
            is_hit = ~inside.any() & (abs(value) < _TOLERANCE * (1 - log_tail))
            is_closed = high - low <= 2 * (EPSILON * jnp.minimum(abs(low), abs(high)) + _TINY)
            is_closed &= ~is_inside(search.bracket).any()
            root = jnp.select([value != value, is_hit, is_closed], [jnp.nan, place, high], jnp.nan)
            is_done = (value != value) | is_hit | is_closed | (search.steps == _MOST_STEPS)
            following = _next_trial(search, value, spread + abs(place - centre) / 16)
            return _Search(search.steps + 1, search.bracket, *following, root, is_done)

        # The first trial is the quantile of a logistic law with the posterior's centre and spread.
        guess = centre + sign * spread * 0.55 * lax.stop_gradient(log_tail - jnp.log1p(-self.tail))
        guess = jnp.where((guess > low) & (guess < high), guess, centre)
        ends = Bracket(jnp.stack([_just_below(low), high]), jnp.array([-jnp.inf, jnp.inf]))
        first = _Search(0, ends, guess, 2**0.5, jnp.nan, whole.status < 0)
        first = jax.tree.map(jnp.asarray, first)
        root = lax.stop_gradient(lax.while_loop(lambda x: ~x.is_done, step, first).root)
        if not order:
            return root, whole.status

        # Each Newton step makes one more derivative right. The slope of the excess is the density
        # over the tail. Equal atoms carry the derivative in proportion to their masses.
        density = posterior.density(Split(root[None]))[0] / whole.marginal / Scaled(log_tail)
        slope, is_here = lax.stop_gradient(density.to_float()), live == root
        steps = jnp.where(is_here.any() | (whole.status < 0), 0, order)
        moved = lax.fori_loop(0, steps, lambda _, t: t - _change(excess(t)) / slope, root)
        if len(atoms):
            shares = lax.stop_gradient((masses / masses.where(is_here).sum()).to_float())
            moved += _change(jnp.where(is_here, shares * atoms, 0.0).sum())
        return moved, whole.status


def _change(x: Array) -> Array:
    """0, with the derivatives of x."""
    return x - lax.stop_gradient(x)
