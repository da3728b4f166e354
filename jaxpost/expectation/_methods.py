"""The choice of method. Every special pair of family and prior registers here."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxpost import families, priors
from jaxpost._arrays import Array
from jaxpost.expectation import _counts, _triangle
from jaxpost.expectation._general import general_psi
from jaxpost.expectation._normal import normal_log_psi
from jaxpost.expectation._problem import Batch, Problem
from jaxpost.expectation._tiles import Method, for_device


class Derivative(NamedTuple):
    """What is wanted: log ψ or ψ, differentiated in each tuple of leaves in turn."""

    leaves: tuple[tuple[int, ...], ...] = ()
    of_log: bool = True

    def shape(self, batch: Batch) -> tuple[int, ...]:
        sizes = [batch.replace(leaves=[leaf]).parameters for leaf in batch.leaves]
        return tuple(sum(sizes[i] for i in chosen) for chosen in self.leaves)


def _jacobian(f: Callable[[Problem], Array], chosen: tuple[int, ...]) -> Callable[[Problem], Array]:
    def jacobian(problem: Problem) -> Array:
        leaves, structure = jax.tree.flatten(problem)
        flat, unravel = ravel_pytree([leaves[i] for i in chosen])

        def of_flat(flat: Array) -> Array:
            changed = dict(zip(chosen, unravel(flat), strict=True))
            return f(structure.unflatten(changed.get(i, leaf) for i, leaf in enumerate(leaves)))

        return jax.jacfwd(of_flat)(flat)

    return jacobian


def _differentiate(
    f: Callable[[Problem, Array], Array], problems: Problem, n: Array, derivative: Derivative
) -> Array:
    def strip(problem: Problem, n: Array) -> Array:
        g = lambda problem: f(problem, n)  # noqa: E731
        for chosen in derivative.leaves:
            g = _jacobian(g, chosen)
        return g(problem)

    if len(n) == 1:  # Tracing loops under `vmap` is slow.
        return strip(*jax.tree.map(lambda x: x[0], (problems, n)))[None]
    return jax.vmap(strip)(problems, n)


def _general(problems: Problem, n: Array, derivative: Derivative) -> Array:
    def cell(problem: Problem, n: Array) -> Array:
        psi = general_psi(problem, n, len(derivative.leaves))
        if not derivative.leaves and problem.prior.is_discrete:
            return jnp.minimum(psi.to_log(), 0.0)
        return psi.to_log() if derivative.of_log else psi.to_float()

    return _differentiate(cell, problems, n[:, 0], derivative)[:, None]


def _normal(problems: Problem, n: Array, derivative: Derivative) -> Array:
    def strip(problem: Problem, n: Array) -> Array:
        return (
            normal_log_psi(problem, n) if derivative.of_log else jnp.exp(normal_log_psi(problem, n))
        )

    return _differentiate(strip, problems, n, derivative)


def general_strips(problem: Problem, components: int) -> int:
    """How many cells the general evaluator takes at once; it waits for the slowest."""
    return for_device(
        1 if problem.prior.needs_quadrature(problem.family) or components > 256 else 8
    )


def _is_short(batch: Batch) -> bool:
    """Whether every sum is known to be over a few trials."""
    family = batch.problem.family
    if not isinstance(family, families.Bernoulli) or not batch.problem.prior.is_discrete:
        return False
    return batch.short and batch.problem.prior.listed_atoms().shape[-1] <= 8


def choose_methods(batch: Batch, derivative: Derivative) -> list[Method]:
    """The methods for a batch, fastest first. The last settles whatever the others leave."""
    problem, shape = batch.problem, derivative.shape(batch)
    family, prior = problem.family, problem.prior
    length = batch.n.shape[-1]
    width = 1 if length < 4 else 16 if length < 512 else 128

    if isinstance(family, families.Normal) and isinstance(prior, priors.Normal):
        return [Method(_normal, width, for_device(1024) // width, 16, (derivative,), shape)]
    general = Method(
        _general, 1, general_strips(problem, batch.parameters), 16, (derivative,), shape
    )
    walkable = prior.is_discrete or (
        isinstance(prior, priors.Beta | priors.Gamma) and prior.is_conjugate(family)
    )
    if isinstance(family, families.AbstractCountFamily) and walkable and not derivative.leaves:
        walk = Method(
            _counts.log_psi,
            width,
            for_device(128) // width,
            128,
            prepare=_counts.settings_with_peaks,
        )
        if not _is_short(batch):
            return [walk, general]
        width = 8 if length <= 8 else -(-length // 64) * 64
        return [
            Method(_triangle.log_psi, width, for_device(128), 8, prepare=_counts.settings),
            walk,
            general,
        ]
    return [general]
