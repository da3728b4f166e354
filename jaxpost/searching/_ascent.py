"""The optax loop: one restart, written once and vmapped over a tile of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, compiled
from jaxpost.expectation import MethodName, quick_log_psi
from jaxpost.families import AbstractCountFamily, Bernoulli
from jaxpost.searching._objectives import MODES, Objective
from jaxpost.searching._optimizers import STEPS, Loss, Optimizer
from jaxpost.searching._space import SearchSpace

_ANNEALING = 0.2  # The softness falls to this share, so an ascent ends close to the true objective.
_DAMPING = 0.2  # Added to the metric's diagonal, so that a flat direction gets a bounded step.
_TYPICAL_STEPS = 100  # The metric sums over the steps of ψ, and this makes it about their mean.


class Ascent(NamedTuple):
    """A kind of gradient ascent: all that is compiled into its program."""

    space: SearchSpace
    objective: Objective
    optimizer: Optimizer
    length: int

    @property
    def method(self) -> MethodName:
        """The fastest method for ψ that is likely to cover the cells that matter."""
        space, family = self.space, self.space.family
        if space.holds_an_edge or not isinstance(family, AbstractCountFamily):
            return "adaptive sum"
        is_plain = isinstance(family, Bernoulli) and not space.constraints.is_beta
        # This method declines the late cells of some curves, and only modes come early.
        return "short Bernoulli" if is_plain and self.objective is MODES else "ratio recurrence"


class _Restart(NamedTuple):
    """The optimiser moves `shift` from 0, and the point is origin + frame · shift."""

    origin: Array
    frame: Array
    shift: Array
    optimizer_state: Any
    softness: Array
    best: Array
    best_merit: Array


def _linearised(ascent: Ascent, points: Array, last: Array) -> tuple[Array, Array]:
    """The curves at a tile of points, and their slopes along each coordinate."""

    def curves(points: Array) -> Array:
        return quick_log_psi(ascent.space.tile(points), ascent.length, last, ascent.method)

    def along(axis: Array) -> tuple[Array, Array]:
        return jax.jvp(curves, (points,), (jnp.broadcast_to(axis, points.shape),))

    values, slopes = jax.vmap(along, out_axes=(None, 1))(jnp.eye(points.shape[1])[:-1])
    return values, jnp.where(jnp.isfinite(slopes), slopes, 0.0)


def _whitening(objective: Objective, curve: Array, slopes: Array) -> Array:
    """Axes along which the objective's features move at like speeds.

    Many modes need the trend of ψ to cancel to within a faint ripple, so good priors lie along
    narrow valleys. These are the axes of the Gauss–Newton metric, which straighten them.
    """
    if objective.features is None:
        return jnp.eye(len(slopes))
    moves = jnp.nan_to_num(jax.vmap(jax.linearize(objective.features, curve)[1])(slopes))
    metric = moves @ moves.T / _TYPICAL_STEPS + _DAMPING * jnp.eye(len(slopes))

    # Gram–Schmidt, because batched LAPACK calls from two threads can deadlock XLA's pool.
    def orthogonalise(i: Array, axes: Array) -> Array:
        axis = axes[i] * lax.rsqrt(axes[i] @ metric @ axes[i])
        overlaps = jnp.where(jnp.arange(len(axes)) > i, axes @ (metric @ axis), 0.0)
        return (axes - overlaps[:, None] * axis).at[i].set(axis)

    return lax.fori_loop(0, len(slopes), orthogonalise, jnp.eye(len(slopes))).T


def _locate(space: SearchSpace, restart: _Restart) -> Array:
    return space.clip(restart.origin + jnp.append(restart.frame @ restart.shift, 0.0))


def _step(
    ascent: Ascent, index: Array, last: Array, restart: _Restart, curve: Array, slopes: Array
) -> _Restart:
    objective, point = ascent.objective, _locate(ascent.space, restart)
    softness = restart.softness * _ANNEALING ** (index / (STEPS - 1))
    frame = lax.cond(
        index == 0,
        lambda: restart.frame @ _whitening(objective, curve, slopes),
        lambda: restart.frame,
    )

    def loss_near(shift: Array, curve: Array, slopes: Array) -> Array:
        """The loss at the point where the curve was computed, right to first order."""
        # This is 0, but has a derivative, so reverse mode need not enter the method's loops.
        change = frame @ (shift - lax.stop_gradient(shift))
        return -objective.smooth(curve + change @ slopes, softness)

    def loss(shift: Array) -> Array:
        """For optimisers that search along a line."""
        moved = _locate(ascent.space, restart._replace(frame=frame, shift=lax.stop_gradient(shift)))
        return loss_near(shift, *(x[0] for x in _linearised(ascent, moved[None], last)))

    value, gradient = jax.value_and_grad(loss_near)(restart.shift, curve, slopes)
    gradient = jnp.where(jnp.isfinite(gradient), gradient, 0.0)
    near = functools.partial(loss_near, curve=curve, slopes=slopes)
    shift, state = ascent.optimizer.step(restart.optimizer_state, Loss(value, gradient, loss, near))
    merit = objective.merit(curve)
    is_better = (merit > restart.best_merit) & jnp.isfinite(point).all()
    return restart._replace(
        frame=frame,
        shift=shift,
        optimizer_state=state,
        best=jnp.where(is_better, point, restart.best),
        best_merit=jnp.where(is_better, merit, restart.best_merit),
    )


@functools.partial(compiled, is_tuned=True)
def _step_all(restarts: _Restart, index: Array, last: Array, *, ascent: Ascent) -> _Restart:
    points = jax.vmap(functools.partial(_locate, ascent.space))(restarts)
    step = functools.partial(_step, ascent, index, last)
    return jax.vmap(step)(restarts, *_linearised(ascent, points, last))


@compiled
def _begin_all(points: Array, step_sizes: Array, softnesses: Array, *, ascent: Ascent) -> _Restart:
    def begin(point: Array, step_size: Array, softness: Array) -> _Restart:
        shift = jnp.zeros(len(point) - 1)
        frame, state = step_size * jnp.eye(len(shift)), ascent.optimizer.init(shift)
        restart = _Restart(point, frame, shift, state, softness, point, -np.inf)
        # A weakly typed leaf would make the second step compile again.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), restart)

    return jax.vmap(begin)(points, step_sizes, softnesses)


def ascend(
    ascent: Ascent,
    points: Array,
    step_sizes: Array,
    softnesses: Array,
    last: int,
    should_stop: Callable[[], bool],
) -> tuple[Array, Array]:
    """The best point that each restart visits, and its merit over n ≤ `last`."""
    restarts = _begin_all(points, step_sizes, softnesses, ascent=ascent)
    for index in range(STEPS):
        restarts = jax.block_until_ready(_step_all(restarts, index, last, ascent=ascent))
        if should_stop():
            break
    return restarts.best, restarts.best_merit
