"""Run a user's traced function one operation at a time, with a rule of our own for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

from jaxpost.engine import Array
from jaxpost.numerics._scaled import Split

COMPARISONS = {"lt", "le", "gt", "ge", "lt_to", "le_to"}
RESHAPES = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}


class Varying(NamedTuple):
    """A value that depends on the argument. `exact` is set while its further digits are known."""

    value: Array
    exact: Split | None = None


Rule = Callable[[Any, list[Any]], list[Any]]


def value_of(x: Any) -> Array:
    return x.value if isinstance(x, Varying) else x


def apply(equation: Any, inputs: Sequence[Any]) -> list[Array]:
    primitive = equation.primitive
    result = primitive.bind(*map(value_of, inputs), **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def interpret(jaxpr: Any, arguments: Sequence[Any], rule: Rule) -> list[Any]:
    """Evaluate a jaxpr, leaving to `rule` each operation that has a `Varying` input."""
    known = dict(zip(jaxpr.all_invars, [*jaxpr.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        inputs = [*map(read, equation.invars)]
        varies = any(isinstance(x, Varying) for x in inputs)
        outputs = (rule if varies else apply)(equation, inputs)
        known.update(zip(equation.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def trace(f: Callable[..., Any], *like: Array) -> Any:
    """The lambda is new each time, so JAX neither hashes f nor reuses a stale trace of it."""
    return jax.make_jaxpr(lambda *arguments: f(*arguments))(*like)
