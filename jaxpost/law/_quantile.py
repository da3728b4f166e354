"""A quantile of the posterior's law: the least log odds at which the cdf reaches a probability."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.law._crossings import Crossings, LogOddsGrid
from jaxpost.law._experiment import Case
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.numerics import Bracket, polished

_LOG_RANGE = 750.0  # Beyond this a posterior rounds to 0 or to its limit.
_SURE = 38.0  # Log odds above this round to a probability of 1.
_PRECISION = 1e-12  # In log odds, so about the relative error of a small quantile.
_BISECT_EVERY = 4  # On a lattice the cdf is a staircase, on which the secant may make little way.
_MOST_ROUNDS = 200  # They include 50 bisections, which by themselves all but reach `_PRECISION`.


class _Search(NamedTuple):
    grid: LogOddsGrid
    bracket: Bracket
    """The cdf falls short below its lower end, and not at its upper end."""
    statistic: Array
    """On a lattice, a u whose log odds are the upper end."""
    rounds: Array


def quantile(case: Case, order: int) -> Array:
    """At the probability `case.argument`, with derivatives up to `order`. NaN if it fails."""
    law, p = LogOddsLaw.of(case, ties=-1.0), case.argument
    lattice, wanted = law.family.lattice, jnp.log(p) - jnp.log1p(-p)
    # On a lattice the cdf may equal p exactly. Near 1, p itself is coarse.
    slack = lattice * (100 * law.tolerance + jnp.where(p < 1, 2e-16 / (1 - p), 0.0))

    def gap(grid: LogOddsGrid, x: Array, order: int) -> tuple[Array, LogOddsGrid, Crossings]:
        """The logit of the cdf at the log odds x, less that of p."""
        grid, crossings = law.cross(grid, x)
        below, above = law.chances(crossings, x, order).to_log()
        value = jnp.where(jnp.isinf(below - above), below - above, below - above - wanted + slack)
        return value, grid, crossings

    def is_open(search: _Search) -> Array:
        low, high = search.bracket.places
        is_wide = high - low > (0.0 if lattice else _PRECISION)
        highest = jnp.where(law.contrast.is_density, _LOG_RANGE, _SURE)
        return is_wide & (high > -_LOG_RANGE) & (low < highest) & (search.rounds < _MOST_ROUNDS)

    def narrow(search: _Search) -> _Search:
        grid, bracket, statistic, rounds = search
        finite = bracket._replace(places=jnp.clip(bracket.places, -_LOG_RANGE - 1, _LOG_RANGE + 1))
        x = finite.trial(bisects=(rounds + 1) % _BISECT_EVERY == 0)
        value, grid, crossings = gap(grid, x, 0)
        value = lax.stop_gradient(value)

        # The cdf is constant between the values that the log odds take, so an end jumps to those.
        reached = jnp.where(value >= 0, crossings.lower_level, crossings.upper_level)
        bracket = bracket.moved(jnp.where(lattice | jnp.isinf(value), reached, x), value)
        places = jnp.where(lattice | (jnp.abs(value) > _PRECISION), bracket.places, x)
        return _Search(
            grid._replace(failed=grid.failed | jnp.isnan(value)),
            bracket._replace(places=jnp.where(jnp.isnan(value), jnp.nan, places)),
            jnp.where(value >= 0, crossings.lower, statistic),
            rounds + 1,
        )

    endless = jnp.array([-jnp.inf, jnp.inf])
    start = _Search(law.tabulate(), Bracket(endless, endless), jnp.array(jnp.nan), jnp.array(0))
    end = lax.while_loop(is_open, narrow, start)
    found = end.bracket.places[1]
    if order:
        if lattice:
            moved = law.log_odds(end.statistic[None])[0]
        else:
            moved = polished(lambda x: gap(end.grid, x, order)[0], found, order)
        found = jnp.where(jnp.isinf(found), found, moved)
    found = jnp.where(end.grid.failed | (end.rounds == _MOST_ROUNDS), jnp.nan, found)
    contrast = law.contrast
    return contrast.value(jnp.where(case.n > 0, found, contrast.prior_log_odds)) + law.guard
