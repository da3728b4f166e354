"""Probabilities and densities of the posterior, and the cascade that answers any such query."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    EPSILON,
    Array,
    Batch,
    Derivative,
    Map,
    Method,
    bound,
    matrix_field,
    vector_field,
    with_trailing_axes,
)
from jaxpost.inference._conjugate import ConjugatePosterior, MarginalPosterior
from jaxpost.inference._data import Observed
from jaxpost.inference._piecewise import piecewise_methods
from jaxpost.inference._posterior import AbstractPosterior, Status, with_status
from jaxpost.inference._sample import Sample, summaries
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import Window, nearest_atom, with_closed_forms

_MOST_ROUNDING = 2e-8  # Relative, of a posterior. The likely error is a tenth of this estimate.
_SIZES_AT_ONCE = 64  # So many sample sizes share the quadrature that normalises the prior.
_CLOSED_FORMS_PER_CALL = 256  # Each takes microseconds, and a call a hundred.


class AbstractQuery(eqx.Module):
    """Something that is asked of a posterior. Its fields broadcast with the batch of samples."""

    cuts_prior: ClassVar[bool] = True
    """Whether it needs the mass of an interval."""

    @property
    def size(self) -> int:
        """How many numbers answer it."""
        return 1

    @abc.abstractmethod
    def answer(self, posterior: AbstractPosterior, order: int) -> tuple[Array, Array]:
        """Those numbers, with derivatives that are right up to this order, and the `Status`."""


def _unless_rounded(status: Array, part: Scaled, rest: Scaled, is_density: Array) -> Array:
    """The status, or `ROUNDED` if the two logs are so large that their rounding moves the answer.

    A density is part / rest, and a probability is part / (part + rest).
    """
    first, second = lax.stop_gradient((part.to_log(), rest.to_log()))
    error = EPSILON * jnp.nan_to_num(jnp.abs(first) + jnp.abs(second), posinf=0.0)
    logs = first - second + np.array([[-1.0], [1.0]]) * error
    least, most = jnp.where(is_density, jnp.exp(logs), jax.nn.sigmoid(logs))
    is_lost = (most - least > _MOST_ROUNDING * least + 1e-300).any()
    return jnp.where(is_lost & (status >= 0), Status.ROUNDED.value, status)


def _share(part: Scaled, rest: Scaled) -> Array:
    """part / (part + rest), which rounding cannot take above 1."""
    top = (part + rest).log
    inside, outside = part.relative_to(top), rest.relative_to(top)
    return inside / (inside + outside)


class Within(AbstractQuery):
    """The probability that low ≤ θ ≤ high. Each side is found apart, so a small one is accurate."""

    low: Array
    high: Array

    def answer(self, posterior: AbstractPosterior, order: int) -> tuple[Array, Array]:
        lows = jnp.stack([self.low, -jnp.inf, self.high])
        highs = jnp.stack([self.high, self.low, jnp.inf])
        masses, status = posterior.masses(Window(lows, highs), np.array([False, True, True]))
        part, rest = masses[0], masses[1:].sum()
        return _share(part, rest), _unless_rounded(status, part, rest, False)


class At(AbstractQuery):
    """At each of some points, the probability if the prior has an atom there, or the density."""

    cuts_prior: ClassVar[bool] = False

    points: Array = vector_field()
    offsets: Array = vector_field()
    """None, or amounts to add to the points that may be below the spacing of floats there."""
    is_union: bool = eqx.field(static=True, default=False)
    """Whether the points are all atoms, and the one answer is the probability of any of them."""
    in_logs: bool = eqx.field(static=True, default=False)

    @property
    def size(self) -> int:
        return 1 if self.is_union else self.points.shape[-1]

    def answer(self, posterior: AbstractPosterior, order: int) -> tuple[Array, Array]:
        theta = Split(self.points, 0.0 if self.offsets is None else self.offsets)
        (marginal, status, *_), (atoms, masses) = posterior.whole, posterior.atoms()
        is_chosen = atoms[:, None] == nearest_atom(*lax.stop_gradient((atoms, theta.value)))
        is_chosen = is_chosen.any(axis=1, keepdims=True) if self.is_union else is_chosen
        is_density = ~is_chosen.any(axis=0)
        part = Scaled(-jnp.inf, 0.0) if self.is_union else posterior.density(theta)
        if len(atoms):
            part = part.where(is_density, masses[:, None].where(is_chosen).sum())
        ratio = part / marginal
        rest = jnp.where(is_density, 0.0, jnp.log(jnp.maximum(1 - ratio.to_float(), EPSILON)))
        status = _unless_rounded(status, part, marginal * Scaled(rest), is_density)
        if self.in_logs:
            return ratio.to_log(), status
        values = ratio.where(ratio.log != -jnp.inf, Scaled(0.0, 0.0)).to_float()
        surplus = jnp.where(is_density | (values < 1), 0.0, values - 1)  # From rounding.
        return values - lax.stop_gradient(surplus), status


class _Problem(eqx.Module):
    """A query about the posterior at each of some sample sizes."""

    family: Any
    prior: Any
    query: AbstractQuery
    n: Array = vector_field()
    data: Any = matrix_field()
    """From `summaries`, with a row for each n."""


def _answers(problem: _Problem, order: int, make: Callable[[Sample], AbstractPosterior]) -> Array:
    def at_size(n: Array, data: Any) -> Array:
        sample = Sample.from_summary(problem.family, problem.prior, n, data)
        values, status = problem.query.answer(make(sample), order)
        is_failure = jnp.isnan(values).any() & (status >= 0)
        return with_status(values, jnp.where(is_failure, Status.FAILED.value, status))

    n, data = problem.n, problem.data
    if len(n) == 1:
        return at_size(n[0], jax.tree.map(lambda x: x[0], data))[None]
    data = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(n), x.shape[-1])), data)
    if make in (ConjugatePosterior, MarginalPosterior, _in_closed_form):
        return jax.vmap(at_size)(n, data)
    return lax.map(lambda row: at_size(*row), (n, data))


def _in_closed_form(sample: Sample) -> MarginalPosterior:
    prior = with_closed_forms(sample.prior)
    return MarginalPosterior(Sample(sample.family, prior, sample.n, sample.data))


def _has_conjugate_shape(family: Any) -> bool:
    return issubclass(family.kernel, AbstractKernel)


def _methods(batch: Batch, derivative: Derivative) -> list[Method]:
    problem, methods = batch.problem, []
    family, prior, query = problem.family, problem.prior, problem.query
    if _has_conjugate_shape(family) and getattr(query, "offsets", None) is None:
        is_whole = not (query.cuts_prior or prior.needs_quadrature(family))
        if is_whole or prior.is_conjugate(family) or prior.has_incomplete_form(family):
            make = ConjugatePosterior if prior.is_conjugate(family) else _in_closed_form
            method = Method.of_formula("closed form", bound(_answers, make=make), derivative)
            methods.append(method._replace(tiles_per_call=_CLOSED_FORMS_PER_CALL))
        if problem.n.shape[-1] > 1 and not is_whole and not prior.is_discrete:
            formula = bound(_answers, make=MarginalPosterior)
            methods.append(Method.of_formula("marginals by quadrature", formula, derivative))
    return methods + piecewise_methods(problem, _answers, derivative)


def _answered(problem: _Problem) -> tuple[Array, Array]:
    """The answers and their statuses, each along a last axis."""
    found = Map(_methods, (problem.n.shape[-1], problem.query.size + 1))(problem)
    batch, values = found.shape[:-3], found[..., :-1]
    status = found[..., -1:].repeat(values.shape[-1], axis=-1)
    return tuple(x.reshape(*batch, math.prod(values.shape[-3:])) for x in (values, status))


def _problem(
    data: Observed, query: AbstractQuery, sizes: np.ndarray, origin: Array = None
) -> _Problem:
    """Its last batch axis runs over the rows of a table of sample sizes, or over the queries."""
    x = data.x if data.x.shape[-1] else np.ones((*data.x.shape[:-1], 1))  # It will be ignored.
    model = with_trailing_axes(Observed(data.family, data.prior, np.zeros(0)), 1)
    table = summaries(data.family, x, np.maximum(sizes, 1), origin)
    return _Problem(model.family, model.prior, query, 1.0 * sizes, table)


def ask(data: Observed, queries: AbstractQuery) -> tuple[Array, Array]:
    """The answers to a list of queries and their statuses, after the axes of the batch.

    The last batch axis of `queries` runs over the list, and any others broadcast with the data.
    """
    return _answered(_problem(data, queries, np.full((1, 1), data.x.shape[-1])))


def ask_along(
    data: Observed, query: AbstractQuery, sizes: np.ndarray, origin: Array = None
) -> tuple[Array, Array]:
    """The answer to a query about the first n observations, and its status, for each n.

    Given an `origin` for normal data, the observations are their distances from it.
    """
    width = _SIZES_AT_ONCE if len(sizes) > 1 and _has_conjugate_shape(data.family) else 1
    table = np.pad(sizes, (0, -len(sizes) % width), "edge").reshape(-1, width)
    values, status = _answered(_problem(data, with_trailing_axes(query, 1), table, origin))
    return values[..., : len(sizes)], status[..., : len(sizes)]
