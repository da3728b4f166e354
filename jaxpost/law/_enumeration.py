"""The law of the log odds for counts, listed count by count.

It needs no search and no adaptive sum, so its program is small. It declines if the truth can give
too many counts, or if a count that matters is near a threshold without plainly being a tie.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._predictive import statistics_at

FEW_COUNTS, MANY_COUNTS = 256, 4096
"""The two lengths of a list. The first takes no longer than the crossings do, and the second holds
all that 10,000 trials under one θ can give."""

_BLOCK = 64  # Counts at a time: a few vectors, and little waste at a small n.
# A count this many deviations, and then so many more counts, from its mean has a probability below
# about 1e-280. The second number is for a small mean, where the tail falls as a factorial.
_DEVIATIONS, _FURTHER = 36.0, 200.0
_PRIOR_WIDTHS = 100.0  # An exponential tail has fallen by over 1e-40 there.
# The counts beyond an end of the list have at most this many times the probability of that end. A
# tail so heavy as to have more would show in the total.
_TAIL_LENGTH = 1e8
_MOST_DOUBT = 1e-11  # Relative. It is a hundredth of the stated accuracy.
_NEGLIGIBLE = 1e-250  # Far below the least probability whose accuracy is stated.
# The general method looks twice at a count whose log odds are within 100 times their error of the
# threshold, or within the priors' accuracy of a bound. These are twice as wide.
_NEAR_IN_ERRORS, _NEAR = 200.0, 2e-11


class EnumeratedLaw(NamedTuple):
    """The arrays run over the counts from `first` on. Past `count` of those they are padding."""

    law: LogOddsLaw
    first: Array
    count: Array
    log_odds: Array
    noise: Array
    """Bounds on the rounding of the log odds."""
    probabilities: Array
    omitted: Array
    """A bound on the probability of the counts whose log odds are not here; NaN after a failure."""

    @staticmethod
    def of(law: LogOddsLaw, most: int) -> "EnumeratedLaw":
        """With room for the `most` counts, which is a multiple of the block."""
        low, high = lax.stop_gradient(law.family.support(law.n))
        landmarks = law.truth.landmarks((0.0, _PRIOR_WIDTHS))
        means, deviations = statistics_at(law.family, landmarks, law.n)
        # With little room the list ends near 1e-35, which serves all but the smallest results.
        reach = min(_DEVIATIONS, most / 20) * deviations + min(_FURTHER, most / 8)
        reach = jnp.where(high - low < FEW_COUNTS, jnp.inf, reach)
        first = jnp.maximum(jnp.floor(jnp.nanmin(means - reach)), low)
        last = jnp.minimum(jnp.ceil(jnp.nanmax(means + reach)), high)
        if law.truth.slabs:
            first, last = low, jnp.where(high < jnp.inf, high, last)
        count = jnp.where(last - first < most, last - first + 1, 0).astype(int)

        def add_block(i: Array, table: Array) -> Array:
            counts = jnp.minimum(first + i * _BLOCK + np.arange(_BLOCK), last)
            return lax.dynamic_update_slice_in_dim(table, law.at_counts(counts), i * _BLOCK, 1)

        table = lax.fori_loop(0, -(-count // _BLOCK), add_block, jnp.zeros((3, most)))
        is_listed = np.arange(most) < count
        log_odds, chances = jnp.where(is_listed, table[0], jnp.nan), table[2] * is_listed
        beyond = _TAIL_LENGTH * (chances[0] * (first > low) + chances[count - 1] * (last < high))
        omitted = beyond + jnp.where(jnp.isnan(log_odds), chances, 0.0).sum()
        omitted = jnp.where(abs(chances.sum() - 1) < 100 * law.tolerance, omitted, jnp.nan)
        return EnumeratedLaw(law, first, count, log_odds, table[1], chances, omitted)

    def is_above(self, threshold: Array) -> tuple[Array, Array]:
        """Which counts have log odds above the threshold, and the probability of those in doubt.

        A tie is plain only where the log odds pass through the threshold between its neighbours.
        Elsewhere the threshold may be a bound that they only tend to.
        """
        gaps, errors = self.log_odds - threshold, self.noise + self.law.margin(threshold)
        is_near = abs(gaps) < _NEAR_IN_ERRORS * errors + _NEAR
        sides = jnp.pad(jnp.where(is_near, 0.0, jnp.sign(gaps)), 1)
        is_tie = (abs(gaps) < errors / 2) & (sides[:-2] * sides[2:] < 0)
        doubt = self.omitted + jnp.where(is_near & ~is_tie, self.probabilities, 0.0).sum()
        return jnp.where(is_tie, self.law.ties > 0, gaps > 0), doubt

    def tails(self, threshold: Array) -> Array:
        """The probabilities that the log odds are not above the threshold, and that they are."""
        is_above, doubt = self.is_above(threshold)
        tails = jnp.where(jnp.stack([~is_above, is_above]), self.probabilities, 0.0).sum(axis=1)
        return tails / tails.sum() * _is_clear_of(doubt, tails)

    def mean(self) -> Array:
        """Of the posterior."""
        terms = self.probabilities * self.law.contrast.value(self.log_odds)
        mean = jnp.where(jnp.isnan(self.log_odds), 0.0, terms).sum() / self.probabilities.sum()
        return mean * _is_clear_of(self.omitted, mean) * jnp.where(mean < jnp.inf, 1.0, jnp.nan)

    def quantile(self, p: Array) -> Array:
        """The least log odds at which the cdf reaches p, with the slack of the general method."""
        slack = 100 * self.law.tolerance + 2e-16 / (1 - p)
        wanted = jnp.exp(jnp.log(p) - jnp.log1p(-p) - slack)
        log_odds, chances, wanted = lax.stop_gradient((self.log_odds, self.probabilities, wanted))

        def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Try the middle one of the counts that may still be the answer. A sort is slower."""
            is_candidate, least = state
            ranks = is_candidate.cumsum(dtype=np.int32)
            trial = log_odds[jnp.argmax(2 * ranks >= ranks[-1])]
            sides = jnp.stack([log_odds <= trial, log_odds > trial])
            below, above = jnp.where(sides, chances, 0.0).sum(axis=1)
            is_reached = below >= wanted * above
            is_kept = jnp.where(is_reached, log_odds < trial, log_odds > trial)
            return is_candidate & is_kept, jnp.where(is_reached, trial, least)

        start = ~jnp.isnan(log_odds), jnp.array(jnp.inf)
        least = lax.while_loop(lambda state: state[0].any(), halve, start)[1]
        # The ends of the law may lie at counts whose probability has underflowed.
        share = jnp.minimum(p, 1 - p)
        is_known = (self.omitted + _NEGLIGIBLE < _MOST_DOUBT * share) & (log_odds == least).any()
        return jnp.where(is_known, self.log_odds[jnp.argmax(log_odds == least)], jnp.nan)


def _is_clear_of(doubt: Array, value: Array) -> Array:
    """As a factor, 1 if this much probability in doubt cannot matter to a value, and else NaN."""
    return jnp.where(doubt < _MOST_DOUBT * value + _NEGLIGIBLE, 1.0, jnp.nan)
