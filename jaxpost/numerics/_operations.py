"""Look inside a user's function, to learn where it can change abruptly."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from jaxpost.engine import Array
from jaxpost.numerics._interpreter import (
    COMPARISONS,
    RESHAPES,
    Varying,
    apply,
    interpret,
    trace,
    value_of,
)

MOST_STEPS = 1024
"""A staircase may be endless, so only this many steps on each side of 0 are sure to be seen."""

_WATCHED_TURNS = 32  # Of a `while_loop`, whose length is not known when it is traced.
_STEPS = {"floor", "ceil", "round", "rem"}
_PERIODIC = {"sin", "cos", "tan"}
_SINGULAR_AT_ZERO = {"abs", "cbrt", "digamma", "lgamma", "log", "pow", "rsqrt", "sqrt"}
# These cannot make a feature narrower than those of their operands.
_POLYNOMIAL = RESHAPES | {
    *("add", "add_any", "sub", "neg", "mul", "div", "square", "integer_pow", "dot_general"),
    *("reduce_sum", "reduce_prod", "cumsum", "select_n", "eq", "ne", "eq_to", "is_finite"),
    *("concatenate", "stack", "pad", "rev", "slice", "split", "transpose", "stop_gradient"),
}


class Kind(enum.IntEnum):
    """What a function may do where one of its inner quantities crosses zero or turns."""

    JUMP = 0
    """The difference of two compared numbers."""
    STAIRS = 1
    """The signed distance from a number that is rounded to the nearest step."""
    KINK = 2
    """The argument of an operation that is singular at 0, such as abs, log or a divisor."""
    SMOOTH = 3
    """The argument of an operation that varies on the scale of 1, such as exp or tanh."""
    WAVE = 4
    """The same for a periodic operation."""
    RESULT = 5
    """The function's own value."""
    INDEX = 6
    """A position in a table or on a staircase. Every change in it is followed."""


class Quantity(NamedTuple):
    kind: Kind
    value: Array
    table_size: int = 0


class _Iterate(Varying):
    """One that also depends on the real numbers that earlier turns of a loop made of it."""


_Body = Callable[[list[Any], list[Any]], list[Any]]


def inner_quantities(f: Callable[[Array], Array], x: Array) -> list[Quantity]:
    """At one number x, the arguments of the operations in f that are not polynomial.

    The inside of a callback stays hidden.
    """
    found: list[Quantity] = []

    def rule(equation: Any, inputs: list[Any]) -> list[Any]:
        primitive, parameters = equation.primitive, equation.params
        if primitive.name == "scan":
            return run_scan(equation, inputs)
        if primitive.name == "call_hi_primitive":
            lowered = trace(lambda *x: primitive.to_lojax(*x, **parameters), *map(value_of, inputs))
            return interpret(lowered, inputs, rule)
        if body := parameters.get("jaxpr", parameters.get("call_jaxpr")):
            return interpret(body, inputs, rule)
        if primitive.name == "while":
            watch_while(parameters, inputs)
        for branch in parameters.get("branches", ()):
            interpret(branch, inputs[1:], rule)
        # The kth test of a bisection flips at 2ᵏ places, and none of them is a feature.
        is_iterate = any(isinstance(x, _Iterate) for x in inputs)
        found.extend(q for q in _watched(equation, inputs) if not is_iterate or q.kind != Kind.JUMP)
        if primitive not in ad.primitive_jvps or primitive.name.endswith("callback"):
            inputs = [lax.stop_gradient(value_of(x)) for x in inputs]
        return [*map(_Iterate if is_iterate else Varying, apply(equation, inputs))]

    def watch_loop(body: _Body, first: list[Any], rows: list[Any], **options: Any) -> list[Any]:
        """The same as `lax.scan`, which also notes the quantities of each turn."""
        start = len(found)

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], Any]:
            row = [Varying(x) if isinstance(rows[i], Varying) else x for i, x in enumerate(row)]
            trial = body(first, row)[: len(first)]
            del found[start:]  # The trial's, and JAX may trace the body twice.
            carry = [_as_carried(x, like) for x, like in zip(carry, trial, strict=True)]
            outputs, values = (
                [*map(value_of, body(carry, row))],
                [q.value for q in found[start:]],
            )
            return outputs[: len(first)], (outputs[len(first) :], values)

        plain = [*map(value_of, first)], [*map(value_of, rows)]
        last, (stacks, values) = lax.scan(step, *plain, **options)
        found[start:] = [q._replace(value=v) for q, v in zip(found[start:], values, strict=True)]
        return [*map(Varying, [*last, *stacks])]

    def run_scan(equation: Any, inputs: list[Any]) -> list[Any]:
        body = equation.params["jaxpr"]
        # What the loop runs over or stacks has one more axis outside its body than inside.
        whole = _count_same_shapes(equation.invars, body.invars)
        fixed = whole - _count_same_shapes(equation.outvars, body.outvars)
        return watch_loop(
            lambda carry, row: interpret(body, [*inputs[:fixed], *carry, *row], rule),
            inputs[fixed:whole],
            inputs[whole:],
            length=equation.params["length"],
            reverse=equation.params["reverse"],
        )

    def watch_while(parameters: dict[str, Any], inputs: list[Any]) -> None:
        middle = parameters["cond_nconsts"]
        end = middle + parameters["body_nconsts"]

        def turn(carry: list[Any], _: list[Any]) -> list[Any]:
            new = interpret(parameters["body_jaxpr"], [*inputs[middle:end], *carry], rule)
            tested = [*map(value_of, [*inputs[:middle], *carry])]
            (goes_on,) = interpret(parameters["cond_jaxpr"], tested, rule)
            kept = [
                jnp.where(goes_on, *map(value_of, pair)) for pair in zip(new, carry, strict=True)
            ]
            return [Varying(x) if isinstance(new[i], Varying) else x for i, x in enumerate(kept)]

        watch_loop(turn, inputs[end:], [], length=_WATCHED_TURNS)

    result = value_of(interpret(trace(f, x), [Varying(x)], rule)[0])
    return sorted([*found, Quantity(Kind.RESULT, result)], key=lambda quantity: quantity.kind)


