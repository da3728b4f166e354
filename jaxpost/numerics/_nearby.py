"""A user's function at a point plus a gap that is too small for a float to add to it.

Beside 0, floats come within 1e-300 of a singularity, but beside 1000 only within 1e-13. So the
traced function is run on the point and the gap apart, for as long as it only adds, multiplies and
compares them. Then z − 1000 is the gap itself, and the singularity reads as it would at 0.

There are two rules, for two kinds of point. `evaluate_at_gap` is for a singular point itself: it
follows products too, and takes a difference that nearly cancels to be 0. `evaluate_near` is for
any point, where that would erase a bump a few floats wide. It follows only the first difference,
which also keeps a prior's program nearly as small as the user's own function.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._interpreter import (
    COMPARISONS,
    RESHAPES,
    Varying,
    apply,
    interpret,
    trace,
    value_of,
)
from jaxpost.numerics._scaled import Split

# 3z − 1 must vanish at the float nearest to 1/3, and a flip is found only to within a float.
_ROUNDING = 3 * EPSILON
_LINEAR = {"neg", *RESHAPES} - {"convert_element_type"}


def _difference(a: Split, b: Split) -> Split:
    origin = a.origin - b.origin
    cancels = jnp.abs(origin) < _ROUNDING * jnp.abs(a.origin)
    # Only the value is set to 0, so that a moving singularity keeps its derivative.
    return Split(origin - lax.stop_gradient(jnp.where(cancels, origin, 0.0)), a.offset - b.offset)


def _settled(a: Split) -> Split:
    """In one part where the offset is not small, since the terms of a product would cancel."""
    is_near = jnp.abs(a.offset) < jnp.abs(a.origin) / 2
    return Split(jnp.where(is_near, a.origin, 0.0), jnp.where(is_near, a.offset, a.value))


def _product(a: Split, b: Split) -> Split:
    a, b = _settled(a), _settled(b)
    origin = a.origin * b.origin
    offset = jnp.where(a.origin == 0, 0.0, a.origin * b.offset) + a.offset * b.value
    return Split(origin, jnp.where(jnp.isinf(origin), 0.0, offset))


def _chosen(is_first: Array, a: Split, b: Split) -> Split:
    return Split(*(jnp.where(is_first, x, y) for x, y in zip(a, b, strict=True)))


def _in_two_parts(equation: Any, inputs: Sequence[Any]) -> Any:
    """The result of one equation on splits and constants, or None if it needs plain numbers."""
    name, params = equation.primitive.name, equation.params
    if name == "select_n":
        if len(inputs) != 3 or inputs[0].dtype != bool:
            return None
        return _chosen(inputs[0], *(x if isinstance(x, Split) else Split(x) for x in inputs[:0:-1]))
    a, b = (x if isinstance(x, Split) else Split(x) for x in (inputs[0], inputs[-1]))
    if name in _LINEAR or (name == "convert_element_type" and params["new_dtype"] == "float64"):
        return Split(*(equation.primitive.bind(x, **params) for x in jnp.broadcast_arrays(*a)))
    if name in {"eq", "ne", *COMPARISONS}:
        gap = _difference(a, b).value
        return equation.primitive.bind(gap, jnp.zeros_like(gap), **params)
    if name in ("add", "sub"):
        return _difference(a, b if name == "sub" else Split(-b.origin, -b.offset))
    if name in ("max", "min"):
        gap = _difference(a, b).value
        return _chosen((gap > 0 if name == "max" else gap < 0) | jnp.isnan(a.value), a, b)
    if name == "abs":
        return _chosen(a.value >= 0, a, Split(-a.origin, -a.offset))
    if name in ("mul", "square") or (name == "integer_pow" and params["y"] == 2):
        return _product(a, b)
    if name == "div" and not isinstance(inputs[1], Split):
        return Split(a.origin / b.origin, a.offset / b.origin)
    if name == "log1p":
        is_near = a.value < -0.5
        rest = _difference(a, Split(-1.0)).value
        return jnp.where(is_near, jnp.log(jnp.where(is_near, rest, 1.0)), jnp.log1p(a.value))
    return None


def _body(equation: Any) -> Any:
    """The function that an equation calls, unless entering it would lose a rule for derivatives."""
    if equation.primitive.name == "custom_jvp_call":
        # This one needs no rule, and JAX's beta density reaches 1 − z through it.
        inner = equation.params["call_jaxpr"]
        return inner if inner.debug_info.func_name == "xlog1py" else None
    return equation.params["jaxpr"] if equation.primitive.name == "jit" else None


def _varying(x: Split | Array) -> Varying:
    return Varying(x.value, x) if isinstance(x, Split) else Varying(x)


def _rule(equation: Any, inputs: list[Any]) -> list[Any]:
    """A varying value that is no longer `exact` is a rounded function of z."""
    if (inner := _body(equation)) is not None:
        return interpret(inner, inputs, _rule)
    parts = [(x.exact or x.value) if isinstance(x, Varying) else jnp.asarray(x) for x in inputs]
    numbers = inputs[equation.primitive.name == "select_n" :]
    is_exact = [x.exact is not None for x in numbers if isinstance(x, Varying)]
    found = _in_two_parts(equation, parts) if is_exact and all(is_exact) else None
    return [*map(_varying, apply(equation, inputs) if found is None else [found])]


def evaluate_at_gap(f: Callable[[Array], Array], point: Array, gap: Array) -> Array:
    """An elementwise f at point + gap. Steps that cannot keep the two apart see their sum."""
    point, gap = jnp.broadcast_arrays(jnp.asarray(point, float), jnp.asarray(gap, float))
    return value_of(interpret(trace(f, gap), [_varying(Split(point, gap))], _rule)[0])


def evaluate_near(f: Callable[[Array], Array], rounded: Array, exact: Split) -> Array:
    """f at one number, whose differences from constants are taken from `exact` without rounding.

    So (x − 0.5) / 1e-15 and 1 − x keep all their digits. Every other use of x sees `rounded`,
    so unlike with `evaluate_at_gap`, a caller can move that by a float to correct for the rounding.
    """

    def rule(equation: Any, inputs: list[Any]) -> list[Any]:
        name, first = equation.primitive.name, inputs[0]
        if name == "jit":
            return interpret(equation.params["jaxpr"], inputs, rule)
        outputs = apply(equation, inputs)
        varying = [x for x in inputs if isinstance(x, Varying)]
        if len(varying) > 1:
            return outputs
        origin, offset = cast(Split, varying[0].exact)
        if name in {"neg", *RESHAPES} and outputs[0].dtype == jnp.float64:
            parts = (apply(equation, [part, *inputs[1:]])[0] for part in (origin, offset))
            return [Varying(outputs[0], Split(*parts))]
        if name not in {"add", "sub", *COMPARISONS}:
            return outputs
        a, b = (origin if isinstance(x, Varying) else x for x in inputs)
        if name == "add":
            return [(a + b) + offset]
        gap = (a - b) + (offset if isinstance(first, Varying) else -offset)
        return [gap] if name == "sub" else apply(equation, [gap, jnp.zeros_like(gap)])

    return value_of(interpret(trace(f, rounded), [Varying(rounded, exact)], rule)[0])


def sees_gaps(log_near: Callable[[Array, Array], Array], points: Array) -> Array:
    """Whether a function that is steep beside each point tells apart gaps within one float."""
    spacing = jnp.nextafter(jnp.abs(points), jnp.inf) - jnp.abs(points)
    logs = log_near(points, spacing * np.array([[-8.0, 8.0], [-8.125, 8.125]])[..., None])
    return (jnp.abs(logs[1] - logs[0]) > 1e-9).any(axis=0) | (points == 0)
