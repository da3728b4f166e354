"""The two ways to run a job: the library's threads on a CPU, and one program on an accelerator.

A *job* is a function of a batch that is written once for both, with `namespace` for its arrays and
the engine's loops. On a CPU, a caller's compiled program calls back into the threads. So `jit`
costs no speed, and a method that no cell needs is never compiled.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine._arrays import is_traced, namespace
from jaxpost.engine._batch import Batch
from jaxpost.engine._callback import call_back
from jaxpost.engine._cascade import is_counting
from jaxpost.engine._devices import on_cpu, on_host
from jaxpost.engine._loops import empty
from jaxpost.engine._programs import compiled, is_inside_program

type Job = Callable[[Batch, Any], Any]
"""Is given a batch and room for its results, with one flat axis for the problems, and returns them.

Equal jobs share compiled code, so a job is a module's own function, or one that is `bound`.
"""

# Fewer cells than this leave an accelerator idle, and do not repay compiling every method for it.
_LEAST_ACCELERATED_CELLS = 4096


def _room(xp: Any, batch: Batch, results: Any) -> Any:
    return jax.tree.map(lambda x: empty(xp, (batch.size, *x.shape), x.dtype), results)


def _shaped(batch: Batch, found: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(batch.shape + x.shape[1:]), found)


def _by_threads(job: Job, batch: Batch, out: Any) -> Any:
    with on_host():
        return job(batch.on_host(), out)


@compiled
def _by_program(batch: Batch, *, job: Job, results: tuple[Any, Any], counts: bool) -> Any:
    del counts  # It is only a key: a program that counts its methods is another program.
    batch = batch.checked()
    return job(batch, _room(jnp, batch, results[1].unflatten(results[0])))


def run(job: Job, batch: Batch, results: Any, is_closed_form: bool = False) -> Any:
    """Run a job wherever suits it. Results start with the batch's shape, and have no slope.

    Parameters
    ----------
    results
        A tree of `jax.ShapeDtypeStruct`, for the results of one problem.
    is_closed_form
        Whether the job is so short that a caller's compiled program may as well hold it.
    """
    leaves, structure = jax.tree.flatten(results)

    def by_program(batch: Batch) -> Any:
        return _by_program(batch, job=job, results=(tuple(leaves), structure), counts=is_counting())

    if not batch.size * batch.length:
        return jax.tree.map(lambda x: np.zeros(batch.shape + x.shape, x.dtype), results)
    if not is_traced(batch):
        is_small = namespace(batch) is np and batch.size * batch.length < _LEAST_ACCELERATED_CELLS
        if on_cpu() or is_small:
            return _shaped(batch, _by_threads(job, batch, _room(np, batch, results)))
        return _shaped(batch, by_program(batch))

    # Left to JAX, `vmap` would multiply the working set of every block by its own length. Here it
    # becomes one more axis of the batch.
    @jax.custom_batching.custom_vmap
    def call(batch: Batch) -> Any:
        if is_closed_form or is_inside_program() or not on_cpu():
            return _shaped(batch, by_program(batch))
        shapes = jax.tree.map(lambda x: x.update(shape=(batch.size, *x.shape)), results)
        by_threads = functools.partial(_by_threads, job)
        return _shaped(batch, call_back(by_threads, by_program, batch, shapes))

    @call.def_vmap
    def rule(length: int, batched: list[Any], batch: Batch) -> tuple[Any, Any]:
        wider = jax.tree.map(lambda x, has_axis: x if has_axis else x[None], batch, batched[0])
        wider = wider.replace(rank=batch.rank + 1, job_size=length * max(batch.job_size, 1))
        found = as_result(run(job, wider, results, is_closed_form))
        return found, jax.tree.map(lambda _: True, found)

    return call(jax.tree.map(jax.lax.stop_gradient, batch))


def as_result(tree: Any) -> Any:
    """The tree with JAX's arrays for NumPy's, as a public function returns it."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), tree)
