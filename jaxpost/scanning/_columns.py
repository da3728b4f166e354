"""What a scan can record for each point. Each column is a JAX function of one curve."""

import re
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array
from jaxpost.expectation import rebound, turning_points
from jaxpost.files import check_name
from jaxpost.theory import second_difference

MISSING = -1
_LOG_PSI_AT = re.compile(r"log_psi_(0|[1-9]\d{0,8})")


class Column(NamedTuple):
    dtype: str
    needs: tuple[str, ...]
    """Fields of `examine`."""
    compute: Callable[..., Array]
    """From the problem's `accuracy` and those fields."""
    may_be_missing: bool = False
    """Whether `MISSING` stands for no value."""


def _first(is_mode: Array) -> Array:
    return jnp.where(is_mode.any(), is_mode.argmax(), MISSING)


def _last(is_mode: Array) -> Array:
    return jnp.where(is_mode, jnp.arange(len(is_mode)), MISSING).max()


def _peak_n(log_psi: Array, signs: Array) -> Array:
    """The highest of the summits, ends included. On a plateau, rounding would pick any n."""
    rise, fall = np.ones(1, np.int8), -np.ones(1, np.int8)
    is_summit = turning_points(jnp.concatenate([rise, signs, fall])[None])[0][0, 1:-1]
    return jnp.where(is_summit, jnp.maximum(log_psi, -1e308), -jnp.inf).argmax()


def _log_concave(accuracy: float, log_psi: Array) -> Array:
    """1 or 0, or missing if no centre is clearly convex but some are not clearly concave."""
    logs = log_psi[1:]
    bends, bounds = second_difference(accuracy, logs[:-2], logs[1:-1], logs[2:])
    is_concave = ((bends < -bounds) | jnp.isnan(logs[2:])).all()
    return jnp.where((bends > bounds).any(), 0, jnp.where(is_concave, 1, MISSING))


ALWAYS = {
    "modes": Column("int64", ("count",), lambda _, count: count),
    "undecided": Column("int64", ("undecided",), lambda _, undecided: undecided),
}
_BOTH = "log_psi", "signs"
_ON_REQUEST = {
    "first_mode": Column("int64", ("is_maximum",), lambda _, mask: _first(mask), True),
    "last_mode": Column("int64", ("is_maximum",), lambda _, mask: _last(mask), True),
    "peak": Column("float64", ("log_psi",), lambda _, logs: jnp.exp(jnp.nanmax(logs))),
    "peak_n": Column("int64", _BOTH, lambda _, logs, signs: _peak_n(logs, signs)),
    "rebound": Column("float64", _BOTH, lambda _, logs, signs: rebound(logs, signs < 0)),
    "log_concave": Column("bool", ("log_psi",), _log_concave, True),
    "curve": Column("float64", ("log_psi",), lambda _, logs: logs),
}


def named_column(name: str, n_max: int) -> Column:
    if match := _LOG_PSI_AT.fullmatch(name):
        if (n := int(match[1])) > n_max:
            raise ValueError(f"the column {name} is beyond n_max, which is at most {n_max}")
        return Column("float64", ("log_psi",), lambda _, logs: logs[n])
    check_name(name, "column", [*ALWAYS, *_ON_REQUEST, f"log_psi_{n_max}"])
    return (ALWAYS | _ON_REQUEST)[name]


def own_column(function: Callable[[Array], Array], dtype: str) -> Column:
    return Column(dtype, ("log_psi",), lambda _, logs: jnp.asarray(function(logs), dtype))
