"""The least level at which the cdf reaches a probability."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.law._crossings import Crossings, LogOddsGrid
from jaxpost.law._experiment import Case
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.numerics import polished

_LOG_RANGE = 750.0  # Beyond this a posterior rounds to 0 or to its limit.
_SURE = 38.0  # Log odds above this round to a probability of 1.
_MOST_ROUNDS = 200
_PRECISION = 1e-12


class _Bracket(NamedTuple):
    """The log odds of the cdf, less those wanted, fall short below `levels[0]` and not at `[1]`."""

    grid: LogOddsGrid
    levels: Array
    gaps: Array
    place: Array
    """On a lattice, a u that has the upper level."""
    last_side: Array
    rounds: Array


def quantile(case: Case, order: int) -> Array:
    law, p = LogOddsLaw.of(case, ties=-1.0), case.argument
    lattice, wanted = law.family.lattice, jnp.log(p) - jnp.log1p(-p)
    # On a lattice the cdf may equal p exactly. Near 1, p itself is coarse.
    slack = lattice * (100 * law.tolerance + jnp.where(p < 1, 2e-16 / (1 - p), 0.0))

    def gap(found: LogOddsGrid, level: Array, order: int) -> tuple[Array, LogOddsGrid, Crossings]:
        found, crossings = law.cross(found, level)
        below, above = law.chances(crossings, level, order).to_log()
        value = jnp.where(jnp.isinf(below - above), below - above, below - above - wanted + slack)
        return value, found, crossings

    def is_open(bracket: _Bracket) -> Array:
        low, high = bracket.levels
        is_wide = high - low > (0.0 if lattice else _PRECISION)
        is_visible = (high > -_LOG_RANGE) & (
            low < jnp.where(law.contrast.is_density, _LOG_RANGE, _SURE)
        )
        return (is_wide & is_visible & (bracket.rounds < _MOST_ROUNDS)) | (bracket.rounds == 0)

    def narrow(bracket: _Bracket) -> _Bracket:
        low, high = jnp.clip(bracket.levels, -_LOG_RANGE - 1, _LOG_RANGE + 1)
        # The Illinois rule, with a bisection at times, on a scale that is logarithmic far out.
        share = bracket.gaps[0] / (bracket.gaps[0] - bracket.gaps[1])
        is_secant = (share > 0) & (share < 1) & (bracket.rounds % 4 != 3)
        halfway = jnp.sinh((jnp.arcsinh(low) + jnp.arcsinh(high)) / 2)
        level = jnp.where(is_secant, low + share * (high - low), halfway)
        level = jnp.where((level > low) & (level < high), level, low)
        value, found, crossings = gap(bracket.grid, level, 0)
        value, side = lax.stop_gradient(value), (value >= 0).astype(int)

        # The cdf is level between the values that the level takes, so the bracket jumps to those.
        reached = jnp.where(side, crossings.lower_level, crossings.upper_level)
        if not lattice:
            reached = jnp.where(jnp.isinf(value), reached, level)
        levels = bracket.levels.at[side].set(reached)
        levels = jnp.where(lattice | (jnp.abs(value) > _PRECISION), levels, level)
        gaps = (bracket.gaps / jnp.where(side == bracket.last_side, 2, 1)).at[side].set(value)
        return _Bracket(
            found._replace(failed=found.failed | jnp.isnan(value)),
            jnp.where(jnp.isnan(value), jnp.nan, levels),
            gaps,
            jnp.where(side, crossings.lower, bracket.place),
            side,
            bracket.rounds + 1,
        )

    endless = jnp.array([-jnp.inf, jnp.inf])
    start = _Bracket(
        law.tabulate(), endless, endless, jnp.array(jnp.nan), jnp.array(-1), jnp.array(0)
    )
    end = lax.while_loop(is_open, narrow, start)
    level = end.levels[1]
    if order:
        if lattice:
            moved = law.log_odds(end.place[None])[0]
        else:
            moved = polished(lambda x: gap(end.grid, x, order)[0], level, order)
        level = jnp.where(jnp.isinf(level), level, moved)
    level = jnp.where(end.grid.failed | (end.rounds == _MOST_ROUNDS), jnp.nan, level)
    contrast = law.contrast
    return contrast.value(jnp.where(case.n > 0, level, contrast.prior_log_odds)) + law.guard
