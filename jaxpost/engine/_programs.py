"""Compiled programs: how they are compiled, and how many a process keeps."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, cast

import jax
import numpy as np
from jax import core
from jax.extend.core import jaxprs_in_params

from jaxpost.engine._arrays import broadcasting, is_traced
from jaxpost.engine._devices import on_cpu, on_host

# A program takes up to one memory map for every 20 of its equations, and Linux ends a process that
# has 65,530. This many equations stay below a third of that, and hold a hundred usual programs.
_MOST_EQUATIONS = 400_000
_LEAST_WEIGHT = 400  # Even the smallest program takes some maps, as many as this size would.

# Every option that the library gives to XLA's compiler for a CPU stands here. The library's threads
# share out whole tiles, so XLA is not to split each operation once more.
_TUNED: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# Programs of many short loops gain little from LLVM's later passes, and compile sooner without.
_QUICK = _TUNED | {"xla_backend_optimization_level": 1}

# Whether the program that is being traced is tuned for a CPU, or None outside the library's own.
_is_tuned: ContextVar[bool | None] = ContextVar("is_tuned", default=None)


@contextlib.contextmanager
def building_program(is_tuned: bool = False) -> Iterator[None]:
    """Mark what is traced meanwhile as part of one of the library's own programs."""
    token = _is_tuned.set(is_tuned and on_cpu())
    try:
        yield
    finally:
        _is_tuned.reset(token)


def is_inside_program() -> bool:
    return _is_tuned.get() is not None


def is_tuned_for_cpu() -> bool:
    """Whether what is being traced is worth writing out in arithmetic that a CPU vectorises."""
    return bool(_is_tuned.get())


def count_equations(jaxpr: Any) -> int:
    """The size of a traced program, with that of every loop and branch in it."""
    return sum(
        1 + sum(map(count_equations, jaxprs_in_params(equation.params))) for equation in jaxpr.eqns
    )


class Program:
    """One function for one set of shapes. Threads that need it at once share one compilation."""

    def __init__(self, name: str) -> None:
        self.name, self.equations = name, 0
        self._lock, self._executable = threading.Lock(), None

    def executable(self, function: Callable[..., Any], arrays: Any, options: dict[str, Any]) -> Any:
        with self._lock:
            if self._executable is None:
                # JAX's caches hold their entries only as long as this new function lives.
                def traceable(*arrays: Any) -> Any:
                    return function(*arrays)

                traced = jax.jit(traceable).trace(*arrays)
                self._executable = traced.lower().compile(options)
                self.equations = count_equations(traced.jaxpr)
                programs.trim()
            return self._executable


class _Programs:
    """The programs that were used most recently."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.kept: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()

    def get(self, key: Hashable, name: str) -> Program:
        with self._lock:
            program = self.kept[key] = self.kept.pop(key, None) or Program(name)
            return program

    def trim(self) -> None:
        with self._lock:
            weights = [max(x.equations, _LEAST_WEIGHT) for x in self.kept.values()]
            while len(weights) > 1 and sum(weights) > _MOST_EQUATIONS:
                self.kept.popitem(last=False)
                del weights[0]


programs = _Programs()


def compiled[Function: Callable[..., Any]](
    function: Function, *, is_tuned: bool = False
) -> Function:
    """The library's `jax.jit`. Positional arguments are arrays, and keywords are compiled in.

    Concrete input is computed at once, even inside a caller's `jit`, and on a CPU gives NumPy
    arrays. Only a bounded amount of compiled code is kept, so a process can run for ever.

    Parameters
    ----------
    is_tuned
        Whether the function is a few long vectorised loops, which repay a slower compilation.
    """

    @broadcasting
    def apply(static: tuple[tuple[str, Any], ...], *arrays: Any) -> Any:
        with building_program(is_tuned):
            return function(*arrays, **dict(static))

    apply.__name__ = function.__name__
    nested = jax.jit(apply, static_argnums=0)

    def run(static: tuple[tuple[str, Any], ...], arrays: Any, place: Any, options: Any) -> Any:
        leaves, structure = jax.tree.flatten(arrays)
        key = function, is_tuned, static, place, structure, *((x.shape, x.dtype) for x in leaves)
        program = programs.get(key, function.__name__)
        return program.executable(functools.partial(apply, static), arrays, options)(*arrays)

    @functools.wraps(function)
    def call(*arrays: Any, **keywords: Any) -> Any:
        static = tuple(keywords.items())
        if is_traced(arrays):
            return nested(static, *arrays)
        if on_cpu():
            with on_host():
                options = _TUNED if is_tuned else _QUICK
                result = run(static, jax.tree.map(np.asarray, arrays), "host", options)
                return jax.tree.map(np.asarray, result)
        with core.eval_context(), jax.disable_jit(False):
            arrays = jax.device_put(arrays)
            places = tuple(x.sharding for x in jax.tree.leaves(arrays))
            return run(static, arrays, (jax.default_device.value, places), {})

    return cast(Function, call)


def traced_once[Function: Callable[..., Any]](function: Function) -> Function:
    """For a formula that one program uses many times: each shape is traced only once."""
    nested = jax.jit(lambda _, *arrays: function(*arrays), static_argnums=0)

    @functools.wraps(function)
    def call(*arrays: Any) -> Any:
        return nested(is_tuned_for_cpu(), *arrays)

    return cast(Function, call)
