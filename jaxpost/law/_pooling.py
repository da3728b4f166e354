"""Two laws on one list of values, with equal values pooled."""

from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import EPSILON, Array, Map, bound, require_concrete
from jaxpost.law._experiment import Case, accuracy_of
from jaxpost.law._finite_law import FiniteLaw
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._methods import choose_methods
from jaxpost.law._posterior_law import PosteriorLaw

FLOOR = 1e-100
"""Rounded laws are not compared where both have a chance below this."""

_VALUE_ERROR = 0.02  # The relative error of a posterior, over its stated accuracy.
_CHUNK = 128  # Counts in one cell, which share the work of preparing the priors.
_MAX_COUNTS = 2**20  # Their rows take 32 MB. Longer laws are compared at quantiles.
# The probabilities of those quantiles, from 1e-12 to 1 − 1e-12.
_TAILS = np.append(10.0 ** -np.array([12, 8, 5, 3, 2]), np.arange(1, 6) / 10)
_SHARES = np.append(_TAILS, 1 - _TAILS[-2::-1])


class Pooled(NamedTuple):
    """Arrays of fractions or of floats. Those with a first axis of 2 run over the two laws."""

    values: np.ndarray
    """Rising. If not `is_whole`, each stands for those above the one before, and the last is ∞."""
    gaps: np.ndarray
    """Between neighbouring values, with all their digits even near 1."""
    chances: np.ndarray
    errors: np.ndarray
    """Bounds on the errors of the chances."""
    accuracy: float
    """Relative, of any sum of the chances in a tail."""
    is_whole: bool = True
    """Whether every value of both laws is listed."""
    drifts: Any = 0
    """At each value but the last, how far the rounding of the posterior can move the two tails."""

    @property
    def floor(self) -> float:
        return FLOOR if self.accuracy else 0

    @property
    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """The cdf and the sf at each value but the last."""
        return self.chances.cumsum(axis=1)[:, :-1], self.chances[:, ::-1].cumsum(axis=1)[:, -2::-1]

    def tail_gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The first law's sf less the second's, from the smaller tails, and its error."""
        below, above = self.tails
        is_low = below.sum(axis=0) < 1
        sizes = np.where(is_low, below.sum(axis=0), above.sum(axis=0))
        gaps, is_seen = (
            np.where(is_low, below[1] - below[0], above[0] - above[1]),
            sizes > self.floor,
        )
        return gaps * is_seen, (self.accuracy * sizes + self.drifts) * is_seen

    def places(self, indices: np.ndarray) -> list[Any]:
        values = self.values.tolist()
        return [values[i] if self.is_whole else ([-np.inf, *values][i], values[i]) for i in indices]


def _chunk(case: Case, _: int) -> Array:
    """Four rows, over a run of counts: log odds, their error, chances, and 1 for a density."""
    law = LogOddsLaw.of(case, ties=0.0)
    contrast, k = law.contrast, case.argument + np.arange(_CHUNK)
    last = jnp.where(case.n > 0, law.family.support(law.n)[1], 0.0)
    rows = law.at_counts(jnp.minimum(k, last)).at[1].add(law.error)
    at_start = jnp.stack([contrast.prior_log_odds, contrast.prior_noise, 1.0])[:, None]
    rows = jnp.where(case.n > 0, rows, at_start).at[2].multiply((k <= last) + law.guard)
    return jnp.vstack([rows, jnp.full(_CHUNK, 1.0) * contrast.is_density])


_CHUNKS = Map(bound(choose_methods, by_crossings=_chunk), (4, _CHUNK))


def _listed(law: PosteriorLaw, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """The rows of `_chunk` for the first counts."""
    case = Case(law.experiment, law.n, np.arange(0.0, count, _CHUNK))
    rows = np.asarray(_CHUNKS(case)).swapaxes(0, 1).reshape(4, -1)
    levels, errors, chances, is_density = rows
    if np.isnan(levels[chances > 0]).any() or np.isnan(chances).any():
        raise ValueError("a law has no values; every density must be integrable and not NaN")
    return levels, errors, chances, bool(is_density[0])


def _of_counts(laws: tuple[PosteriorLaw, ...], accuracy: float) -> Pooled | None:
    """Every value of two laws for counts, or None if one has too long a tail."""
    count = 4 * _CHUNK
    while True:
        listed = (_listed(law, count) for law in laws)
        levels, errors, chances, is_density = zip(*listed, strict=True)
        if all(
            abs(x.sum() - 1) < 100 * accuracy and x[count // 2 :].sum() < 1e-20 * FLOOR
            for x in chances
        ):
            break
        if (count := 4 * count) > 2 * _MAX_COUNTS:
            return None
    # Log odds keep posteriors near 1 apart. Beside a density, a probability is ranked by its log.
    keys = np.concatenate(
        [
            -np.logaddexp(0, -x) if any(is_density) and not own else x
            for x, own in zip(levels, is_density, strict=True)
        ]
    )
    sides = np.repeat([0, 1], count)
    occurs = np.flatnonzero(np.concatenate(chances) > 0)
    order = occurs[np.argsort(keys[occurs])]
    slack = np.concatenate(errors)[order] + 4 * EPSILON * np.minimum(abs(keys[order]), 1e300)
    with np.errstate(invalid="ignore"):
        is_new = np.append(True, np.diff(keys[order]) > slack[1:] + slack[:-1])
    pooled = np.zeros((2, is_new.sum()))
    np.add.at(pooled, (sides[order], is_new.cumsum() - 1), np.concatenate(chances)[order])
    keys = keys[order][is_new]
    if any(is_density):
        values = np.exp(keys)
        return Pooled(values, np.diff(values), pooled, accuracy * pooled, accuracy)
    values, rest = np.exp(-np.logaddexp(0, [-keys, keys]))
    gaps = values[1:] * rest[:-1] * -np.expm1(-np.diff(keys))
    return Pooled(values, gaps, pooled, accuracy * pooled, accuracy)


def _of_thresholds(laws: tuple[PosteriorLaw, ...], accuracy: float) -> Pooled:
    """The chances of the intervals between the quantiles of both laws."""
    values = np.unique([law.quantile(_SHARES) for law in laws])

    def tails(values: np.ndarray) -> np.ndarray:
        return np.array([[getattr(law, tail)(values) for law in laws] for tail in ("cdf", "sf")])

    # Near the greatest value of a posterior, its last digits move a tail by far more than that.
    below, above = here = tails(values)
    drifts = abs(tails(values * (1 - _VALUE_ERROR * accuracy)) - here).max(axis=0)
    drifts *= np.array([[not law.experiment.family.lattice] for law in laws])
    accuracy = max(100 * accuracy, 1e-8)
    below, above = (
        np.pad(below, ((0, 0), (1, 1)), constant_values=(0, 1)),
        np.pad(above, ((0, 0), (1, 1)), constant_values=(1, 0)),
    )
    is_low = below[:, 1:] < above[:, :-1]
    chances = np.maximum(np.where(is_low, np.diff(below), -np.diff(above)), 0)
    errors = 2 * accuracy * np.where(is_low, below[:, 1:], above[:, :-1])
    errors += np.pad(drifts, ((0, 0), (1, 0))) + np.pad(drifts, ((0, 0), (0, 1)))
    gaps, values = np.diff(values), np.append(values, np.inf)
    return Pooled(values, gaps, chances, errors, accuracy, False, drifts.sum(axis=0))


def pool(first: PosteriorLaw | FiniteLaw, second: PosteriorLaw | FiniteLaw) -> Pooled:
    laws: Any = first, second
    if isinstance(first, FiniteLaw) and isinstance(second, FiniteLaw):
        values = np.array(sorted({*first.values, *second.values}), object)
        tables = [dict(zip(law.values, law.probabilities, strict=True)) for law in laws]
        chances = np.array(
            [[table.get(x, Fraction(0)) for x in values] for table in tables], object
        )
        return Pooled(values, np.diff(values), chances, 0 * chances, 0)
    if not all(isinstance(law, PosteriorLaw) for law in laws):
        raise ValueError("the two laws must both come from posterior_law, or both be FiniteLaw")
    require_concrete(
        message := "an order compares two single, concrete laws, and not batches", laws
    )
    if any(law.shape for law in laws):
        raise ValueError(message)
    accuracy = max(accuracy_of(law.experiment.family, *law.experiment.priors) for law in laws)
    counts = (
        _of_counts(laws, accuracy) if all(law.experiment.family.lattice for law in laws) else None
    )
    return counts or _of_thresholds(laws, accuracy)
