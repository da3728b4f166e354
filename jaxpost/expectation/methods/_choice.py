"""Which methods suit a batch of problems, and in what shape of tile. Each registers here."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxpost import families, priors
from jaxpost.engine import (
    BLOCK_CELLS,
    Array,
    Batch,
    BatchMethod,
    Derivative,
    Method,
    bound,
    chained,
    each_cell,
)
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods import (
    _defining_sum,
    _from_largest_n,
    _matrix_product,
    _ratio_recurrence,
    _short_bernoulli,
    _short_curves,
    _trapezoid,
)
from jaxpost.expectation.methods._adaptive_sum import adaptive_psi
from jaxpost.expectation.methods._atom_terms import atom_terms
from jaxpost.expectation.methods._dirichlet import dirichlet_log_psi
from jaxpost.expectation.methods._higher_derivatives import higher_derivatives
from jaxpost.expectation.methods._multinomial_sum import tallied_log_psi
from jaxpost.expectation.methods._normal import multivariate_normal_log_psi, normal_log_psi
from jaxpost.expectation.methods._request import Request

type Stage = Callable[..., Any]
type Formula = Callable[[Problem, Array, int], Array]
"""log ψ for one problem and one n, right in its derivatives up to a given order."""

# The sizes of tiles are the fastest that scripts/benchmark.py found on a CPU. A tile's arrays fit
# in a core's first cache, and a call holds enough tiles to hide the time that Python takes.
_CELLS_PER_TILE, _CURVES_PER_TILE, _GRADIENTS_PER_TILE, _INTEGRALS_PER_TILE = 256, 128, 64, 64
_CELLS_PER_CALL, _STRIPS_PER_CALL, _TILES_PER_CALL = 16_384, 1024, 16
# One curve of this length takes a few milliseconds, so tuning would only delay its first answer.
_MOST_UNTUNED_CELLS = 2048
# Python's work for each call slows a job of this many short curves. Calls of four times the size
# make it about a tenth faster, but would be mostly padding in a small job.
_MANY_CURVES = 2**15
_MOST_PREPARED_SLOPES = 24  # They take memory as the square of the number of atoms.


def choose_methods(
    batch: Batch, derivative: Derivative = Derivative(), of_log: bool = True
) -> list[Method | BatchMethod]:
    """The methods for a batch, fastest first. The last settles whatever the others leave.

    Without a derivative they give log ψ, whatever `of_log` is.
    """
    request = Request(derivative.leaves, of_log or not derivative.order)
    tiled = tiled_methods(batch, request)
    if batch.problem.prior.is_discrete:
        tiled = [x._replace(compute=bound(_capped, compute=x.compute, of=request)) for x in tiled]
    if not request.order and _short_curves.suits(batch):
        return [BatchMethod("short curves", _short_curves.fill, is_numpy=True), *tiled]
    if not request.order and _matrix_product.is_grid(batch):
        return [BatchMethod("matrix product", _matrix_product.fill_grid), *tiled]
    return [*tiled]


def tiled_methods(batch: Batch, request: Request) -> list[Method]:
    """Those that treat each problem by itself."""
    problem = batch.problem
    family, prior = problem.family, problem.prior
    if (special := _for_special_pair(batch, request)) is not None:
        return [special]
    tuned = []
    if request.order <= 1 and not request.moves_n:
        if _short_bernoulli.suits(batch):
            tuned.append(_short_bernoulli_method(batch))
        if _ratio_recurrence.suits(problem):
            tuned.append(_ratio_recurrence_method(batch))
    if request.order:
        tuned = [_for_gradients(method, request, batch) for method in tuned]
    elif _trapezoid.suits(problem):
        width = min(_strip_width(batch), _INTEGRALS_PER_TILE)
        shape = width, _INTEGRALS_PER_TILE // width
        prepare = _trapezoid.prepare
        tuned = [Method("trapezoid", _trapezoid.log_psi, *shape, prepare=prepare, is_tuned=True)]
    elif _from_largest_n.suits(batch):
        tuned = [Method("table of marginals", _from_largest_n.log_psi, _from_largest_n.WIDTH, 1, 1)]
    # The gradient of a short Bernoulli curve with few atoms is already a small program.
    is_small = request.order == 1 and _short_bernoulli.suits(batch)
    if not is_small and _defining_sum.suits(batch, request):
        compute = bound(_by_formula, formula=_defining_sum.log_psi, request=request)
        tuned.insert(0, Method("defining sum", compute, 1, 1, _GRADIENTS_PER_TILE))
    if not is_small and batch.is_alone and batch.length <= _MOST_UNTUNED_CELLS:
        tuned = [method._replace(is_tuned=False) for method in tuned]
    strips, compute = adaptive_strips(batch, request.order), bound(_adaptive, request=request)
    methods = [*tuned, Method("adaptive sum", compute, 1, strips, _TILES_PER_CALL)]
    if not request.order and prior.needs_quadrature(family) and prior.has_incomplete_form(family):
        return [*map(_in_closed_form, methods), *methods]
    return methods


def _in_closed_form(method: Method) -> Method:
    """The same method, with incomplete Beta, Gamma or error functions for its quadrature."""
    compute = bound(_with_closed_forms, compute=method.compute)
    return method._replace(name=f"{method.name}, closed form", compute=compute)


def _with_closed_forms(problems: Problem, n: Array, compute: Stage) -> Array:
    return compute(priors.with_closed_forms(problems), n)


def _for_special_pair(batch: Batch, request: Request) -> Method | None:
    """The one method of a family and a prior that have a formula of their own."""
    family, prior = batch.problem.family, batch.problem.prior

    def method(name: str, formula: Formula, width: int, strips: int) -> Method:
        compute = bound(_by_formula, formula=formula, request=request)
        return Method(name, compute, width, strips, _TILES_PER_CALL)

    width = _strip_width(batch)
    if isinstance(family, families.Normal) and isinstance(prior, priors.Normal):
        closed = method("closed form", normal_log_psi, width, 4 * _CELLS_PER_TILE // width)
        return closed._replace(is_closed_form=True)
    if isinstance(family, families.MultivariateNormal):
        width = min(width, 16)
        matrices = max(_CELLS_PER_CALL // (width * family.dimension**2), 1)
        strips = min(matrices, 4 * _CELLS_PER_TILE // width)
        return method("closed form", multivariate_normal_log_psi, width, strips)
    if isinstance(prior, priors.Dirichlet):
        return method("Dirichlet convolution", dirichlet_log_psi, 1, 8)
    if batch.problem.is_tallied:
        return method("multinomial sum", tallied_log_psi, 1, 1)
    return None


def _strip_width(batch: Batch) -> int:
    """Wide strips share a problem's preparation among more n, but short curves waste them."""
    return 1 if batch.length < 4 else 16 if batch.length < 512 else _CELLS_PER_TILE


