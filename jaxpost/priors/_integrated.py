"""A density whose marginals are found by quadrature."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Domain, Node, Scaled, Split, integrate_interval
from jaxpost.priors._base import Window
from jaxpost.priors._measure import AbstractSlab


class AbstractShape(eqx.Module):
    """A density up to a constant factor."""

    @abc.abstractmethod
    def __call__(self, node: Node) -> Scaled: ...

    @property
    def tolerance(self) -> float:
        return 3e-13

    def breakpoints(self) -> Array:
        return jnp.zeros(0)

    def centre_and_width(self) -> tuple[Array, Array]:
        """Where to start looking for its mass."""
        return 0.0, 1.0


def _integrate_pieces(
    f: Callable[[Node], Scaled], edges: Array, centre_and_width: tuple[Array, Array], **options: Any
) -> Scaled:
    def piece(ends: tuple[Array, Array]) -> Scaled:
        return integrate_interval(f, Domain(*ends, *lax.stop_gradient(centre_and_width)), **options)

    pieces = lax.map(piece, (edges[:-1], edges[1:]))
    top = lax.stop_gradient(Scaled(pieces.log, pieces.factor[:, 0]).live_log.max())
    return Scaled(top, Scaled(pieces.log[:, None], pieces.factor).relative_to(top).sum(axis=0))


class IntegratedSlab(AbstractSlab):
    """A shape, normalised on a window."""

    shape: AbstractShape
    edges: Array
    log_area: Array
    """−∞ if the window holds none of the shape, and ∞ if it is not integrable."""

    def __init__(self, shape: AbstractShape, window: Window, may_span_line: bool) -> None:
        low, high = window
        cuts = shape.breakpoints()
        if may_span_line:  # Each piece needs a finite end.
            cuts = jnp.append(cuts, jnp.where((low == -jnp.inf) & (high == jnp.inf), 0.0, low))
        cuts = jnp.where(cuts <= low, low, jnp.where(cuts >= high, high, cuts))
        self.shape = shape
        self.edges = jnp.hstack([low, jnp.sort(cuts), high])

        def integrand(node: Node) -> Scaled:
            return Scaled(shape(node).to_log(), jnp.ones((1, len(node.point.offset))))

        area = _integrate_pieces(
            integrand, self.edges, shape.centre_and_width(), tolerance=shape.tolerance
        )
        self.log_area = jnp.where(jnp.isinf(area.log), area.log, area[0].to_log())

    def density(self, theta: Array) -> Scaled:
        value = self.shape(Node(Split(theta), Split(theta))) / Scaled(self.log_area)
        inside = (theta >= self.edges[0]) & (theta <= self.edges[-1]) & (self.log_area != -jnp.inf)
        return value.where(inside)

    def _moments(self, likelihood: AbstractKernel, count: int) -> Scaled:
        """The integrals of (θ − pivot)^i · likelihood ratio · shape for i < `count`."""

        def moments(kernel: AbstractKernel) -> Scaled:
            mode, width = kernel.mode_and_width()

            def integrand(node: Node) -> Scaled:
                powers = jnp.stack([node.point.minus(kernel.pivot) ** i for i in range(count)])
                return Scaled((self.shape(node) * kernel.ratio(node.point)).to_log(), powers)

            def log_remainder(low: Array, high: Array) -> Array:
                highest = kernel.ratio(Split(jnp.clip(mode, low, high))).log
                return jnp.where((low <= mode) & (mode <= high), jnp.inf, highest + self.log_area)

            return _integrate_pieces(
                integrand,
                self.edges,
                (mode, width),
                tolerance=self.shape.tolerance,
                channels=count,
                log_remainder=log_remainder,
            )

        size = jnp.shape(likelihood.excess)
        return jax.vmap(moments)(jax.tree.map(lambda x: jnp.broadcast_to(x, size), likelihood))

    def log_marginal(self, likelihood: AbstractKernel) -> Array:
        moments = self._moments(likelihood, 1)
        log_marginal = moments.log + jnp.log(moments.factor[:, 0]) - self.log_area
        return jnp.where(self.log_area == jnp.inf, jnp.nan, log_marginal)

    def shift(self, likelihood: AbstractKernel) -> tuple[Array, Array]:
        area, first, second = self._moments(likelihood, 3).factor.T
        return first / area, jnp.sqrt(second / area)
