"""Requirements on input, stated once: an error if concrete, a mask if traced."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine._arrays import Array, broadcasting, is_traced, namespace, rows_with_nan
from jaxpost.engine._parameters import AbstractParameters, broadcast_batch_shapes

MAX_DIMENSION = 100
"""Of a vector θ. Matrices are inverted for each cell, at a cost that grows as the cube of this."""


class Requirement(NamedTuple):
    """Reads as "`name` must `demand`". The last `event_rank` axes of `holds` are no batch axes."""

    name: str
    value: Array
    holds: Array
    demand: str
    event_rank: int = 0


def finite(name: str, value: Array, event_rank: int = 0) -> Requirement:
    return Requirement(name, value, abs(value) < np.inf, "be finite", event_rank)


def positive(name: str, value: Array, event_rank: int = 0) -> Requirement:
    holds = (value > 0) & (value < np.inf)
    return Requirement(name, value, holds, "be positive and finite", event_rank)


def check_length(name: str, vector: Array, length: int) -> None:
    if np.shape(vector)[-1:] != (length,):
        raise ValueError(
            f"{name} must have {length} coordinates along its last axis, "
            f"but its shape is {np.shape(vector)}"
        )


def covariance_requirements(matrix: Array) -> Iterator[Requirement]:
    shape, xp = np.shape(matrix), namespace(matrix)
    if len(shape) < 2 or shape[-1] != shape[-2] or not 0 < shape[-1] <= MAX_DIMENSION:
        raise ValueError(
            f"covariance must be a square matrix of at most {MAX_DIMENSION} rows, "
            f"but its shape is {shape}"
        )
    yield finite("covariance", matrix, 2)
    variances = xp.diagonal(matrix, axis1=-2, axis2=-1)
    yield positive("the diagonal of covariance", variances, 1)
    correlation = matrix / xp.sqrt(variances)[..., None] / xp.sqrt(variances)[..., None, :]
    is_even = abs(correlation - correlation.swapaxes(-1, -2)) < 1e-12
    yield Requirement("covariance", matrix, is_even, "equal its transpose", 2)
    least = xp.linalg.eigvalsh(xp.nan_to_num(correlation))[..., 0]
    demand = "be at least 1e-6, so that covariance is positive definite beyond rounding"
    yield Requirement("the least eigenvalue of the correlations", least, least >= 1e-6, demand)


def whole(name: str, value: Array, least: int, most: int) -> Requirement:
    holds = (value >= least) & (value <= most) & (value == value.round())
    return Requirement(name, value, holds, f"be a whole number from {least} to {most:,}")


def show(number: float) -> str:
    """The shortest text that identifies a float."""
    return repr(float(number)).removesuffix(".0")


def show_index(index: Iterable[Any]) -> str:
    text = ", ".join(str(int(i)) for i in index)
    return f" at index [{text}]" if text else ""


_recorded: ContextVar[list[tuple[str, Array]] | None] = ContextVar("recorded", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[tuple[str, Array]]]:
    """Collect the sentence and the mask of each traced requirement that is enforced meanwhile."""
    found: list[tuple[str, Array]] = []
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


@broadcasting
def enforce(requirements: Iterable[Requirement]) -> Array:
    """Raise on the first concrete failure, and return the mask where the traced ones hold."""
    valid = np.True_
    for name, value, holds, demand, event_rank in requirements:
        if is_traced(value, holds):
            mask = holds.all(axis=tuple(range(-event_rank, 0)))
            valid = valid & mask
            if (recorded := _recorded.get()) is not None:
                recorded.append((f"{name} must {demand}", mask))
        elif not np.all(holds):
            index = np.unravel_index(np.argmin(holds), np.shape(holds))
            culprit = show(np.broadcast_to(value, np.shape(holds))[index])
            raise ValueError(f"{name} must {demand}, but it is {culprit}{show_index(index)}")
    return valid


def check_concrete(requirements: Callable[[Any], Iterable[Requirement]], module: Any) -> None:
    """Raise on the first concrete failure, and compute nothing for the traced parameters."""
    if is_traced(module) and _recorded.get() is None:
        # Under a plain `jax.grad`, each comparison would otherwise be compiled and run by itself.
        jax.eval_shape(lambda: enforce(requirements(module)))
    else:
        enforce(requirements(module))


def where_valid(requirements: Iterable[Requirement]) -> Array:
    """The mask where every requirement holds."""
    valid = np.True_
    for _, _, holds, _, event_rank in requirements:
        valid = valid & namespace(holds).all(holds, axis=tuple(range(-event_rank, 0)))
    return valid


def first_nan(values: Array) -> tuple[int, ...] | None:
    """The index of the first NaN in concrete values, for an error to name. Traced ones keep it."""
    if is_traced(values) or not values.size or not rows_with_nan(values.reshape(1, -1))[0]:
        return None
    return tuple(map(int, np.unravel_index(np.argmax(np.isnan(values)), values.shape)))


def nan_where_invalid(values: Array, valid: Array, trailing: int = 0) -> jax.Array:
    """A public result, with NaN in it and its derivatives wherever it is not `valid`.

    `valid` is the mask from `enforce`, which lacks the last `trailing` axes of the values.
    """
    if not is_traced(values, valid):
        return jax.device_put(values)
    # Multiplying, unlike selecting, spoils the derivative too.
    return values * jnp.where(valid, 1.0, jnp.nan).reshape(np.shape(valid) + (1,) * trailing)


class AbstractValidated(AbstractParameters):
    """A pytree of parameters that is checked when it is built."""

    def requirements(self) -> Iterator[Requirement]:
        yield from ()

    def check(self) -> None:
        broadcast_batch_shapes(self)
        check_concrete(type(self).requirements, self)

    def __check_init__(self) -> None:
        self.check()
