"""The limits of the log likelihood ratio for a density with cusps, poles or zeros."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxpost.estimators._process import AbstractProcess, Path

_MOST_POINTS = 5000
_GRID = 4096
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(7)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2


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
