"""The choice of method. Every special pair of family and prior registers here."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxpost import families, priors
from jaxpost._arrays import Array, is_traced
from jaxpost.expectation import _counts, _descent, _trapezoid, _triangle
from jaxpost.expectation._derivative import Derivative, chained
from jaxpost.expectation._dirichlet import dirichlet_log_psi
from jaxpost.expectation._general import general_psi
from jaxpost.expectation._normal import multivariate_normal_log_psi, normal_log_psi
from jaxpost.expectation._problem import Batch, Problem
from jaxpost.expectation._setting import settings
from jaxpost.expectation._slopes import general_slopes
from jaxpost.expectation._tallies import tallied_log_psi
from jaxpost.expectation._tiles import BLOCK_CELLS, Method, each_strip

Stage: TypeAlias = Callable[..., Any]
Formula: TypeAlias = Callable[[Problem, Array, int], Array]
"""log ψ for one problem and one n, right in its derivatives up to a given order."""

# XLA shares each operation on a large tile among its threads. That is the only way to use them
# under tracing, but otherwise whole tiles go to the library's own threads, which is faster.
_CELLS, _SHARED_CELLS = 256, 4096
_CURVES, _SHARED_CURVES = 128, 512
_GRADIENTS = _INTEGRALS = 64
_MOST_PREPARED_SLOPES = 24  # They take memory as the square of the number of atoms.
_CELLS_PER_CALL, _STRIPS_PER_CALL = 16_384, 1024


def choose_methods(batch: Batch, derivative: Derivative) -> list[Method]:
    """The methods for a batch, fastest first. The last settles whatever the others leave."""
    family, prior, shape = batch.problem.family, batch.problem.prior, derivative.shape(batch)
    if isinstance(family, families.Normal) and isinstance(prior, priors.Normal):
        width = _strip_width(batch)
        return [Method(_formula, width, 1024 // width, 16, (normal_log_psi, derivative), shape)]
    if isinstance(family, families.MultivariateNormal):
        options, width = (multivariate_normal_log_psi, derivative), min(_strip_width(batch), 16)
        strips = max(16_384 // (width * family.dimension**2), 1)
        return [Method(_formula, width, min(strips, 1024 // width), 16, options, shape)]
    if isinstance(prior, priors.Dirichlet):
        return [Method(_formula, 1, 8, 16, (dirichlet_log_psi, derivative), shape)]
    if batch.problem.is_tallied:
        return [Method(_formula, 1, 1, 16, (tallied_log_psi, derivative), shape)]

    tuned = []
    if derivative.order <= 1 and not derivative.moves_n:
        shared = is_traced(batch) and derivative.order == 0 and batch.parameters <= 64
        if isinstance(family, families.Bernoulli) and _triangle.suits(batch):
            tuned.append(_triangle_method(batch, shared))
        if _counts.suits(batch.problem):
            tuned.append(_walk_method(batch, shared))
    if derivative.order:
        tuned = [_gradient_method(method, derivative, shape) for method in tuned]
    elif _trapezoid.suits(batch.problem):
        width = min(_strip_width(batch), _INTEGRALS)
        tuned = [
            Method(_trapezoid.log_psi, width, _INTEGRALS // width, 32, prepare=_trapezoid.settings)
        ]
    elif _descent.suits(batch):
        tuned = [Method(_descent.log_psi, _descent.WIDTH, 1, 1)]
    return [
        *tuned,
        Method(_general, 1, general_strips(batch, derivative), 16, (derivative,), shape),
    ]


def _strip_width(batch: Batch) -> int:
    length = batch.n.shape[-1]
    return 1 if length < 4 else 16 if length < 512 else _CELLS


def _walk_method(batch: Batch, shared: bool) -> Method:
    width = _strip_width(batch)
    strips = (_SHARED_CELLS if shared else _CELLS) // width
    tiles = 16 if shared else min(_CELLS_PER_CALL // _CELLS, _STRIPS_PER_CALL // strips)
    return Method(_counts.log_psi, width, strips, tiles, prepare=_counts.settings_with_peaks)


def _triangle_method(batch: Batch, shared: bool) -> Method:
    length = batch.n.shape[-1]
    width = _triangle.ROWS if length <= _triangle.ROWS else -(-length // 64) * 64
    curves = _SHARED_CURVES if shared else _CURVES
    tiles = min(max(BLOCK_CELLS // (width * curves), 1), 16)
    return Method(_triangle.log_psi, width, curves, tiles, prepare=settings, shares_n=True)


def _gradient_method(method: Method, derivative: Derivative, shape: tuple[int, ...]) -> Method:
    options, strips = (method.prepare, method.compute, derivative), min(method.strips, _GRADIENTS)
    tiles = max(min(_CELLS_PER_CALL // method.width, _STRIPS_PER_CALL) // strips, 1)
    method = method._replace(strips=strips, options=options, value_shape=shape)
    if shape[0] > _MOST_PREPARED_SLOPES:
        return method._replace(compute=_whole_gradient, prepare=None, tiles_per_call=min(tiles, 8))
    return method._replace(
        compute=_chained_gradient, prepare=_prepared_gradient, tiles_per_call=tiles
    )


def general_strips(batch: Batch, derivative: Derivative) -> int:
    """How many cells the general evaluator takes at once; it waits for the slowest."""
    problem = batch.problem
    heavy = problem.prior.needs_quadrature(problem.family) or batch.parameters > 256
    return 1 if heavy or derivative.order else 8


def each_cell(problems: Problem, n: Array, f: Callable[[Problem, Array], Array]) -> Array:
    """Map a function of one problem and one n over a tile of width 1."""
    return each_strip(problems, n[:, 0], f)[:, None]


def _general(problems: Problem, n: Array, derivative: Derivative) -> Array:
    if derivative.order > 1 or derivative.moves_n:
        return each_cell(problems, n, functools.partial(general_slopes, derivative=derivative))

    def cell(problem: Problem, n: Array) -> Array:
        psi = general_psi(problem, n, derivative.order)
        return psi.to_log() if derivative.of_log else psi.to_float()

    return derivative.of(lambda problems, n: each_cell(problems, n, cell), problems, n)


def _formula(problems: Problem, n: Array, formula: Formula, derivative: Derivative) -> Array:
    def cell(problem: Problem, n: Array) -> Array:
        return formula(problem, n, derivative.order)

    def tile(problems: Problem, n: Array) -> Array:
        if n.shape[1] == 1:
            log_psi = each_cell(problems, n, cell)
        else:
            log_psi = jax.vmap(jax.vmap(cell, (None, 0)))(problems, n)
        return derivative.from_log(log_psi)

    return derivative.of(tile, problems, n)


def _prepared_gradient(
    problems: Problem, n: Array, prepare: Stage, _: Stage, derivative: Derivative
) -> Any:
    return derivative.of(functools.partial(prepare, order=1), problems, n)


def _chained_gradient(
    prepared: Any, n: Array, _: Stage, compute: Stage, derivative: Derivative
) -> Array:
    return chained(lambda setting: derivative.from_log(compute(setting, n)), prepared)


def _whole_gradient(
    problems: Problem, n: Array, prepare: Stage, compute: Stage, derivative: Derivative
) -> Array:
    def tile(problems: Problem, n: Array) -> Array:
        return derivative.from_log(compute(prepare(problems, n, order=1), n))

    gradient = derivative.of(tile, problems, n)
    return jnp.where(jnp.isfinite(gradient), gradient, jnp.nan)
