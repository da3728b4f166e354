"""Posterior moments under a flat prior for two families, many times faster. NaN is a refusal."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax
from scipy import special

from jaxpost.engine import Array, on_cpu, write_rows
from jaxpost.numerics import log

_BLOCK = 16
_CAUCHY_SIZES = range(32, 3000)
_NODES = 0.5 * np.arange(-27.5, 28)  # In standard deviations.
_CELLS = _NODES[-1] * np.array([1, 1.12, 1.3, 1.6, 2.2, 3.5, 7, 25, 1e100])
_PLACES = (
    np.hstack([_NODES, -_CELLS[1:], _CELLS[:-1]]),
    np.hstack([_NODES, -_CELLS[:-1], _CELLS[1:]]),
)


@jax.jit
def _cauchy_logs(x: Array, deviation: Array) -> Array:
    """The log likelihood at the nodes, then its ceiling on each cell. x is padded with NaN."""
    lows, highs = (deviation * places for places in _PLACES)

    def add(total: Array, block: Array) -> tuple[Array, None]:
        product = 1.0
        for column in block[..., None]:
            distance = jnp.where(
                column < lows, lows - column, jnp.where(column > highs, column - highs, 0.0)
            )
            product = product * (1 + distance * distance)
        return total - log(product), None

    return lax.scan(add, jnp.zeros((x.shape[1], len(lows))), x.reshape(-1, _BLOCK, x.shape[1]))[0]


def cauchy(x: np.ndarray) -> np.ndarray:
    """The trapezoid rule around the median, where bounds show that nothing lies beyond it."""
    n, lanes = x.shape[1], 256 if on_cpu() else 2**14
    deviation = (2 / n) ** 0.5

    def tile(rows: np.ndarray, _: Array) -> np.ndarray:
        median = np.partition(x[rows], n // 2, axis=1)[:, n // 2]
        centred = np.full((n + -n % _BLOCK, lanes), np.nan)
        centred[:n, : len(rows)] = x[rows].T - median
        logs = np.asarray(_cauchy_logs(centred, deviation))[: len(rows)]
        logs, ceilings = np.split(
            logs - logs[:, : len(_NODES)].max(axis=1, keepdims=True), [len(_NODES)], axis=1
        )
        weights = np.exp(logs)
        mass, first, second, ripple = np.einsum("ij,kj->ki", weights, _RULES)
        far = np.minimum(
            np.maximum(*map(abs, _PLACES))[len(_NODES) :],
            1e3 + 2 * abs(centred[:n, : len(rows)]).max(axis=0)[:, None] / deviation,
        )
        beyond = (np.exp(ceilings) * far * far * far).sum(axis=1)
        is_sure = (beyond < 1e-10) & (abs(ripple) < 2e-6 * mass) & (logs.min(axis=1) > -np.inf)
        found = (
            median + deviation * first / mass,
            deviation**2 * (second / mass - (first / mass) ** 2),
        )
        return np.where(is_sure, found, np.nan).T

    out = np.full((len(x), 2), np.nan)
    with core.eval_context(), np.errstate(all="ignore"):
        return write_rows(tile, None, lanes, out) if n in _CAUCHY_SIZES else out


_RULES = np.stack([_NODES**0, _NODES, _NODES**2, (-1.0) ** np.arange(len(_NODES))])


def exponential_moments(start: Array, length: Array, log_start: Array, slope: Array) -> np.ndarray:
    """∫ u^k exp(log_start + slope · (u − start)) over each segment, for k = 0, 1, 2.

    An endless segment must fall.
    """
    rises, rate = slope > 0, np.maximum(abs(slope), 1e-50)
    run, sign = np.where(rises, length, 0.0), np.where(rises, -1.0, 1.0)
    peak, height = start + run, np.exp(log_start + slope * run)
    m0, m1, m2 = (
        special.gammainc(k + 1, rate * length) * max(k, 1) / rate ** (k + 1) for k in range(3)
    )
    return height * np.stack([m0, peak * m0 + sign * m1, peak * (peak * m0 + 2 * sign * m1) + m2])


def laplace(x: np.ndarray) -> np.ndarray:
    """The log likelihood is linear between the observations."""
    n = x.shape[1]

    def tile(rows: np.ndarray, _: Array) -> np.ndarray:
        ordered = np.sort(x[rows], axis=1)
        median, totals = ordered[:, n // 2, None], np.zeros((3, len(rows)))
        for side, knots in (
            (1, ordered[:, n // 2 :] - median),
            (-1, median - ordered[:, n // 2 :: -1]),
        ):
            lengths = np.diff(knots, append=np.inf)
            slopes = (n - 2.0 * (n // 2 + 1) if side > 0 else 2.0 * (n // 2) - n) - 2 * np.arange(
                knots.shape[1]
            )
            logs = np.pad(np.cumsum(slopes[:-1] * lengths[:, :-1], axis=1), ((0, 0), (1, 0)))
            kept = (logs > -80).sum(axis=1).max()
            parts = exponential_moments(
                *(part[..., :kept] for part in (knots, lengths, logs, slopes))
            )
            totals += parts.sum(axis=-1) * side ** np.arange(3)[:, None]
        mean = totals[1] / totals[0]
        return np.stack([median[:, 0] + mean, totals[2] / totals[0] - mean**2], axis=1)

    with np.errstate(all="ignore"):
        return write_rows(tile, None, 2**16 // n + 1, np.empty((len(x), 2)))