def _ratio_recurrence_method(batch: Batch) -> Method:
    width = _strip_width(batch)
    strips = _CELLS_PER_TILE // width
    tiles = min(_CELLS_PER_CALL // _CELLS_PER_TILE, _STRIPS_PER_CALL // strips)
    compute, prepare = _ratio_recurrence.log_psi, _ratio_recurrence.terms_with_peaks
    return Method("ratio recurrence", compute, width, strips, tiles, prepare, is_tuned=True)


def _short_bernoulli_method(batch: Batch) -> Method:
    rows = _short_bernoulli.ROWS
    width = rows if batch.length <= rows else -(-batch.length // 64) * 64
    tiles = min(max(BLOCK_CELLS // (width * _CURVES_PER_TILE), 1), _TILES_PER_CALL)
    tiles *= 4 if batch.job_size >= _MANY_CURVES else 1
    shape, compute = (width, _CURVES_PER_TILE, tiles), _short_bernoulli.log_psi
    return Method("short Bernoulli", compute, *shape, atom_terms, shares_n=True, is_tuned=True)


def adaptive_strips(batch: Batch, order: int = 0) -> int:
    """How many cells an adaptive sum takes at once. All wait for the slowest."""
    problem = batch.problem
    is_costly = problem.prior.needs_quadrature(problem.family) or batch.parameters > 256
    return 1 if is_costly or order else 8


def _capped(inputs: Any, n: Array, compute: Stage, of: Request) -> Array:
    """Rounding must not lift a probability above 1."""
    values, limit = compute(inputs, n), float(not of.of_log)
    # XLA's `minimum` would drop NaN on a CPU, where it is fused into a large sum.
    capped = jnp.where(values[of.value_index] > limit, limit, values[of.value_index])
    return values.at[of.value_index].set(capped) if of.order else capped


def _adaptive(problems: Problem, n: Array, request: Request) -> Array:
    if request.order > 1 or request.moves_n:
        return each_cell(problems, n, functools.partial(higher_derivatives, derivative=request))

    def cell(problem: Problem, n: Array) -> Array:
        psi = adaptive_psi(problem, n, request.order)
        return psi.to_log() if request.of_log else psi.to_float()

    return request.of(functools.partial(each_cell, f=cell), problems, n)


def _by_formula(problems: Problem, n: Array, formula: Formula, request: Request) -> Array:
    def cell(problem: Problem, n: Array) -> Array:
        return request.from_log(formula(problem, n, request.order))

    return request.of(functools.partial(each_cell, f=cell), problems, n)


def _for_gradients(method: Method, request: Request, batch: Batch) -> Method:
    """A tuned method, with each cell's gradient beside its value."""
    strips = min(method.strips, _GRADIENTS_PER_TILE)
    tiles = max(min(_CELLS_PER_CALL // method.width, _STRIPS_PER_CALL) // strips, 1)
    compute, prepare = method.compute, method.prepare
    if request.shape(batch)[0] > _MOST_PREPARED_SLOPES:
        whole = bound(_whole_gradient, prepare=prepare, compute=compute, request=request)
        stages = {"compute": whole, "prepare": None, "tiles_per_call": min(tiles, 8)}
        return method._replace(strips=strips, **stages)
    return method._replace(
        compute=bound(_chained_gradient, compute=compute, request=request),
        prepare=bound(_prepared_gradient, prepare=prepare, request=request),
        strips=strips,
        tiles_per_call=tiles,
    )


def _prepared_gradient(problems: Problem, n: Array, prepare: Stage, request: Request) -> Any:
    return request.of(functools.partial(prepare, order=1), problems, n)


def _chained_gradient(prepared: Any, n: Array, compute: Stage, request: Request) -> Array:
    return chained(lambda terms: request.from_log(compute(terms, n)), prepared)


def _whole_gradient(
    problems: Problem, n: Array, prepare: Stage, compute: Stage, request: Request
) -> Array:
    def tile(problems: Problem, n: Array) -> Array:
        return request.from_log(compute(prepare(problems, n, order=1), n))

    gradient = request.of(tile, problems, n)
    return jnp.where(jnp.isfinite(gradient), gradient, jnp.nan)
