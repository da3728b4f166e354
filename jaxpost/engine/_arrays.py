"""Arrays that are either concrete or traced.

Concrete input stays in NumPy until it reaches a kernel. An eager `jax.numpy` operation would
compile for each new shape, and under a caller's `jit` would hide a value that can be checked.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxpost._fork import require_threads
from jaxpost._x64 import restore_environment
from jaxpost.engine._devices import on_cpu

restore_environment()

type Array = Any
"""Inside the library: a number, a NumPy array, a JAX array or a tracer. Results are `jax.Array`."""

type ArrayLike = float | Fraction | np.number | np.ndarray | jax.Array | Sequence[ArrayLike]
"""What a user may give: a number, a fraction, an array, a range, or nested lists of them."""

type Key = int | np.integer | jax.Array
"""A JAX key, or an integer to make one from."""


EPSILON = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)


def is_traced(*trees: Any) -> bool:
    return any(issubclass(kind, core.Tracer) for kind in set(map(type, jax.tree.leaves(trees))))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is traced or on an accelerator, and NumPy otherwise."""
    kinds = {type(x): x for x in jax.tree.leaves(trees)}.values()
    if any(isinstance(x, core.Tracer) for x in kinds):
        return jnp
    return jnp if any(isinstance(x, jax.Array) for x in kinds) and not on_cpu() else np


def surely(holds: Array) -> bool:
    """Whether a condition is already known to hold throughout, so that work can be left out."""
    return not is_traced(holds) and bool(np.all(holds))


def require_concrete(message: str, *trees: Any) -> None:
    """Raise for input whose values must be known now, such as a number that fixes a shape."""
    if is_traced(trees):
        raise ValueError(message)


def eagerly() -> AbstractContextManager[Any]:
    """A block in which JAX computes on concrete input at once, even inside a caller's `jit`."""
    return core.eval_context()


def stop_gradient(tree: Any) -> Any:
    """As in `jax.lax`, but concrete arrays stay concrete."""
    return jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, tree)


def without_slope(name: str, x: Array) -> Array:
    """x, which it is an error to differentiate in."""

    def refuse(*_: Any) -> tuple[Array, Array]:
        raise ValueError(f"{name} is a whole number here, so there is no derivative in it")

    guarded = jax.custom_jvp(lambda x: x)
    guarded.defjvp(refuse)
    return guarded(x) if is_traced(x) else x


def cumulative_max(x: Array, axis: int, reverse: bool = False) -> Array:
    """The running maximum along an axis, for which NumPy and JAX have no common name."""
    if namespace(x) is jnp:
        return lax.cummax(x, axis % x.ndim, reverse)
    if reverse:
        return np.flip(np.maximum.accumulate(np.flip(x, axis), axis), axis)
    return np.maximum.accumulate(x, axis)


def rows_with_nan(x: Array) -> Array:
    """Which rows hold a NaN. NumPy's `min` carries NaN and needs no mask, but XLA's may drop it."""
    return np.isnan(x.min(axis=1)) if isinstance(x, np.ndarray) else jnp.isnan(x).any(axis=1)


def broadcast_shapes(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """As in NumPy, but at once where the shapes are all the same."""
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def as_real(name: str, value: ArrayLike) -> Array:
    """Convert the argument called `name` to a float64 array."""
    if isinstance(value, jax.Array) and value.dtype.kind in "iuf" and namespace(value) is jnp:
        require_x64()
        return jnp.asarray(value, float)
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


def as_key(key: Key) -> Array:
    """From a JAX key or an integer."""
    return jax.random.key(key) if isinstance(key, int | np.integer) else key


def precision_of(value: ArrayLike) -> float:
    """The relative spacing of the floats that a value was given in."""
    dtype = getattr(value, "dtype", np.float64)
    is_narrow = dtype != np.float64 and jnp.issubdtype(dtype, jnp.floating)
    return float(jnp.finfo(dtype).eps) if is_narrow else EPSILON


def broadcasting[Function: Callable[..., Any]](function: Function) -> Function:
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
