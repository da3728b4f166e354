"""The axes of a scan. A range is never listed: its values are computed from their indices."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxpost.engine import as_real
from jaxpost.files import (
    Table,
    check_keys,
    check_name,
    exact_number,
    fold_name,
    intended,
    number,
    whole_number,
)

MAX_POINTS = 10**12


class Listed(NamedTuple):
    values: np.ndarray

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, indices: np.ndarray) -> np.ndarray:
        return self.values[indices]

    def describe(self) -> Any:
        return [x if math.isfinite(x) else str(x) for x in self.values.tolist()]


class Range(NamedTuple):
    """Both ends are included."""

    start: Fraction
    stop: Fraction
    size: int
    scale: str

    def at(self, indices: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(indices, return_inverse=True)
        return (self._geometric if self.scale == "log" else self._linear)(distinct)[places]

    def _linear(self, indices: np.ndarray) -> np.ndarray:
        """All but the division is exact, so 0.2 on the way from 0.1 to 0.3 is the float 0.2."""
        start, stop, gaps = self.start, self.stop, max(self.size - 1, 1)
        common = math.lcm(start.denominator, stop.denominator)
        if common * gaps * max(abs(start), abs(stop), 1) >= 2**53:
            indices = indices.astype(object)
        sums = int(start * common) * (gaps - indices) + int(stop * common) * indices
        return (sums / (common * gaps)).astype(float)

    def _geometric(self, indices: np.ndarray) -> np.ndarray:
        start, stop, gaps = float(self.start), float(self.stop), max(self.size - 1, 1)
        low, high = math.log10(abs(start)), math.log10(abs(stop))
        values = math.copysign(1, start) * 10.0 ** (
            (low * (gaps - indices) + high * indices) / gaps
        )
        # A round number must not be missed by a rounding error.
        near = np.array([float(f"{x:.8g}") for x in values.tolist()])
        error = 1e-15 * (1 + abs(low) + abs(high))
        values = np.where(abs(values / near - 1) <= error, near, values)
        return np.where(indices == 0, start, np.where(indices == gaps, stop, values))

    def describe(self) -> Any:
        return {"start": self.start, "stop": self.stop, "num": self.size, "scale": self.scale}


type Axis = Listed | Range


def _listed(name: str, given: Any) -> Listed:
    if not isinstance(given, np.ndarray):
        given = [
            x if isinstance(x, float) else number(f"{name}[{i}]", x) for i, x in enumerate(given)
        ]
    values = as_real(name, given)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must list at least one number, and no lists")
    if np.isnan(values).any():
        raise ValueError(f"{name} lists nan, which is no place on an axis")
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"{name} lists {intended(float(distinct[counts.argmax()]))} twice")
    return Listed(values)


def _range(name: str, table: Table) -> Range:
    check_keys(table, name, ("start", "stop", "num"), ("scale",))
    start, stop = (exact_number(f"{key} of {name}", table[key]) for key in ("start", "stop"))
    size = whole_number(f"num of {name}", table["num"], 1, MAX_POINTS)
    scale = fold_name(str(table.get("scale", "linear")))
    check_name(scale, f"scale of {name}", ("linear", "log"))
    ends = f"from {float(start):g} to {float(stop):g}"
    if scale == "log" and start * stop <= 0:
        raise ValueError(f"{name} is a log range {ends}, which touches or crosses zero")
    if size == 1 and start != stop:
        raise ValueError(f"{name} runs {ends} with both ends included, so num must be at least 2")
    if size > 1 and abs(stop - start) <= max(abs(start), abs(stop)) * (size - 1) / 10**12:
        raise ValueError(f"{name} runs {ends}, too short a range for {size:,} distinct values")
    return Range(start, stop, size, scale)


def parse_axis(name: str, given: Any) -> Axis:
    label = f"axis {name!r}"
    if isinstance(given, dict):
        return _range(label, given)
    if not isinstance(given, list | tuple | range) and not np.ndim(given):
        raise ValueError(
            f"{label} must be a list, or a table of start, stop and num, but it is {given!r:.80}"
        )
    return _listed(label, np.asarray(given) if hasattr(given, "dtype") else given)
