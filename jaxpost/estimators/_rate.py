"""The rate φ(n), from the density alone: by its singularities, or by the Hellinger distance."""

import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    gathered,
    require_concrete,
    with_trailing_axes,
)
from jaxpost.estimators._conditions import squared_distances
from jaxpost.estimators._singularities import (
    Rate,
    checked_point,
    drifting_point,
    rate_of_singularities,
    singularities,
)
from jaxpost.families import AbstractJumping, AbstractLocation, AbstractModel, Location
from jaxpost.numerics import Bracket
from jaxpost.theory._fisher import raw_information

_RATIO = 8.0  # Between the steps at which a distance is read. A power of two shifts floats exactly.
_STEPS = _RATIO ** -np.arange(1.0, 31.0)
_WORST_ERROR = 0.03  # A β that is known less well than this counts as undetermined.
_MAX_N = 1e12  # The step is then 1e-6 in a regular family.
_LOG_LEAST_STEP = -600.0  # The integrals reach only a little nearer to a singular point.
_MOST_ROUNDS = 40  # A root within the range takes far fewer.
_UNDETERMINED = math.nan, False, math.inf


def _distances(family: Any, theta: Array, steps: Array) -> Array:
    """The mean of the squared distances up and down, along a last axis of steps."""
    both = np.stack([steps, -steps], axis=-1)
    return squared_distances(with_trailing_axes(family, 2), theta[..., None, None], both).mean(
        axis=-1
    )


def _concrete(family: Any, theta: ArrayLike) -> tuple[Any, Array, Array]:
    """The checked family and θ, and the room that θ has to move in, up to 1."""
    family, at, _ = checked_point(family, theta)
    message = "a rate needs concrete numbers, so it cannot run under jit, vmap or grad"
    require_concrete(message, family, at)
    return family, at, np.minimum(np.minimum(at - family.space.low, family.space.high - at), 1.0)


def _beta(steps: np.ndarray, distances: np.ndarray) -> tuple[float, float]:
    """The β for which the squared distance H² goes as h^β, and its error. It is ∞ for a plain h².

    Slopes of log H² cannot tell h^1.9 from h² · log(1/h). But the differences of g = H² / h² from
    one step to the next go as h^(β − 2) in both cases, and any plain h² drops out of them.
    """
    # The logs of the two densities differ by about H, and each is rounded.
    noise = 1e-10 + 200 * EPSILON * np.minimum(1 / steps, 1 / distances)
    usable = (distances > 0) & (distances < 0.1) & (noise < 1e-4)
    g, noise = (distances / steps**2)[usable], noise[usable]
    gains = np.diff(g)
    is_clear = abs(gains) > 1000 * (g * noise)[1:]
    count = len(gains) if is_clear.all() else int(is_clear.argmin())
    if len(gains) < 3:
        return math.nan, math.inf
    if count < len(gains) and (abs(gains) < 1e-3 * g[1:])[count:].all():
        return math.inf, 0.0
    betas = 2 - np.log(gains[1:count] / gains[: count - 1]) / np.log(_RATIO)
    if len(betas) < 3 or np.isnan(betas[-3:]).any():
        return math.nan, math.inf
    # Aitken's rule, where the estimates settle geometrically.
    earlier, later = np.diff(betas[-3:])
    ratio = later / earlier if earlier else 0.0
    move = later * ratio / (1 - ratio) if 0 < ratio < 0.8 else 0.0
    error = max(abs(move), abs(later)) if abs(ratio) < 0.8 or abs(later) < 3e-4 else 10 * abs(later)
    return float(betas[-1] + move), float(error) + 1e-3 * (betas[-1] > 1.5) + 1e-6


def _by_distances(family: Any, theta: Array, room: Array) -> tuple[float, bool, float]:
    """For a family that has neither Fisher information nor a singular point that explains why."""
    steps = 2 ** np.floor(np.log2(room)) * _STEPS
    distances, name = _distances(family, theta, steps), "the Hellinger distance"
    enforce([Requirement(name, distances[0], distances[0] >= 0, "be computable")])
    with np.errstate(all="ignore"):
        beta, error = _beta(steps, distances)
    if beta - 2 * error > 2 or not error < _WORST_ERROR:
        return _UNDETERMINED
    # A jump gives 1 exactly, and a logarithm 2.
    whole = round(beta) if abs(beta - round(beta)) <= 2 * error and beta > 0.5 else beta
    return 1 / whole, whole == 2, (2 * error + abs(whole - beta)) / whole**2


