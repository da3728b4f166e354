"""A limit Y(u) of the log likelihood ratio: its paths, and the limit in a regular family."""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np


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
