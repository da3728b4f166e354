"""A prior given by any JAX function."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import core

from jaxpost._arrays import EPSILON, Array, ArrayLike, as_real, is_traced, require_x64
from jaxpost._validation import Requirement, finite, unbatched_field, vector_field
from jaxpost.families import AbstractFamily
from jaxpost.numerics import Node, Scaled
from jaxpost.priors._base import AbstractContinuous, Window, window_requirement
from jaxpost.priors._integrated import AbstractShape, IntegratedSlab
from jaxpost.priors._measure import Measure


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function. Equal programs share compiled code, whichever closure they came from."""

    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    text: str = dataclasses.field(repr=False)
    code: Any


class _Closure(eqx.Module):
    """A function as it was when given, with the arrays and tracers that it captured as leaves."""

    program: _Program = eqx.field(static=True)
    captured: list[Array] = unbatched_field()

    def __init__(self, function: Callable[[Array], Array]) -> None:
        require_x64()
        theta = jax.ShapeDtypeStruct((), np.float64)
        # A new lambda, because JAX's cache would not see that a global had changed.
        closed, result = jax.make_jaxpr(
            lambda x: jnp.asarray(function(x), float), return_shape=True
        )(theta)
        if result.shape != ():
            raise ValueError(
                f"log_density must map a number to a number, but it gave shape {result.shape}; "
                "use jax.vmap for a batch of densities"
            )
        jaxpr = closed.jaxpr
        self.captured = [x if is_traced(x) else np.asarray(x) for x in closed.consts]
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.captured]
        text = jax.jit(lambda *args: core.eval_jaxpr(jaxpr, *args)).lower(types, theta).as_text()
        self.program = _Program(jaxpr, text, getattr(function, "__code__", type(function)))

    def __call__(self, theta: Array) -> Array:
        def one(x: Array) -> Array:
            return core.eval_jaxpr(self.program.jaxpr, self.captured, x)[0]

        return jnp.vectorize(one)(jnp.asarray(theta, float))


class Density(AbstractContinuous):
    """The density proportional to exp(log_density(θ)) on [low, high].

    Parameters
    ----------
    log_density
        A JAX function from a number to a number. Values that it closes over can be traced.
    low, high
        The support. Either end may be infinite.
    breakpoints
        Points where the density has a pole, or a spike that its tails give no sign of. Listing
        kinks and jumps too saves time.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> laplace = Density(lambda theta: -jnp.abs(theta - 1), -jnp.inf, jnp.inf, breakpoints=[1])
    """

    log_density: _Closure
    low: Array
    high: Array
    breakpoints: Array = vector_field()

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        low: ArrayLike,
        high: ArrayLike,
        breakpoints: ArrayLike = (),
    ) -> None:
        if not callable(log_density):
            raise ValueError(f"log_density must be a function, but it is {log_density!r:.80}")
        self.log_density = _Closure(log_density)
        self.low, self.high = as_real("low", low), as_real("high", high)
        points = as_real("breakpoints", breakpoints)
        self.breakpoints = points if points.ndim else points[None]

    def requirements(self) -> Iterator[Requirement]:
        yield window_requirement(self.support())
        yield finite("breakpoints", self.breakpoints, 1)

    @property
    def is_named(self) -> bool:
        return False

    def support(self) -> Window:
        return Window(self.low, self.high)

    def measure(self, family: AbstractFamily, window: Window | None = None) -> Measure:
        shape = _UserShape(self)
        slab = IntegratedSlab(shape, self.support().meet(window), family.space.is_line)
        if window is None:
            return Measure.of_slab(slab, jnp.where(jnp.isinf(slab.log_area), jnp.nan, 0.0))
        whole = IntegratedSlab(shape, self.support(), may_span_line=True)
        return Measure.of_slab(slab, slab.log_area - whole.log_area)


class _UserShape(AbstractShape):
    prior: Density

    @property
    def tolerance(self) -> float:
        return 1e-11

    def breakpoints(self) -> Array:
        return self.prior.breakpoints

    def __call__(self, node: Node) -> Scaled:
        # The function sees θ rounded, which beside a pole at 1 would lose eight digits. So close to
        # an end it is read at two floats, and carried to the true distance as a power law.
        end, offset = node.from_end
        distance = jnp.abs(offset)
        close = (distance > 0) & (distance < 1e-3 * jnp.abs(end))
        step = jnp.sign(offset) * jnp.maximum(distance, 8 * EPSILON * jnp.abs(end))
        outer, inner = jnp.where(close, end + step, node.point.value), end + step / 2
        log, log_inner = self.prior.log_density(jnp.stack([outer, inner]))
        power = (log - log_inner) / jnp.log((outer - end) / (inner - end))
        correction = power * jnp.log(offset / (outer - end))
        log += jnp.where(close & jnp.isfinite(correction), correction, 0.0)
        # Far beyond its mass, an honest formula such as log(θ³ exp(−θ)) overflows into NaN.
        remote = (distance > 1e9) | ((distance > 0) & (distance < 1e-9))
        return Scaled(jnp.where(remote & ~(log < jnp.inf), -jnp.inf, log))
