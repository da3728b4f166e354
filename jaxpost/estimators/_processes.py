"""The limits Y(u) of the log likelihood ratio. Each draws one path, with the moments of exp Y."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxpost.estimators._tuned import exponential_moments

_DEPTH = 36.0
_MOST_EVENTS = 10**7
_MOST_POINTS = 5000
_GRID = 4096
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(7)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2


class Path(NamedTuple):
    """Y at rising u, out to where exp Y is negligible. A jump lists its u twice."""

    u: np.ndarray
    y: np.ndarray
    log_area: float
    """The log of ∫ exp Y."""
    zeta: float
    """The mean of η₀."""
    variance: float
    """Of η₀."""

    @staticmethod
    def of(u: np.ndarray, y: np.ndarray, top: float, moments: np.ndarray) -> "Path":
        """From the integrals of u^k · exp(Y − top)."""
        mean = moments[1] / moments[0]
        return Path(u, y, top + math.log(moments[0]), mean, moments[2] / moments[0] - mean**2)

    @staticmethod
    def weighted(u: np.ndarray, y: np.ndarray, weights: np.ndarray | float) -> "Path":
        masses = weights * np.exp(y - y.max())
        return Path.of(u, y, y.max(), np.array([masses.sum(), masses @ u, masses @ (u * u)]))

    @property
    def eta(self) -> np.ndarray:
        """η₀ at `u`."""
        return np.exp(self.y - self.log_area)


class AbstractProcess(abc.ABC):
    @abc.abstractmethod
    def path(self, rng: np.random.Generator) -> Path: ...

    def exact_second_moment(self) -> float | None:
        return None

    def draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """ζ, the variance of η₀, and log ∫ exp Y, for each of some paths."""
        return (
            np.array(
                [(x.zeta, x.variance, x.log_area) for x in (self.path(rng) for _ in range(count))]
            )
            .reshape(count, 3)
            .T
        )


@dataclasses.dataclass(frozen=True)
class Gaussian(AbstractProcess):
    """Y = √I · ξ · u − I · u² / 2: equation (4)."""

    information: float

    def draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        xi, variance = rng.normal(size=count), 1 / self.information
        return np.stack(
            [
                xi * variance**0.5,
                np.full(count, variance),
                (xi * xi + math.log(math.tau * variance)) / 2,
            ]
        )

    def path(self, rng: np.random.Generator) -> Path:
        zeta, variance, log_area = self.draws(rng, 1)[:, 0]
        u = np.linspace(-10, 10, 401) * variance**0.5
        return Path(u, u * (zeta - u / 2) / variance, log_area, zeta, variance)

    def exact_second_moment(self) -> float:
        return 1 / self.information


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
            exponential_moments(side[0], side[1], side[2] - y.max(), side[3]).sum(axis=1)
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


def cusp_constant(alpha: float, right: float, left: float) -> float:
    """∫ (d(x − 1) − d(x))², where d(x) is `right` or `left` times |x|^α."""
    form = right**2 + left**2 - 2 * right * left * math.cos(math.pi * alpha)
    return (
        form
        * math.gamma(1 + alpha)
        * math.gamma(0.5 - alpha)
        / (4**alpha * math.sqrt(math.pi) * (2 * alpha + 1))
    )


@dataclasses.dataclass(frozen=True)
class FractionalBrownian(AbstractProcess):
    """Y = G · W_H(u) − G² |u|^(2H) / 2, for cusps with the power H − 1/2."""

    hurst: float
    strength: float = 1.0
    """G²."""

    @functools.cached_property
    def _spectrum(self) -> np.ndarray:
        """Of the circulant matrix that embeds the covariance of unit steps."""
        lags = np.arange(_GRID + 1.0)
        covariance = sum(
            w * abs(lags + k) ** (2 * self.hurst) for k, w in ((-1, 0.5), (0, -1), (1, 0.5))
        )
        return np.sqrt(np.maximum(np.fft.hfft(covariance)[: _GRID + 1], 0))

    def path(self, rng: np.random.Generator) -> Path:
        # The two halves are dependent, so they are cut from one path.
        step = (120 / self.strength) ** (0.5 / self.hurst) / (_GRID // 2)
        noise = np.fft.irfft(self._spectrum * np.fft.rfft(rng.normal(size=2 * _GRID)))[:_GRID]
        walk, u = np.append(0, np.cumsum(noise)), step * (np.arange(_GRID + 1) - _GRID // 2)
        y = self.strength**0.5 * step**self.hurst * (walk - walk[_GRID // 2])
        return Path.weighted(u, y - self.strength * abs(u) ** (2 * self.hurst) / 2, step)

    def exact_second_moment(self) -> float | None:
        return 16 * special.zeta(3) / self.strength**2 if self.hurst == 0.5 else None


@dataclasses.dataclass(frozen=True)
class PoissonIntegral(AbstractProcess):
    """For poles or zeros, each of the form a · |x|^α with its own a on the left and on the right.

    Y(u) sums log(d(x − u) / d(x)) over Poisson points of intensity d, compensated. Points beyond a
    radius enter by their Gaussian limit.
    """

    alpha: float
    coefficients: Sequence[tuple[float, float]]

    @functools.cached_property
    def _reach(self) -> tuple[float, float]:
        """The u beyond which E exp(Y / 2) is negligible, and the radius of the points."""
        k, total = 1 + self.alpha, np.sum(self.coefficients)
        decay = (
            sum(
                cusp_constant(self.alpha / 2, right**0.5, left**0.5)
                for left, right in self.coefficients
            )
            / 2
        )
        window = ((11 + 3 / k) / decay) ** (1 / k)
        radius = max(2 * window, (150 * k / total) ** (1 / k))
        if total * radius**k / k > _MOST_POINTS:
            raise ValueError(f"the singularity with the power {self.alpha} is too mild to simulate")
        return window, radius

    def path(self, rng: np.random.Generator) -> Path:
        alpha, k, (window, radius) = self.alpha, 1 + self.alpha, self._reach
        sides = np.array(self.coefficients)
        counts = rng.poisson(sides * radius**k / k).ravel()
        own, other = np.repeat(sides.ravel(), counts), np.repeat(sides[:, ::-1].ravel(), counts)
        x = (
            np.repeat(np.tile([-1, 1], len(sides)), counts)
            * radius
            * (1 - rng.random(len(own))) ** (1 / k)
        )

        # No u can pass a point whose other side is empty.
        walls = x[other == 0]
        low, high = walls[walls < 0].max(initial=-window), walls[walls > 0].min(initial=window)
        scales = np.outer([-1, 1], window * np.geomspace(1e-3, 1, 14) ** max(1, 1 / k)).ravel()
        knots = np.unique(np.clip(np.hstack([x, 0, scales]), low, high))
        # Each gap is taken from both ends, in a variable that flattens a pole there.
        anchors, halves = (
            np.append(knots[:-1], knots[1:]),
            np.append(np.diff(knots), -np.diff(knots)) / 2,
        )
        power = np.where(np.isin(anchors, x), max(1 / k, 2), 1.0)[:, None]
        offsets, weights = (
            halves[:, None] * _NODES**power,
            abs(halves[:, None]) * power * _NODES ** (power - 1) * _WEIGHTS,
        )
        gaps = (x - anchors[:, None])[:, None] - offsets[..., None]
        with np.errstate(divide="ignore"):
            y = alpha * np.log(abs(gaps / x)).sum(axis=-1)
            y += np.where(gaps * x < 0, np.log(other / own), 0.0).sum(axis=-1)

        u, (left, right) = anchors[:, None] + offsets, sides.sum(axis=0)
        y -= (
            radius**k
            / k
            * (
                right * np.expm1(k * np.log1p(-u / radius))
                + left * np.expm1(k * np.log1p(u / radius))
            )
        )
        far = (alpha**2 * (left + right) * radius ** (alpha - 1) / (1 - alpha)) ** 0.5
        y += far * u * (rng.normal() - far * u / 2)
        order = np.argsort(u, axis=None)
        return Path.weighted(*(part.ravel()[order] for part in (u, y, weights)))