def _as_carried(value: Array, after_one_turn: Any) -> Varying:
    is_real = jnp.issubdtype(jnp.result_type(value), jnp.floating)
    return (_Iterate if is_real and isinstance(after_one_turn, Varying) else Varying)(value)


def _count_same_shapes(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(a.aval.shape == b.aval.shape for a, b in zip(first, second, strict=True))


def _watched(equation: Any, inputs: list[Any]) -> list[Quantity]:
    """The quantities that tell where one operation acts abruptly."""
    name, values = equation.primitive.name, [*map(value_of, inputs)]
    varying = [x.value for x in inputs if isinstance(x, Varying)]
    if name in {"gather", "dynamic_slice"}:
        size = max(jnp.shape(values[0]), default=0)
        positions = [x.value for x in inputs[1:] if isinstance(x, Varying)]
        return [Quantity(Kind.INDEX, jnp.clip(x * 1.0, 0, size), size) for x in positions]
    varying = [x for x in varying if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    if not varying:
        return []

    first, last = values[0], values[-1]
    truncates = name == "convert_element_type" and equation.params["new_dtype"].kind in "iu"
    if truncates or name in _STEPS:
        steps = first / last if name == "rem" else first + 0.5 * (name == "round")
        nearest = jnp.round(steps)
        # The sign alternates, so that it changes at the steps and not between them.
        distance = lax.stop_gradient((steps - nearest) * (1 - 2 * (nearest % 2)))
        return [
            Quantity(Kind.STAIRS, distance + (steps - lax.stop_gradient(steps))),
            Quantity(Kind.INDEX, jnp.clip(jnp.floor(steps), -MOST_STEPS, MOST_STEPS)),
        ]
    if name in COMPARISONS or name == "sign":
        return [Quantity(Kind.JUMP, first if name == "sign" else first - last)]
    if name in {"max", "min"}:
        return [Quantity(Kind.KINK, first - last)]
    if name == "clamp":
        return [Quantity(Kind.KINK, values[1] - bound) for bound in (first, last)]
    if name == "log1p":
        return [Quantity(Kind.KINK, 1 + first)]
    is_reciprocal = name == "div" or (name == "integer_pow" and equation.params["y"] < 0)
    if is_reciprocal and isinstance(inputs[-1], Varying):
        return [Quantity(Kind.KINK, last)]
    if name in _POLYNOMIAL:
        return []
    if name in _SINGULAR_AT_ZERO:
        return [Quantity(Kind.KINK, x) for x in varying]
    return [Quantity(Kind.WAVE if name in _PERIODIC else Kind.SMOOTH, x) for x in varying]
