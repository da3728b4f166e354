"""Numbers with more range, or more digits, than a float has."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxpost.engine import MAX_DERIVATIVE_ORDER, Array, is_tuned_for_cpu

_LOG_HUGE = 705.0  # Just below the log of the largest float.
_LOG_TINY = -750.0  # The exponential of anything less is 0.


class Split(NamedTuple):
    """The number origin + offset, kept apart so that neighbours differ by an exact amount."""

    origin: Array
    offset: Array = 0.0

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def minus(self, other: Array) -> Array:
        return (self.origin - other) + self.offset


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaled:
    """The number factor · exp(log).

    A logarithm alone cannot hold a zero that has a derivative, such as a weight of 0, or θ¹ at
    θ = 0. Here that is a *dormant* number: its factor is 0 and its `log` is finite.
    """

    log: Array
    factor: Array = 1.0

    @staticmethod
    def of(value: Array) -> "Scaled":
        size = stop_gradient(jnp.where(value == 0, 1.0, value))
        return Scaled(jnp.log(size), value / size)

    @staticmethod
    def concatenate(parts: list["Scaled"]) -> "Scaled":
        pairs = [jnp.broadcast_arrays(part.log, part.factor) for part in parts]
        return Scaled(*(jnp.concatenate(arrays) for arrays in zip(*pairs, strict=True)))

    def __mul__(self, other: "Scaled") -> "Scaled":
        return Scaled(self.log + other.log, self.factor * other.factor)

    def __truediv__(self, other: "Scaled") -> "Scaled":
        return Scaled(self.log - other.log, self.factor / other.factor)

    def __getitem__(self, index: Any) -> "Scaled":
        return Scaled(*(part[index] for part in jnp.broadcast_arrays(self.log, self.factor)))

    @property
    def live_log(self) -> Array:
        """`log`, or −∞ where dormant."""
        return jnp.where(self.factor == 0, -jnp.inf, self.log)

    def to_log(self) -> Array:
        return self.log + jnp.log(self.factor)

    def to_float(self) -> Array:
        return self.factor * jnp.exp(self.log)

    def where(self, keep: Array, other: "Scaled | None" = None) -> "Scaled":
        """This number where `keep` holds, and elsewhere `other` or a constant 0."""
        other = other or Scaled(-jnp.inf, 0.0)
        return Scaled(
            jnp.where(keep, self.log, other.log), jnp.where(keep, self.factor, other.factor)
        )

    def relative_to(self, log: Array) -> Array:
        """The number over exp(`log`), as a float."""
        gap = self.log - jnp.where(jnp.isinf(log), 0.0, log)
        # In two steps, a dormant number stays 0 while its derivative overflows. A `minimum` would
        # not do, because one that XLA fuses into a large sum drops NaN on a CPU.
        is_huge = gap > _LOG_HUGE
        value = self.factor * jnp.exp(jnp.where(is_huge, _LOG_HUGE, gap))
        value *= jnp.where(is_huge, 1e300, 1.0)
        # Selecting, unlike multiplying by 0, also silences an infinite derivative.
        return jnp.where(gap < _LOG_TINY, 0.0, value)

    def sum(self) -> "Scaled":
        """The sum over the first axis."""
        top = jnp.max(self.live_log, axis=0)
        top = stop_gradient(jnp.where(top == -jnp.inf, jnp.max(self.log, axis=0), top))
        return Scaled(top, self.relative_to(top).sum(axis=0))

    def plus(self, other: "Scaled") -> "Scaled":
        """The sum of two sets of channels, each with one `log`, on the scale of their first."""
        top = stop_gradient(jnp.maximum(self[0].live_log, other[0].live_log))
        return Scaled(top, self.relative_to(top) + other.relative_to(top))

    def __add__(self, other: "Scaled") -> "Scaled":
        return Scaled.concatenate([self[None], other[None]]).sum()


@jax.custom_jvp
def _power_of_zero(base: Array, exponent: Array) -> Array:
    """base^exponent where `base` is 0 and the exponent is a small whole number, and 1 elsewhere."""
    return jnp.where((base == 0) & (exponent > 0), 0.0, 1.0)


@_power_of_zero.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    base, exponent = primals
    count = jnp.where(base == 0, jnp.clip(jnp.ceil(exponent), 0, MAX_DERIVATIVE_ORDER), 0.0)
    count = stop_gradient(count)
    slope = count * _power_of_zero(base, count - 1)
    return _power_of_zero(base, exponent), jnp.where(count > 0, slope * tangents[0], 0.0)


def vanishing_power(base: Array, exponent: Array) -> Scaled:
    """base^exponent where `base` is 0, with its derivatives, and 1 elsewhere."""
    is_smooth = exponent == jnp.clip(jnp.round(exponent), 0, MAX_DERIVATIVE_ORDER)
    log = jnp.where((base != 0) | is_smooth, 0.0, jnp.where(exponent < 0, jnp.inf, -jnp.inf))
    return Scaled(log, _power_of_zero(jnp.asarray(base, float), jnp.asarray(exponent, float)))


def product_of(formula: Callable[..., Scaled], *calls: tuple[Any, ...]) -> Scaled:
    """The product of a long elementwise formula's values at some tuples of arguments.

    They are stacked, so that the formula is compiled once. A tuned program has a copy of it for
    each tuple, since those fuse into one vectorised loop.
    """
    if is_tuned_for_cpu():
        return functools.reduce(Scaled.__mul__, (formula(*arguments) for arguments in calls))
    shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(calls)))
    stacked = jax.tree.map(lambda *xs: jnp.stack([jnp.broadcast_to(x, shape) for x in xs]), *calls)
    logs, factors = jnp.broadcast_arrays(*jax.tree.leaves(formula(*stacked)))
    # Given slices in place of these reductions, XLA would compile a copy for each after all.
    return Scaled(logs.sum(axis=0), factors.prod(axis=0))
