"""A user's function as a pytree."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import core
from jax.extend.core import Literal, Var

from jaxpost.engine._arrays import Array, is_traced, require_x64
from jaxpost.engine._identity import Identity, identity
from jaxpost.engine._parameters import unbatched_field
from jaxpost.engine._programs import building_program

_SCALAR = jax.ShapeDtypeStruct((), np.float64)
_LIFTED = "float64", "int64"


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function. Equal programs share compiled code, whichever closure they came from."""

    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    identity: Identity = dataclasses.field(repr=False)


def _lift_literals(jaxpr: Any) -> tuple[Any, list[Array]]:
    """Turn the numbers written into a jaxpr into further inputs."""
    lifted = {}

    def lift(atom: Any) -> Any:
        if not isinstance(atom, Literal) or str(getattr(atom.aval, "dtype", "")) not in _LIFTED:
            return atom
        variable, kind = Var(atom.aval), cast(core.ShapedArray, atom.aval)
        lifted[variable] = np.asarray(atom.val, kind.dtype)
        return variable

    equations = [equation.replace(invars=[*map(lift, equation.invars)]) for equation in jaxpr.eqns]
    return jaxpr.replace(invars=[*jaxpr.invars, *lifted], eqns=equations), list(lifted.values())


class Closure(eqx.Module):
    """A function of one number, as it was when given. The values that it captured are its leaves.

    So they can be traced, batched and differentiated, and new ones need no compilation.
    """

    program: _Program = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    constants: list[Array] = unbatched_field()
    literals: list[Array] = unbatched_field()

    def __init__(self, name: str, function: Callable[[Array], Any], rank: int = 0) -> None:
        require_x64()
        if not callable(function):
            raise ValueError(f"{name} must be a function, but it is {function!r:.80}")
        # A new lambda, because JAX's cache would not see that a global had changed.
        with building_program():
            traced = jax.make_jaxpr(lambda x: jnp.asarray(function(x), float))(_SCALAR)
        self.shape = cast(core.ShapedArray, traced.out_avals[0]).shape
        if len(self.shape) != rank:
            raise ValueError(
                f"{name} must map a number to {('a number', 'a list of numbers')[rank]}, but it "
                f"gave shape {self.shape}; use jax.vmap for a batch of functions"
            )
        # The program outlives this closure in caches, so it must not hold the captured values.
        jaxpr, self.literals = _lift_literals(traced.with_consts([]))
        self.constants = [x if is_traced(x) else np.array(x) for x in traced.consts]
        self.program = _Program(jaxpr, identity(jaxpr))

    def __repr__(self) -> str:
        return "<function>"

    def __call__(self, x: Array) -> Array:
        def one(x: Array) -> Array:
            return core.eval_jaxpr(self.program.jaxpr, self.constants, x, *self.literals)[0]

        return jax.vmap(one)(jnp.asarray(x, float).ravel()).reshape(jnp.shape(x) + self.shape)
