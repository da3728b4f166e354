"""Whether two traced functions are the same, from their equations and their constants' bytes.

Nothing that JAX prints is used, because its text leaves out large constants, rules for derivatives
and callbacks. Where sameness cannot be shown, functions count as different.
"""

import hashlib
import uuid
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import core
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxpost.engine._python_objects import parts_of

# These parameters of an equation are Python functions that JAX makes anew at each tracing.
_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})
# Rules may call further rules without end. The library takes up to four derivatives of a user's
# function, and a caller's Hessian takes two more.
_ORDERS = 6
# The rules in this file take no user's code, so their place names them. Tracing that of `log_ndtr`
# alone would take a third of a second.
_SPECIAL_FUNCTIONS = str(Path(jax.__file__).parent / "_src" / "scipy" / "special.py")


class Identity(NamedTuple):
    """Equal only for functions with the same values and derivatives. It holds in one process."""

    digest: str
    objects: tuple[Hashable, ...]
    """Callbacks and the like, which are compared as JAX's own caches compare them."""


def identity(jaxpr: Jaxpr) -> Identity:
    """The jaxpr's own constants count as inputs, so their values play no part."""
    reader = _Reader(is_lasting=False)
    try:
        return Identity(reader.structure(jaxpr, _ORDERS).hex(), tuple(reader.objects))
    except _UnreadableError:
        return Identity(uuid.uuid4().hex, ())


def lasting_digest(jaxpr: Jaxpr) -> str | None:
    """A digest of the values alone that holds in any process, or None if there can be none."""
    try:
        return _Reader(is_lasting=True).digest(jaxpr, 0).hex()
    except (_UnreadableError, RecursionError):
        return None


class _UnreadableError(Exception):
    """Some part of a function cannot be compared."""


def _hashed(kind: str, *parts: bytes) -> bytes:
    """All parts but the last must have a fixed length, so that no two lists run together alike."""
    return hashlib.sha256(b"".join([kind.encode(), b"\0", *parts])).digest()


class _Reader:
    """Digests any value in a jaxpr. `orders` is how many derivatives the digest must cover."""

    def __init__(self, is_lasting: bool) -> None:
        self.is_lasting = is_lasting
        self.objects: dict[Hashable, int] = {}
        # Each value is kept beside its digest, so that its id is not given to another.
        self._known: dict[tuple[int, int], tuple[Any, bytes]] = {}
        self._open_rules: set[bytes] = set()

    def digest(self, value: Any, orders: int) -> bytes:
        if value is None or type(value) in (bool, int, float, complex, str):
            return _hashed(type(value).__name__, repr(value).encode())
        if isinstance(value, bytes | bytearray):
            return _hashed("bytes", bytes(value))
        if isinstance(value, np.dtype):
            return _hashed("dtype", str(value).encode())
        key = id(value), orders
        if key not in self._known:
            # A value that holds itself meets this stand-in.
            self._known[key] = value, _hashed("cycle", str(len(self._known)).encode())
            self._known[key] = value, self._compound(value, orders)
        return self._known[key][1]

    def _all(self, kind: str, values: Any, orders: int) -> bytes:
        return _hashed(kind, *(self.digest(value, orders) for value in values))

    def _compound(self, value: Any, orders: int) -> bytes:
        if isinstance(value, tuple | list):
            return self._all(type(value).__name__, value, orders)
        if isinstance(value, Jaxpr):
            return _hashed("closed", *map(self._array, value.consts), self.structure(value, orders))
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, core.ShapedArray):
            return _type(value)
        try:
            if self.is_lasting:
                return self._all("object", parts_of(value), orders)
            return _hashed("held", str(self.objects.setdefault(value, len(self.objects))).encode())
        except TypeError:
            raise _UnreadableError from None

    def _array(self, value: Any) -> bytes:
        if isinstance(value, core.Tracer):
            raise _UnreadableError
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            return _hashed(str(value.dtype), self._array(jax.random.key_data(value)))
        array = np.asarray(value)
        data = self.digest(array.tolist(), 0) if array.dtype.hasobject else array.tobytes()
        return _hashed(f"{array.dtype}{array.shape}", data)

    def structure(self, jaxpr: Jaxpr, orders: int) -> bytes:
        numbers: dict[Var, int] = {}

        def atom(x: Any) -> bytes:
            if isinstance(x, Literal):
                return _hashed("literal", _type(x.aval), self._array(x.val))
            return _hashed(f"variable {numbers.setdefault(x, len(numbers))}", _type(x.aval))

        def atoms(xs: Any) -> bytes:
            return _hashed("atoms", *map(atom, xs))

        parts = [atoms(jaxpr.constvars), atoms(jaxpr.invars)]
        for equation in jaxpr.eqns:
            parts += atoms(equation.invars), atoms(equation.outvars)
            parts.append(self._operation(equation, orders))
        return _hashed("jaxpr", *parts, atoms(jaxpr.outvars))

    def _operation(self, equation: JaxprEqn, orders: int) -> bytes:
        if self.is_lasting and equation.primitive.name.startswith("debug_"):
            return _hashed("debug")  # It has no part in the values, and may hold a file or a log.
        names = sorted(equation.params.keys() - _RULES)
        parts = [self._all(name, [equation.params[name]], orders) for name in names]
        if orders and len(names) < len(equation.params):
            parts.append(self._rule(equation, orders))
        return _hashed(equation.primitive.name, *parts)

    def _rule(self, equation: JaxprEqn, orders: int) -> bytes:
        """A custom rule is known by the derivative that it gives, and by the rules in that."""
        rule = equation.params.get("jvp_jaxpr_fun")
        if rule and _SPECIAL_FUNCTIONS in (source := rule.debug_info.func_src_info):
            return _hashed(source)
        derivative = _derivative(equation)
        own = self.digest(derivative, 0)
        if own in self._open_rules:  # Most rules call the function that they belong to.
            return own
        self._open_rules.add(own)
        whole = self.digest(derivative, orders - 1)
        self._open_rules.remove(own)
        return whole


def _type(aval: Any) -> bytes:
    parts = (getattr(aval, name, None) for name in ("shape", "dtype", "weak_type"))
    return _hashed("type", " ".join(map(str, parts)).encode())


def _derivative(equation: JaxprEqn) -> Jaxpr:
    """The equation's rule as a traced function, be it a forward or a reverse rule."""
    primitive, parameters = equation.primitive, equation.params
    closed_over, is_reverse = parameters["num_consts"], "bwd" in parameters

    def differentiate(primals: list[Any], directions: list[Any]) -> Any:
        constants, arguments = primals[:closed_over], primals[closed_over:]

        def apply(*arguments: Any) -> list[Any]:
            options = primitive.get_bind_params(parameters)
            return list(primitive.bind(*constants, *arguments, **options))

        if not is_reverse:
            return jax.jvp(apply, arguments, directions)
        values, pull_back = jax.vjp(apply, *arguments)
        return values, pull_back(directions)

    moved = equation.outvars if is_reverse else equation.invars[closed_over:]
    try:
        return jax.make_jaxpr(differentiate)(
            [x.aval for x in equation.invars], [x.aval.to_tangent_aval() for x in moved]
        )
    except Exception:  # A rule is a user's code, and one that is never needed may raise anything.
        raise _UnreadableError from None
