"""The power of the distance that a density follows on one side of a point, with its error.

The density is read on a *ladder*: five distances from the point, in geometric progression. Each two
neighbouring rungs give a power, and those are extrapolated to a distance of 0.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, compiled
from jaxpost.families import AbstractLocation

# The nearest ladder comes first. A formula may underflow on one, as log(z**4) does at 2⁻⁴⁸⁰.
_LADDERS = 2.0 ** -np.round(np.outer([480, 240, 120, 60, 30], np.arange(12, 7, -1) / 12))
# These are in floats' spacings at the point, for a formula that rounds the distance from it. The
# ladder starts where that rounding is a millionth.
_ROUNDED_LADDER = 2.0 ** np.arange(20, 30, 2)
# In the same unit. The first two show whether a formula sees within a float, and the third whether
# its slope has a limit. That one is repeated to fill a ladder.
_PROBES = np.array([8, 8.125, 16, 16, 16])
_DIGITS = 12  # So that a power of 1/2 is read as exactly that.
# The error of a power times |log distance| is the relative error that it gives the coefficient.
_MOST_DRIFT = 3e-3


class Side(NamedTuple):
    """On one side of a point, the density goes as height + coefficient · distance^power."""

    height: float
    coefficient: float
    power: float
    error: float = 0.0
    """A bound on the error of the power."""
    is_power: bool = True
    """False if the power drifts as the point is neared, as it does with a logarithmic factor."""

    @property
    def beta(self) -> float:
        """The β for which this side adds about h^β to the squared Hellinger distance."""
        return 1 + self.power * (2 if self.height else 1) if self.coefficient else math.inf

    @property
    def beta_error(self) -> float:
        """A bound on the error of `beta`."""
        return self.error * (2 if self.height else 1)


@compiled
def _logs_and_slopes(family: AbstractLocation, point: Array, gaps: Array) -> Array:
    def log_shape(gaps: Array) -> Array:
        return family.log_shape_near(point, gaps)

    return jnp.stack(jax.jvp(log_shape, (gaps,), (jnp.ones_like(gaps),)))


def _limit(powers: np.ndarray, distances: np.ndarray) -> tuple[float, float]:
    """The limit of the powers between neighbouring rungs, by Aitken's rule, and its error bound."""
    steps = np.diff(powers)
    ratios = steps[:-1] / steps[1:]
    moves = np.where((ratios > 0) & (ratios < 0.95), steps[:-1] * ratios / (1 - ratios), 0.0)
    nearer, farther = powers[:2] - moves
    # With a logarithmic factor the powers near their limit only as 1 / log(distance), so the
    # error is this many times the step from one rung to the next. Twice that leaves a margin.
    slowness = max(abs(math.log(distances[0])), 10) / math.log(distances[1] / distances[0])
    error = 2 * slowness * abs(nearer - farther)
    return float(nearer), float(np.nan_to_num(error, nan=np.inf)) + 10.0**-_DIGITS


def _fitted(distances: np.ndarray, logs: np.ndarray, slopes: np.ndarray) -> tuple[Side, float]:
    """The side that fits one ladder, and the error of its height.

    The power comes from the slopes of the log density, because the height would swamp it in the
    density's own differences.
    """
    log_slopes, spans = slopes * distances, np.diff(np.log(distances))
    if not log_slopes.all():
        return Side(math.exp(logs[0]), 0.0, math.inf), 0.0
    if (
        log_slopes[0] > 4
    ):  # A zero so deep, like the lognormal's, may be no power and cannot matter.
        return Side(0.0, 0.0, math.inf), 0.0
    of_log = np.diff(np.log(abs(log_slopes))) / spans
    of_density = of_log + np.diff(logs) / spans
    # At a pole or a zero, the slope in log distance is the density's own power.
    is_pure = abs(log_slopes[0] - of_density[0]) < 0.5 * abs(of_density[0])
    # Either the density or its log may be the one that has no further terms.
    forms = of_density, log_slopes[:-1] if is_pure else of_log
    limits = [_limit(powers, distances) for powers in forms]
    is_logs = limits[1][1] < limits[0][1]
    power, error = limits[is_logs]
    power = round(power, _DIGITS)
    is_power = error * max(abs(math.log(distances[0])), 10) < _MOST_DRIFT and abs(power) > error
    parts = np.ones(2) if is_pure else log_slopes[:2] / power
    heights = np.exp(logs[:2] - parts) if is_logs else np.exp(logs[:2]) * (1 - parts)
    log_size = logs[0] - parts[0] * (is_logs and not is_pure) - power * math.log(distances[0])
    size = float(parts[0] * np.exp(np.clip(log_size, -700, 700)))
    if is_pure:
        return Side(0.0, size, power, error, bool(is_power)), 0.0
    return Side(float(heights[0]), size, power, error, bool(is_power)), 30 * np.ptp(heights)


def _side(family: AbstractLocation, point: float, sign: int, log_area: float) -> tuple[Side, float]:
    ladders = np.vstack([_LADDERS, np.spacing(abs(point)) * np.stack([_ROUNDED_LADDER, _PROBES])])
    logs, slopes = _logs_and_slopes(family, point, sign * ladders)
    logs, slopes, usable = logs - log_area, sign * slopes, range(len(_LADDERS))
    if point:
        within, beyond = abs(slopes[-1, 1:3] / slopes[-1, 0] - 1)
        if np.isfinite(logs[-1, 0]) and (slopes[-1, 0] == slopes[-1, 2] or beyond < 1e-2):
            # The slope has a limit, so only a jump can matter.
            height = math.exp(logs[-1, 0] - slopes[-1, 0] * ladders[-1, 0])
            rounding = height * abs(slopes[-1, 0]) * ladders[-1, 0]
            size = float(height * slopes[-1, 0])
            return Side(height, size, 1.0 if size else math.inf), rounding
        # A formula that rounds the distance does not see a step of an eighth of a float.
        usable = [*usable, -2] if within > 1e-2 * beyond else [-2]
    for i in usable:
        if np.isfinite(logs[i]).all() and np.isfinite(slopes[i]).all():
            return _fitted(ladders[i], logs[i], slopes[i])
    if logs[usable[-1], 0] == -np.inf:
        return Side(0.0, 0.0, math.inf), 0.0
    raise ValueError(f"the log density or its slope is NaN or infinite beside {point}")


def sides(family: AbstractLocation, point: float, log_area: float) -> tuple[Side, Side]:
    """The left and the right. Heights that agree to within their errors are made equal."""
    with np.errstate(all="ignore"):
        (left, one), (right, other) = (_side(family, point, sign, log_area) for sign in (-1, 1))
    if left.height and right.height and abs(left.height - right.height) <= one + other:
        height = left.height if one < other else right.height
        return left._replace(height=height), right._replace(height=height)
    return left, right
