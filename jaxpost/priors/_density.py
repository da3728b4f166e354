"""A prior given by any JAX function."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Closure,
    Requirement,
    as_real,
    finite,
    vector_field,
)
from jaxpost.families import AbstractModel
from jaxpost.numerics import Node, Scaled, Split, divide, evaluate_near, find_features
from jaxpost.priors._base import AbstractContinuous, Window, window_requirement
from jaxpost.priors._integrated import AbstractShape, IntegratedSlab
from jaxpost.priors._measure import Measure

_MINUTE = 1e-60  # The fourth derivative of log θ is still a float here.


class Density(AbstractContinuous):
    """The density proportional to exp(log_density(θ)) on [low, high].

    Parameters
    ----------
    log_density
        A JAX function from a number to a number. Values that it closes over can be traced.
    low, high
        The support. Either end may be infinite.
    breakpoints
        Further points at which to divide its integrals. The library finds poles, jumps, kinks
        and narrow bumps by itself, unless they arise inside a callback or after the 32nd turn of
        a `while_loop`.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> laplace = Density(lambda theta: -jnp.abs(theta - 1), -jnp.inf, jnp.inf)
    """

    log_density: Closure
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
        self.log_density = Closure("log_density", log_density)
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

    def shape(self) -> AbstractShape:
        return _UserShape(self)

    def log_area(self) -> Array:
        """The log of the integral of exp(log_density): ∞ if it diverges."""
        return IntegratedSlab(self.shape(), Window(*map(jnp.asarray, self.support()))).log_area

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        shape = self.shape()
        slab = IntegratedSlab(shape, self.support().meet(window))
        whole = slab if window is None else IntegratedSlab(shape, self.support())
        return Measure.of_slab(slab, slab.log_area - whole.log_area)


class _UserShape(AbstractShape):
    prior: Density

    @property
    def tolerance(self) -> float:
        return 1e-11

    def cuts(self, window: Window) -> Array:
        listed = self.prior.breakpoints
        return jnp.append(listed, find_features(self.prior.log_density, *window, listed))

    def __call__(self, node: Node) -> Scaled:
        end, offset = node.from_end
        distance = jnp.abs(offset)
        at_zero = jnp.where(self.prior.low == 0, self.prior.low, self.prior.high)
        is_minute = (end == 0) & (at_zero == 0) & (distance > 0) & (distance < _MINUTE)
        log = jnp.where(is_minute, self._beside_zero(at_zero, offset), self._between_floats(node))
        # Far beyond its mass, an honest formula such as log(θ³ exp(−θ)) overflows into NaN.
        remote = (distance > 1e9) | ((distance > 0) & (distance < 1e-9))
        return Scaled(jnp.where(remote & ~(log < jnp.inf), -jnp.inf, log))

    def _between_floats(self, node: Node) -> Array:
        """The log density at a θ that need not be a float.

        Where the function does more with θ than subtract a constant, it sees θ rounded, which
        beside a pole at 1 would lose eight digits. So it is read at two floats, and carried to the
        true θ as a power of the distance from the end.
        """
        end, offset = node.from_end
        nearest = 8 * EPSILON * jnp.abs(end)
        unreachable = jnp.abs(offset) < nearest
        theta = jnp.where(unreachable, end + jnp.sign(offset) * nearest, node.point.value)
        reach = theta - end
        step = jnp.sign(reach) * jnp.minimum(4 * EPSILON * jnp.abs(theta), jnp.abs(reach) / 2)
        inner = theta - step
        log, log_inner = self._log_near(jnp.stack([theta, inner]), node.point)
        power = (log_inner - log) / jnp.log1p(divide(inner - theta, reach))
        stretch = jnp.where(
            unreachable,
            lax.stop_gradient(jnp.log(offset / reach)) + _log_growth(offset) - _log_growth(reach),
            jnp.log1p(divide(node.point.minus(theta), reach)),
        )
        return log + _finite_or_zero(power * stretch)

    def _beside_zero(self, end: Array, offset: Array) -> Array:
        """The log density so near an end at 0 that the derivatives of log θ or 1 / θ overflow.

        The function is not differentiated in the offset. Its local power stands in for it.
        """
        offsets = lax.stop_gradient(jnp.stack([offset, offset / 2]))
        log, log_inner = self._log_near(end + offsets, Split(end, offsets))
        return log + _finite_or_zero((log - log_inner) / np.log(2) * _log_growth(offset))

    def _log_near(self, rounded: Array, exact: Split) -> Array:
        def at(rounded: Array, origin: Array, offset: Array) -> Array:
            return evaluate_near(self.prior.log_density, rounded, Split(origin, offset))

        flat = (x.ravel().astype(float) for x in jnp.broadcast_arrays(rounded, *exact))
        return jax.vmap(at)(*flat).reshape(rounded.shape)


def _log_growth(x: Array) -> Array:
    """0, with the derivatives of log |x|, in a form that does not square a minute x."""
    fixed = lax.stop_gradient(x)
    return jnp.log1p((x - fixed) / fixed)


def _finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0.0)
