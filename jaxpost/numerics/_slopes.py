"""Control over derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxpost.engine import Array


def slope(f: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of an elementwise function."""
    x = jnp.asarray(x, float)
    return jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def edge_guard(*arrays: Array) -> Array:
    """0, with a NaN derivative in any element that is 0, where a logarithm would lose the slope."""
    return sum(0.0 * jnp.sqrt(x).sum() for x in arrays)


def reversible(f: Callable[..., Array], *arguments: Any) -> Array:
    """f(*arguments), with reverse mode too, although its loops have only forward mode.

    Each derivative costs one pass for each number that moves, so they should be few.
    """
    leaves, structure = jax.tree.flatten(arguments)
    return _reversible(lambda *leaves: f(*structure.unflatten(leaves)))(*leaves)


def _reversible(f: Callable[..., Array]) -> Callable[..., Array]:
    wrapped = jax.custom_jvp(f)

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        value = wrapped(*primals)
        change = jnp.zeros_like(value)
        for i, step in enumerate(tangents):
            if not isinstance(step, SymbolicZero):
                jacobian = _reversible(jax.jacfwd(f, i))(*primals)
                change += jnp.tensordot(jacobian, step, jnp.ndim(step))
        return value, change

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
