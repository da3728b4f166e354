"""The limit of the log likelihood ratio for a density with jumps."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jaxpost.estimators._process import AbstractProcess, Path

_DEPTH = 36.0  # exp(−36) is the relative spacing of floats.
_MOST_EVENTS = 10**7  # A path of so many takes seconds.


def _exponential_moments(
    start: np.ndarray, length: np.ndarray, log_start: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """∫ u^k exp(log_start + slope · (u − start)) over each segment, for k = 0, 1, 2."""
    rises, rate = slope > 0, np.maximum(abs(slope), 1e-50)
    run, sign = np.where(rises, length, 0.0), np.where(rises, -1.0, 1.0)
    peak, height = start + run, np.exp(log_start + slope * run)
    m0, m1, m2 = (
        special.gammainc(k + 1, rate * length) * max(k, 1) / rate ** (k + 1) for k in range(3)
    )
    return height * np.stack([m0, peak * m0 + sign * m1, peak * (peak * m0 + 2 * sign * m1) + m2])


@dataclasses.dataclass(frozen=True)
class Jumps(AbstractProcess):
    """Theorem 2, for jumps from q on the left to p on the right that move at the speeds v."""

    p: Sequence[float]
    q: Sequence[float]
    v: Sequence[float]

    def _rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each jump's events, for u > 0 and for u < 0."""
        p, q, v = map(np.array, (self.p, self.q, self.v))
        return abs(v) * np.where(v > 0, p, q), abs(v) * np.where(v > 0, q, p)

    def _side(
        self, rng: np.random.Generator, rates: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The starts and lengths of the straight pieces, Y at their starts, and their slope."""
        drift, total = (rates - others).sum(), rates.sum()
        if total == 0:
            return np.zeros(1), np.array([4 * _DEPTH / -drift]), np.zeros(1), drift
        with np.errstate(divide="ignore"):
            steps = np.log(others[rates > 0] / rates[rates > 0])
        shares, lengths, changes = np.cumsum(rates[rates > 0]) / total, np.zeros(0), np.zeros(0)
        while len(lengths) < _MOST_EVENTS:
            count = max(len(lengths), 32)
            lengths = np.append(lengths, rng.exponential(1 / total, count))
            changes = np.append(changes, steps[np.searchsorted(shares[:-1], rng.random(count))])
            logs = np.append(0, np.cumsum(drift * lengths + changes))
            # exp Y is a martingale, so from this depth it returns with a chance of exp(−depth).
            if (is_over := logs < np.maximum.accumulate(logs) - _DEPTH).any():
                lengths = lengths[: is_over.argmax()]
                return np.cumsum(lengths) - lengths, lengths, logs[: len(lengths)], drift
        raise ValueError("the jumps are too small to simulate: a path needs over 10 million events")

    def path(self, rng: np.random.Generator) -> Path:
        rates = self._rates()
        left, right = self._side(rng, *rates[::-1]), self._side(rng, *rates)
        lines = [
            (
                np.column_stack([u, u + length]).ravel(),
                np.column_stack([y, y + drift * length]).ravel(),
            )
            for u, length, y, drift in (left, right)
        ]
        u, y = np.append(-lines[0][0][::-1], lines[1][0]), np.append(lines[0][1][::-1], lines[1][1])
        below, above = (
            _exponential_moments(side[0], side[1], side[2] - y.max(), side[3]).sum(axis=1)
            for side in (left, right)
        )
        return Path.of(u, y, y.max(), above + below * [1, -1, 1])

    def exact_second_moment(self) -> float:
        p, q = (x[:, None] for x in self._rates())

        def exponent(s: np.ndarray) -> np.ndarray:
            """−log E exp(s · Y(1)), in a form that does not cancel for small jumps."""
            both = p * q > 0
            step = np.log(np.where(both, q, 1) / np.where(both, p, 1))
            return np.where(
                both, p * (s * np.expm1(step) - np.expm1(s * step)), s * q + (1 - s) * p
            ).sum(axis=0)

        return second_moment_by_contours(exponent)


def second_moment_by_contours(exponent: Callable[[np.ndarray], np.ndarray]) -> float:
    """E ζ², where Y has independent increments and E exp(s · Y(u)) = exp(−u · exponent(s))."""
    step = 0.02
    t = 1j * np.arange(-9, 9 + step / 2, step)
    middle, quarter = 0.5 + t, 0.25 + t
    g = exponent(middle)

    def mean(values: np.ndarray, s: np.ndarray) -> float:
        return float((np.pi / 2 * step * values / np.sin(np.pi * s) ** 2).sum().real)

    kernel = 1 / (np.sin(np.pi * middle) * np.sin(np.pi * (middle - quarter[:, None])) * g)
    transform = np.sin(np.pi * quarter) / 2 * step * kernel.sum(axis=1)
    return mean(middle * (1 - middle) / g**2, middle) + mean(transform**2, quarter)
