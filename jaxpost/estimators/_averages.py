"""A simulated mean with its standard error, in memory that does not grow."""

import math
from typing import Any, Self

import numpy as np

# Values whose tail has an index above 1/2 have no variance. The rest is a margin.
HEAVIEST_TAIL = 0.55


class Estimate(float):
    """A number that also has a `standard_error`, which is 0 if it is exact."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error = float(standard_error)
        return estimate

    @property
    def value(self) -> float:
        return float(self)

    def __repr__(self) -> str:
        error = f" ± {self.standard_error:.2g}" if self.standard_error else ""
        return f"{float(self)!r}{error}"


class Average:
    """Of values, less their regression on any control variates whose means are 0."""

    def __init__(self) -> None:
        self.count = 0
        self.triangle: Any = None

    def add(self, values: np.ndarray, *controls: np.ndarray) -> None:
        rows = np.column_stack([*controls, np.ones(len(values)), values])
        rows = rows if self.triangle is None else np.vstack([self.triangle, rows])
        self.count, self.triangle = self.count + len(values), np.linalg.qr(rows, mode="r")

    def result(self) -> Estimate:
        """The intercept of least squares, from the R of the data's QR factors."""
        (ones, fitted), (_, residual) = self.triangle[-2:, -2:]
        freedom = self.count - len(self.triangle) + 1
        return Estimate(fitted / ones, abs(residual / ones) / freedom**0.5)


class Tail:
    """The largest of some positive values, which tell whether their mean has a standard error."""

    def __init__(self, count: int) -> None:
        self.size, self.logs = math.isqrt(count), np.zeros(0)

    def add(self, logs: np.ndarray) -> None:
        self.logs = np.sort(np.append(self.logs, logs))[-self.size - 1 :]

    def index(self) -> float:
        """Hill's estimate of one over the power of the tail, less twice its standard error."""
        if self.logs[0] == -np.inf:
            return 0.0
        return float(np.mean(self.logs[1:] - self.logs[0]) * (1 - 2 / self.size**0.5))
