"""Arrays that are either concrete or traced.

Concrete input stays in NumPy until it reaches a kernel. An eager `jax.numpy` operation would
compile for each new shape, and under a caller's `jit` would hide a value that can be checked.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import core

from jaxpost._fork import require_threads
from jaxpost._x64 import restore_environment

restore_environment()

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

ArrayLike: TypeAlias = Any
"""A number, a fraction, a range, an array, or nested lists of them."""

Function = TypeVar("Function", bound=Callable[..., Any])

EPSILON = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)


def is_traced(*trees: Any) -> bool:
    return any(issubclass(kind, core.Tracer) for kind in set(map(type, jax.tree.leaves(trees))))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is traced, and NumPy otherwise."""
    return jnp if is_traced(*trees) else np


def broadcast_shapes(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """As in NumPy, but at once where the shapes are all the same."""
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def as_real(name: str, value: ArrayLike) -> Array:
    """Convert the argument called `name` to a float64 array."""
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        require_x64()
        return jnp.asarray(
            jax.tree.map(lambda x: x if is_traced(x) else as_real(name, x), value), float
        )
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from None
    try:
        if array.dtype.kind not in "iufO" or value is None:
            raise TypeError
        real = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold real numbers, but it is {value!r:.80}") from None
    except OverflowError:
        raise ValueError(f"{name} holds a number above 1.8e308, too large for a float") from None
    # XLA reads a subnormal number as 0, which is another problem.
    if (small := abs(real) < _TINY).any() and array[small].any():
        raise ValueError(
            f"{name} holds a number below 2.3e-308 that is not 0, too small for a float"
        )
    return real


def as_key(key: Any) -> Array:
    """From a JAX key or an integer."""
    return jax.random.key(key) if isinstance(key, int | np.integer) else key


def precision_of(value: ArrayLike) -> float:
    """The relative spacing of the floats that a value was given in."""
    dtype = getattr(value, "dtype", np.float64)
    is_narrow = dtype != np.float64 and jnp.issubdtype(dtype, jnp.floating)
    return float(jnp.finfo(dtype).eps) if is_narrow else EPSILON


def broadcasting(function: Function) -> Function:
    """Let a function broadcast as NumPy does, whatever the caller's `jax_numpy_rank_promotion`."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        require_threads()
        with jax.numpy_rank_promotion("allow"):
            return function(*args, **kwargs)

    return cast(Function, wrapped)


def require_x64() -> None:
    require_threads()
    if not jax.enable_x64.value:
        raise RuntimeError(
            "jaxpost needs JAX's 64-bit mode, which has been turned off. "
            "Call jax.config.update('jax_enable_x64', True), outside any jit."
        )
