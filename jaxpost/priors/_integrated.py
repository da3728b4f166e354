"""A density whose marginals are found by quadrature."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import Array
from jaxpost.kernels import AbstractLikelihood
from jaxpost.numerics import Domain, Node, Scaled, Split, bisect, integrate_interval
from jaxpost.priors._base import Window
from jaxpost.priors._measure import AbstractSlab


class AbstractShape(eqx.Module):
    """A density up to a constant factor."""

    may_be_improper: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, node: Node) -> Scaled: ...

    @property
    def tolerance(self) -> float:
        return 3e-13

    def cuts(self, window: Window) -> Array:
        """Where to divide the window. Points that are NaN or outside it are ignored.

        Of equal points the last is kept, with its derivative. A point at ∞ means that the shape
        has more features than can be listed.
        """
        return jnp.zeros(0)

    def centre_and_width(self) -> tuple[Array, Array]:
        """Where to start looking for its mass."""
        return 0.0, 1.0

    def exact_decays(self) -> tuple[Array, ...]:
        """Any known p for which the mass within a distance d of an end goes as d^p."""
        return ()


def _integrate(
    shape: AbstractShape,
    edges: Array,
    weight: Callable[[Node], Scaled],
    centre_and_width: tuple[Array, Array],
    channels: int = 1,
    log_remainder: Callable[[Array, Array], Array] | None = None,
    rounding: Array = 0.0,
) -> Scaled:
    """The integral of shape · weight, piece by piece. The last edge may be repeated."""

    def integrand(node: Node) -> Scaled:
        log, factor = (weighted := weight(node)).log + shape(node).to_log(), weighted.factor
        return Scaled(log, jnp.broadcast_to(factor, (channels, len(log))))

    def add_piece(i: Array, total: Scaled) -> Scaled:
        piece = integrate_interval(
            integrand,
            Domain(edges[i], edges[i + 1], *lax.stop_gradient(centre_and_width)),
            tolerance=shape.tolerance + rounding,
            channels=channels,
            exact_decays=shape.exact_decays(),
            log_remainder=log_remainder,
        )
        return total.plus(piece)

    nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(channels))
    return lax.fori_loop(0, (edges < edges[-1]).sum(), add_piece, nothing)


def _area(shape: AbstractShape, edges: Array) -> Array:
    """Its log."""
    area = _integrate(
        shape, edges, lambda node: Scaled(0.0, jnp.ones((1, 1))), shape.centre_and_width()
    )
    return jnp.where(jnp.isinf(area.log), area.log, area[0].to_log())


class IntegratedSlab(AbstractSlab):
    """A shape, normalised on a window."""

    shape: AbstractShape
    edges: Array
    log_area: Array
    """−∞ if the window holds none of the shape, and ∞ if it is not integrable."""

    def __init__(self, shape: AbstractShape, window: Window) -> None:
        low, high = window
        # Each piece needs a finite end, and its points are only as fine as their distance from it.
        cuts = jnp.append(jnp.where(low < -1e3, 0.0, jnp.nan), shape.cuts(window))
        is_too_rough = (cuts == jnp.inf).any()
        cuts = jnp.sort(jnp.where((cuts > low) & (cuts < high), cuts, high))
        cuts = jnp.sort(jnp.where(cuts == jnp.append(cuts[1:], high), high, cuts))
        self.shape, self.edges = shape, jnp.hstack([low, cuts, high])
        self.log_area = _area(shape, self.edges) + jnp.where(is_too_rough, jnp.nan, 0.0)

    @property
    def log_scale(self) -> Array:
        """What the shape is divided by: its area, unless it is allowed to have none."""
        return jnp.where(
            (self.log_area == jnp.inf) & self.shape.may_be_improper, 0.0, self.log_area
        )

    def landmarks(self, spreads: Array) -> Array:
        centre, width = self.shape.centre_and_width()
        return jnp.append(
            self.edges, jnp.clip(centre + width * spreads, *self.edges[:: len(self.edges) - 1])
        )

    def sample(self, key: Array) -> Array:
        log_share = -random.exponential(key)

        def is_past(theta: Array) -> Array:
            area = _area(self.shape, jnp.minimum(self.edges, theta))
            return area - self.log_area >= log_share

        return bisect(is_past, self.edges[0], self.edges[-1])[1]

    def density(self, theta: Array) -> Scaled:
        return self.density_near(Split(theta))

    def density_near(self, theta: Split) -> Scaled:
        value = self.shape(Node(theta, theta)) / Scaled(self.log_scale)
        inside = (theta.minus(self.edges[0]) >= 0) & (theta.minus(self.edges[-1]) <= 0)
        return value.where(inside & (self.log_area != -jnp.inf))

    def _moments(self, likelihood: AbstractLikelihood, count: int) -> Scaled:
        """The integrals of (θ − pivot)^i · likelihood ratio · shape for i < `count`."""

        def moments(kernel: AbstractLikelihood) -> Scaled:
            mode, width = kernel.mode_and_width()

            def weight(node: Node) -> Scaled:
                powers = jnp.stack([node.point.minus(kernel.pivot) ** i for i in range(count)])
                return Scaled(kernel.ratio(node.point).to_log(), powers)

            def log_remainder(low: Array, high: Array) -> Array:
                highest = kernel.ratio(Split(jnp.clip(mode, low, high))).log
                return jnp.where((low <= mode) & (mode <= high), jnp.inf, highest + self.log_area)

            bound, rounding = log_remainder if kernel.is_unimodal else None, kernel.rounding()
            return _integrate(self.shape, self.edges, weight, (mode, width), count, bound, rounding)

        size = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(likelihood)))
        return jax.vmap(moments)(jax.tree.map(lambda x: jnp.broadcast_to(x, size), likelihood))

    def log_marginal(self, likelihood: AbstractLikelihood) -> Array:
        moments = self._moments(likelihood, 1)
        log_marginal = moments.log + jnp.log(moments.factor[:, 0]) - self.log_scale
        return jnp.where(self.log_scale == jnp.inf, jnp.nan, log_marginal)

    def shift(self, likelihood: AbstractLikelihood) -> tuple[Array, Array]:
        area, first, second = self._moments(likelihood, 3).factor.T
        return first / area, jnp.sqrt(second / area)
