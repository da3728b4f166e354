"""A density carried through NumPyro's transforms.

A transformed distribution's own `support` is the whole range of its last transform, and its
`log_prob` ignores the support of its base. So neither gives the law of what it draws.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, surely

# This number lies in the domain of each of NumPyro's transforms of the line.
_HARMLESS = 0.5


class Piece(NamedTuple):
    """A density on an interval, up to a factor."""

    log_density: Callable[[Array], Array]
    low: Array
    high: Array
    landmarks: list[Array]
    """Where it may have a jump, a pole or a narrow peak."""


def numpyro_name(thing: Any) -> str:
    """The name of its class, if that is one of NumPyro's own."""
    return type(thing).__name__ if type(thing).__module__.startswith("numpyro.") else ""


def bounds(constraint: Any) -> tuple[Array, Array]:
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)


def steps(transforms: Iterable[Any]) -> list[Any]:
    """The transforms, with each composition opened."""
    return [
        step
        for transform in transforms
        for step in (
            steps(transform.parts) if numpyro_name(transform) == "ComposeTransform" else [transform]
        )
    ]


def image(transform: Any, x: Array) -> Array:
    # NumPyro's sigmoid stops just short of its ends.
    apply = jax.nn.sigmoid if numpyro_name(transform) == "SigmoidTransform" else transform
    x = jnp.asarray(x, float)
    plain = jax.lax.stop_gradient(apply(x))
    # An infinite end must not put NaN into the derivatives.
    is_finite = jnp.isfinite(x) & jnp.isfinite(plain)
    return jnp.where(is_finite, apply(jnp.where(is_finite, x, _HARMLESS)), plain)


def carried(piece: Piece, transform: Any, chosen: Callable[[Array], Array]) -> Piece:
    """The density of the transform's value. `chosen` picks this piece's element of a batch."""
    if numpyro_name(transform) == "AbsTransform":
        return _folded(piece)

    def log_density(y: Array) -> Array:
        x = chosen(transform.inv(y))
        # Rounding may carry an end just out of the support.
        x = jnp.where(x < piece.low, piece.low, jnp.where(x > piece.high, piece.high, x))
        return piece.log_density(x) - chosen(transform.log_abs_det_jacobian(x, y))

    first, last, *landmarks = (
        chosen(image(transform, x)) for x in (piece.low, piece.high, *piece.landmarks)
    )
    low = jnp.where(_leaves_domain(piece, transform, chosen), jnp.nan, jnp.minimum(first, last))
    return Piece(log_density, low, jnp.maximum(first, last), landmarks)


def _leaves_domain(piece: Piece, transform: Any, chosen: Callable[[Array], Array]) -> Array:
    """Beyond its domain a transform, such as a square, need not be monotone."""
    if numpyro_name(transform) in ("AffineTransform", "ExpTransform"):
        return False
    least, most = map(chosen, bounds(transform.domain))
    leaves = (piece.low < least) | (piece.high > most)
    if surely(leaves):
        raise ValueError(
            f"NumPyro's {type(transform).__name__} needs values in [{least:g}, {most:g}], but it "
            f"is given a law on [{piece.low:g}, {piece.high:g}]"
        )
    return leaves


def _folded(piece: Piece) -> Piece:
    """The density of |x|. Each of y and −y counts only if it is in the support."""

    def log_density(y: Array) -> Array:
        has_plus, has_minus = ((piece.low <= x) & (x <= piece.high) for x in (y, -y))
        # Where one is outside, the other stands in for it, which keeps the derivatives finite.
        plus = piece.log_density(jnp.where(has_plus, y, -y))
        minus = piece.log_density(jnp.where(has_minus, -y, y))
        return jnp.where(has_plus & has_minus, jnp.logaddexp(plus, minus), plus)

    near, far = (pick(abs(piece.low), abs(piece.high)) for pick in (jnp.minimum, jnp.maximum))
    low = jnp.where((piece.low < 0) & (piece.high > 0), 0.0, near)
    return Piece(log_density, low, far, [near, *map(abs, piece.landmarks)])
