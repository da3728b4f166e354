"""A density whose marginals are found by quadrature."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import random

from jaxpost.engine import Array, compiled
from jaxpost.kernels import AbstractLikelihood
from jaxpost.numerics import Bounded, Node, Scaled, Split, bisect, integrate_pieces, piece_edges
from jaxpost.priors._base import Window
from jaxpost.priors._measure import AbstractSlab

_MODE_ROUNDING = 1e-12  # Far more than the relative error of a likelihood's mode.


class AbstractShape(eqx.Module):
    """A density up to a constant factor."""

    may_be_improper: ClassVar[bool] = False
    """Whether an infinite area is allowed. The shape is then not normalised."""

    @abc.abstractmethod
    def __call__(self, node: Node) -> Scaled: ...

    @property
    def tolerance(self) -> float:
        """The error allowed to each panel, over the total. It must exceed the shape's own noise."""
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
    integrand: Callable[[Node], Scaled | Bounded],
    centre_and_width: tuple[Array, Array],
    rounding: Array = 0.0,
    **options: Any,
) -> Scaled:
    options |= {"tolerance": shape.tolerance + rounding, "exact_decays": shape.exact_decays()}
    return integrate_pieces(integrand, edges, centre_and_width, **options)


# A program often holds several windows on one prior. As `compiled` functions, these two are traced
# only once for all of them.
@compiled
def _log_area(shape: AbstractShape, edges: Array) -> Array:
    def integrand(node: Node) -> Scaled:
        return Scaled(shape(node).to_log(), jnp.ones((1, *node.point.offset.shape)))

    area = _integrate(shape, edges, integrand, shape.centre_and_width())
    return jnp.where(jnp.isinf(area.log), area.log, area.log + jnp.log(area.factor[0]))


@compiled
def _moments(slab: "IntegratedSlab", likelihood: AbstractLikelihood, *, count: int) -> Scaled:
    """The integrals of (θ − pivot)^i · likelihood ratio · shape for i < `count`."""

    def moments(kernel: AbstractLikelihood) -> Scaled:
        mode, width = kernel.mode_and_width()

        def integrand(node: Node) -> Scaled | Bounded:
            theta, log_ratio = node.point, kernel.ratio(node.point).to_log()
            powers = jnp.stack([theta.minus(kernel.pivot) ** i for i in range(count)])
            terms = Scaled(log_ratio + slab.shape(node).to_log(), powers)
            if not kernel.is_unimodal:
                return terms
            # Past its mode the likelihood only falls, and the shape has no more than its area left.
            gap, slack = theta.minus(mode), _MODE_ROUNDING * jnp.abs(theta.value)
            return Bounded(terms, log_ratio + slab.log_area, jnp.sign(gap) * (abs(gap) > slack))

        options = {"channels": count, "may_diverge": not kernel.is_unimodal}
        rounding = kernel.rounding()
        return _integrate(slab.shape, slab.edges, integrand, (mode, width), rounding, **options)

    size = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(likelihood)))
    return jax.vmap(moments)(jax.tree.map(lambda x: jnp.broadcast_to(x, size), likelihood))


class IntegratedSlab(AbstractSlab):
    """A shape, normalised on a window."""

    shape: AbstractShape
    edges: Array
    """The window's ends and the cuts between them, as `piece_edges` lists them."""
    log_area: Array
    """−∞ if the window holds none of the shape, and ∞ if it is not integrable."""

    def __init__(self, shape: AbstractShape, window: Window) -> None:
        low, high = window
        # Each piece needs a finite end, and its points are only as fine as their distance from it.
        cuts = jnp.append(jnp.where(low < -1e3, 0.0, jnp.nan), shape.cuts(window))
        is_too_rough = (cuts == jnp.inf).any()
        self.shape, self.edges = shape, piece_edges(low, cuts, high)
        self.log_area = _log_area(shape, self.edges) + jnp.where(is_too_rough, jnp.nan, 0.0)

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
            area = _log_area(self.shape, jnp.minimum(self.edges, theta))
            return area - self.log_area >= log_share

        return bisect(is_past, self.edges[0], self.edges[-1])[1]

    def density(self, theta: Array) -> Scaled:
        return self.density_near(Split(theta))

    def density_near(self, theta: Split) -> Scaled:
        """The density, accurate however near θ is to a pole at its origin."""
        value = self.shape(Node(theta, theta)) / Scaled(self.log_scale)
        inside = (theta.minus(self.edges[0]) >= 0) & (theta.minus(self.edges[-1]) <= 0)
        return value.where(inside & (self.log_area != -jnp.inf))

    def log_marginal(self, likelihood: AbstractLikelihood) -> Array:
        moments = _moments(self, likelihood, count=1)
        log_marginal = moments.log + jnp.log(moments.factor[:, 0]) - self.log_scale
        return jnp.where(self.log_scale == jnp.inf, jnp.nan, log_marginal)

    def shift(self, likelihood: AbstractLikelihood) -> tuple[Array, Array]:
        area, first, second = _moments(self, likelihood, count=3).factor.T
        return first / area, jnp.sqrt(second / area)
