"""One way to call optax's optimisers, which differ in what they ask for."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpost.engine import Array, broadcasting

STEPS = 40
"""Of one restart. They are few, because a good point is continued in later rounds."""

# An optimiser may refuse keywords that it does not know, so none can be given them all. These are
# for most optimisers and line searches, for `sophia`, and for `sam`.
_KEYWORDS = ("value", "grad", "value_fn"), ("value", "grad", "obj_fn"), ("grad_fn",)


class Loss(NamedTuple):
    """What is known of the loss at the current point. The names are optax's."""

    value: Array
    grad: Array
    value_fn: Callable[[Array], Array]
    """The loss at any point."""
    obj_fn: Callable[[Array], Array]
    """The loss at the current point alone, whose second derivative is that of Gauss–Newton."""

    def grad_fn(self, point: Array, _: int) -> Array:
        return jax.grad(self.value_fn)(point)


class Optimizer(NamedTuple):
    transformation: Any
    keywords: tuple[str, ...] = _KEYWORDS[0]
    looks_ahead: bool = False
    """Whether it moves a slow copy of the point as well, as `lookahead` does."""

    def init(self, point: Array) -> Any:
        import optax

        parameters = optax.LookaheadParams.init_synced(point) if self.looks_ahead else point
        return parameters, self.transformation.init(parameters)

    def step(self, state: Any, loss: Loss) -> tuple[Array, Any]:
        """The next point, and the next state."""
        import optax

        parameters, inner = state
        updates, inner = optax.with_extra_args_support(self.transformation).update(
            loss.grad, inner, parameters, **{name: getattr(loss, name) for name in self.keywords}
        )
        if jax.tree.map(jnp.shape, updates) != jax.tree.map(jnp.shape, parameters):
            raise ValueError("its updates do not have the shape of the gradient")
        moved: Any = optax.apply_updates(parameters, updates)
        return moved.fast if self.looks_ahead else moved, (moved, inner)


@functools.cache
def _default() -> Optimizer:
    import optax

    schedule = optax.linear_schedule(0.1, 0.01, STEPS)
    return Optimizer(optax.adam(schedule, b1=0.8, b2=0.95, eps=1e-30))


@broadcasting
def _trial_step(optimizer: Optimizer, point: Array) -> Array:
    def square(x: Array) -> Array:
        return x @ x

    return optimizer.step(optimizer.init(point), Loss(square(point), 2 * point, square, square))[0]


def as_optimizer(transformation: Any, coordinates: int) -> Optimizer:
    """With the first way of calling it that can be traced."""
    if transformation is None:
        return _default()
    if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        raise ValueError(
            "optimizer must be an optax one, such as optax.adam(0.1), but it is "
            f"{transformation!r:.80}"
        )
    errors, point = {}, jax.ShapeDtypeStruct((coordinates,), float)
    # `lookahead` logs a warning if it is given a plain point, so its way comes first.
    for looks_ahead in True, False:
        for keywords in _KEYWORDS:
            optimizer = Optimizer(transformation, keywords, looks_ahead)
            try:
                jax.eval_shape(functools.partial(_trial_step, optimizer), point)
            except Exception as error:  # Optax has no one kind of error for a wrong call.
                errors[optimizer.keywords, looks_ahead] = error
            else:
                return optimizer
    error = errors[_KEYWORDS[0], False]
    name = getattr(transformation.init, "__qualname__", "").partition(".")[0]
    raise ValueError(
        f"optimizer, made by {name or type(transformation).__name__}, cannot take a step from "
        f"one vector, its loss and its gradient: {error}"
    ) from error
