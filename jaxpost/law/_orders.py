"""The likelihood-ratio, usual stochastic and increasing convex orders between two laws."""

import dataclasses
import itertools
from typing import Any, Literal

import numpy as np

from jaxpost.law._finite_law import FiniteLaw
from jaxpost.law._pooling import Pooled, pool
from jaxpost.law._posterior_law import PosteriorLaw

type Law = PosteriorLaw | FiniteLaw


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether one law is larger than another in some order. It has no truth value of its own.

    Examples
    --------
    >>> Verdict("undecided").holds
    False
    """

    status: Literal["holds", "fails", "undecided"]
    witness: Any = None
    """Where the order fails, or else where it is undecided. Each function says what it is."""
    reason: str = ""
    """Why it is undecided."""

    def __bool__(self) -> bool:
        raise TypeError("a verdict may be undecided, so read its status")

    @property
    def holds(self) -> bool:
        return self.status == "holds"


def _verdict(
    pooled: Pooled, margins: np.ndarray, errors: np.ndarray, witnesses: list[Any]
) -> Verdict:
    """The order holds if no margin is negative."""
    if (fails := margins < -errors).any():
        return Verdict("fails", witnesses[np.argmin(np.where(fails, margins, 0))])
    if not pooled.is_whole:
        reason = f"no violation at {len(pooled.values) - 1} thresholds, out of too many to try"
        return Verdict("undecided", reason=reason)
    if (ties := margins < errors).any():
        return Verdict(
            "undecided", witnesses[ties.argmax()], "the two sides agree to within rounding"
        )
    return Verdict("holds")


def likelihood_ratio_order(larger: Law, smaller: Law) -> Verdict:
    """Whether P(larger = t) / P(smaller = t) increases with t.

    Parameters
    ----------
    larger, smaller
        Two results of `posterior_law` with no batch axes, or two of `FiniteLaw`.

    Returns
    -------
    Verdict
        Its witness is a pair of values between which the ratio falls. For a law with no list of
        values it is a pair of intervals (low, high], as in equation (37) of Hart and Rinott.

    Examples
    --------
    >>> larger, smaller = FiniteLaw.of([0, 1], [1, 3]), FiniteLaw.of([0, 1], [1, 1])
    >>> likelihood_ratio_order(larger, smaller).status
    'holds'
    """
    pooled = pool(larger, smaller)
    seen = np.flatnonzero(np.maximum(*pooled.chances) > pooled.floor)
    (y, x), (dy, dx) = pooled.chances[:, seen], pooled.errors[:, seen]
    # Each pair is scaled to a sum of 1, so that no product underflows.
    y, x, dy, dx = (part / (x + y) for part in (y, x, dy, dx))
    errors = dy[1:] * x[:-1] + y[1:] * dx[:-1] + dy[:-1] * x[1:] + y[:-1] * dx[1:]
    places = pooled.places(seen)
    margins = y[1:] * x[:-1] - y[:-1] * x[1:]
    return _verdict(pooled, margins, errors, list(itertools.pairwise(places)))


def stochastic_order(larger: Law, smaller: Law) -> Verdict:
    """Whether P(larger > t) ≥ P(smaller > t) for every t.

    Parameters
    ----------
    larger, smaller
        Two results of `posterior_law` with no batch axes, or two of `FiniteLaw`.

    Returns
    -------
    Verdict
        Its witness is a t.

    Examples
    --------
    >>> stochastic_order(FiniteLaw.of([0, 2], [1, 1]), FiniteLaw.of([1], [1])).witness
    Fraction(0, 1)
    """
    pooled = pool(larger, smaller)
    return _verdict(pooled, *pooled.tail_gaps(), pooled.values.tolist())


def increasing_convex_order(larger: Law, smaller: Law) -> Verdict:
    """Whether E max(larger − t, 0) ≥ E max(smaller − t, 0) for every t.

    Parameters
    ----------
    larger, smaller
        Two results of `posterior_law` with no batch axes, or two of `FiniteLaw`.

    Returns
    -------
    Verdict
        Its witness is a t.

    Examples
    --------
    >>> increasing_convex_order(FiniteLaw.of([0, 2], [1, 1]), FiniteLaw.of([1], [1])).status
    'holds'
    """
    pooled = pool(larger, smaller)
    if pooled.is_whole:
        margins, errors = (np.cumsum((pooled.gaps * x)[::-1])[::-1] for x in pooled.tail_gaps())
        return _verdict(pooled, margins, errors, pooled.values.tolist())
    thresholds = [0.0, *pooled.values[:-1].tolist()]
    y, x = (
        np.array([law.expect(lambda q, t=t: (q - t) * (q > t)) for t in thresholds], float)
        for law in (larger, smaller)
    )
    # The posterior itself is rounded, which counts for more the nearer it is to t.
    errors = 1e-8 * (x + y + np.append(1, pooled.tails[1].sum(axis=0)) * thresholds)
    return _verdict(pooled, y - x, errors, thresholds)