class _Case(eqx.Module):
    family: Any
    theta: Array


def _rate(family: Any, theta: Array, room: Array, information: float) -> tuple[float, bool, float]:
    if isinstance(family, AbstractLocation | AbstractJumping):
        points = singularities(family, theta)
        if drifting_point(points):
            return _UNDETERMINED
        found = rate_of_singularities(points)
        if found.deciding or not isinstance(family, Location):
            return found.exponent, found.log_factor, found.error
        information = float(raw_information(family, theta))
    return (0.5, False, 0.0) if 0 < information < np.inf else _by_distances(family, theta, room)


@broadcasting
def rate(family: AbstractModel, theta: ArrayLike) -> Rate:
    """The φ(n) at which estimates converge, which is one over the step that n observations detect.

    Parameters
    ----------
    family, theta
        A family with a scalar θ, and a θ inside its range. They broadcast, and cannot be traced.

    Returns
    -------
    `.exponent` and `.log_factor`: φ(n) is n^exponent, times √(ln n) if `log_factor`; and `.error`
    bounds the error of the exponent. Where φ(n) has another slowly varying factor, or rounding
    leaves it open, `.determined` is false and the exponent is NaN. Each has the broadcast shape.

    Examples
    --------
    >>> from jaxpost import families
    >>> found = rate(families.ShiftedGamma([0.5, 1, 2, 3]), 0)
    >>> found.exponent.round(4).tolist(), found.log_factor.tolist()
    ([2.0, 1.0, 0.5, 0.5], [False, False, True, False])
    """
    family, at, room = _concrete(family, theta)
    cases = _Case(family, at)
    shape = broadcast_batch_shapes(cases)
    has_points = isinstance(family, AbstractLocation | AbstractJumping)
    information = np.broadcast_to(np.nan if has_points else raw_information(family, at), shape)
    columns = np.full(shape, 0.5), np.zeros(shape, bool), np.zeros(shape)
    for i in np.flatnonzero(~((information > 0) & (information < np.inf))):
        case = gathered(cases, np.array(i))
        found = _rate(
            case.family, case.theta, np.broadcast_to(room, shape).flat[i], information.flat[i]
        )
        for column, value in zip(columns, found, strict=True):
            column.flat[i] = value
    exponent, log_factor, error = (column[()] for column in columns)
    return Rate(exponent, log_factor, error)


@broadcasting
def normalising_factor(family: AbstractModel, theta: ArrayLike, n: ArrayLike) -> np.ndarray:
    """φ(n) as a number: 1 / h for the step h at which 4n times the squared distance is 1.

    That is √(n · I) in a regular family, and it takes in any slowly varying factor.

    Parameters
    ----------
    family, theta
        As for `rate`.
    n
        Sample sizes from 10 to 10¹².

    Returns
    -------
    An array with the broadcast shape of the parameters, followed by the shape of `n`.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{normalising_factor(families.Cauchy(), 0, 2e6):.1f}")
    1000.0
    """
    (family, at, room), sizes = _concrete(family, theta), as_real("n", n)
    enforce([Requirement("n", sizes, (sizes >= 10) & (sizes <= _MAX_N), "be from 10 to 1e12")])
    widest = np.log(
        np.where(room < 1, room / 2, 1e300 if np.isinf(family.space[:2]).all() else 0.5)
    )[..., None]

    def gap(log_step: Array) -> Array:
        return np.log(4 * sizes.ravel() * _distances(family, at, np.exp(log_step)))

    # In logs the distance is nearly a straight line. The first bracket takes its values from the
    # line of a regular family with I = 1, and the root finder corrects them.
    log_step = np.minimum(-np.log(sizes.ravel()) / 2, widest)
    gaps = gap(log_step)
    ends = np.stack([np.broadcast_to(end, gaps.shape) for end in (_LOG_LEAST_STEP, widest)])
    with np.errstate(all="ignore"):
        bracket = Bracket(ends, gaps + 2 * (ends - log_step))
        for _ in range(_MOST_ROUNDS):
            if not (is_open := abs(gaps) > 1e-7).any():
                break
            bracket = bracket.moved(log_step, gaps)
            log_step = np.where(is_open, bracket.trial(), log_step)
            gaps = gap(log_step)
    demand = "be so large that the step lies within the range, and so small that floats can hold it"
    enforce([Requirement("n", sizes.ravel(), abs(gaps) < 1e-5, demand)])
    return np.exp(-log_step).reshape(gaps.shape[:-1] + sizes.shape)
