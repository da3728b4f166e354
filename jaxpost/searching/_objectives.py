"""What a search maximises. Each function here takes one curve of log ψ, NaN where it is unknown."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation import later_gains, rebound
from jaxpost.files import check_name, fold_name

_NOISE = 1e-10  # Ten times the error of log ψ. A smaller step guides no ascent.


class Objective(NamedTuple):
    """The `value` to maximise, which may be a count, and what an ascent climbs in its place."""

    name: str
    value: Callable[[Array], Array]
    smooth: Callable[[Array, Array], Array]
    """A stand-in with a useful gradient, given a softness that falls from about 1 towards 0."""
    features: Callable[[Array], Array] | None = None
    """Numbers that one step of the optimiser should move by little, and by like amounts."""

    def merit(self, log_psi: Array) -> Array:
        """The value, with ties broken in favour of a curve that is near to doing better."""
        return self.value(log_psi) + self.smooth(log_psi, 0.1) / len(log_psi)


def _steps(log_psi: Array) -> tuple[Array, Array, Array]:
    """The steps, with 0 for unknown ones; which are known; and a bound on their errors."""
    is_known = jnp.isfinite(log_psi)
    log_psi, both = jnp.where(is_known, log_psi, 0.0), is_known[1:] & is_known[:-1]
    return jnp.where(both, jnp.diff(log_psi), 0.0), both, _NOISE * jnp.maximum(abs(log_psi[1:]), 1)


def _slopes(log_psi: Array) -> Array:
    """Each step over the local size of the ripple, so that a faint ripple counts in full."""
    steps, is_known, noise = _steps(log_psi)
    power = jnp.pad(jnp.diff(steps) ** 2, 2, mode="edge")
    ripple = jnp.sqrt((power[:-3] + power[1:-2] + power[2:-1] + power[3:]) / 4 + noise**2)
    return jnp.where(is_known, steps / ripple, -1e6)


def _rises(log_psi: Array, softness: Array) -> Array:
    # Algebraic tails still pull on a step that is far from changing its sign.
    slopes = _slopes(log_psi) / softness
    return (1 + slopes * lax.rsqrt(4 + slopes * slopes)) / 2


def _soft_count(log_psi: Array, softness: Array) -> Array:
    rises = _rises(log_psi, softness)
    return (rises[:-1] * (1 - rises[1:])).sum()


def _count(log_psi: Array) -> Array:
    """The modes that stand clear of rounding."""
    steps, _, noise = _steps(log_psi)
    return ((steps > noise)[:-1] & (steps < -noise)[1:]).sum()


def _bounded_slopes(log_psi: Array) -> Array:
    return jnp.arctan(_slopes(log_psi))


def _rebound(log_psi: Array) -> Array:
    steps, _, noise = _steps(log_psi)
    return rebound(log_psi, steps < -noise)


def _soft_rebound(log_psi: Array, softness: Array) -> Array:
    return ((1 - _rises(log_psi, softness / 10)) * later_gains(log_psi)[1:]).max()


def _convexity(log_psi: Array) -> Array:
    """The largest second difference at a centre from 2 on."""
    steps, is_known, _ = _steps(log_psi[1:])
    return jnp.where(is_known[1:] & is_known[:-1], jnp.diff(steps), -jnp.inf).max()


MODES = Objective("modes", _count, _soft_count, _bounded_slopes)
REBOUND = Objective("rebound", _rebound, _soft_rebound, _bounded_slopes)
LOG_CONCAVITY = Objective("log_concavity", _convexity, lambda log_psi, _: _convexity(log_psi))
_NAMED = {objective.name: objective for objective in (MODES, REBOUND, LOG_CONCAVITY)}


def as_objective(objective: str | Callable[[Array], Array], n_max: int) -> Objective:
    if not callable(objective):
        check_name(fold_name(str(objective)), "objective", _NAMED)
        return _NAMED[fold_name(objective)]
    result = jax.eval_shape(objective, jax.ShapeDtypeStruct((n_max + 1,), float))
    if getattr(result, "shape", None) != ():
        raise ValueError(f"objective must return one number, but it returns {result}")

    def value(log_psi: Array) -> Array:
        return jnp.asarray(objective(log_psi), float)

    return Objective("objective", value, lambda log_psi, _: value(log_psi))
