"""The mass, the mean and the variance of one posterior, for any family and prior."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import EPSILON, Array
from jaxpost.estimators._belief import Belief
from jaxpost.estimators._likelihood import Likelihood, Sample, likelihood_of
from jaxpost.estimators._march import Run, Terrain
from jaxpost.numerics import (
    GAUSS,
    TANH_SINH,
    Domain,
    FixedRule,
    Node,
    Scaled,
    Split,
    integrate_interval,
)

_NEGLIGIBLE = 40.0
_ORDERS = np.arange(3)[:, None]
_FAR_LOGS = np.array([240.0, 300.0])


class Status(enum.IntEnum):
    """Up to `VARIANCE`, the highest moment that exists."""

    MASS = 0
    MEAN = 1
    VARIANCE = 2
    IMPROPER = -1
    IMPOSSIBLE = -2
    FAILED = -3


def log_posterior(likelihood: Likelihood, belief: Belief) -> Callable[[Split], Array]:
    """Up to a constant."""

    def log(theta: Split) -> Array:
        data, prior = likelihood.log(theta), belief.log_near(theta)
        # An honest formula may overflow far out, or meet a pole by rounding.
        is_lost = (jnp.abs(theta.offset) > 1e9 * likelihood.scale) | (theta.value == theta.origin)
        return jnp.where(
            (data == -jnp.inf) | (is_lost & ~(data + prior < jnp.inf)), -jnp.inf, data + prior
        )

    return log


def _highest_order(terrain: Terrain, centre: Array) -> Array:
    """Of the moments that the tails allow; −1 if they allow no mass."""
    far = terrain.log(Split(centre, np.outer([-1, 1], np.exp(_FAR_LOGS)).ravel())).reshape(2, 2)
    decay = jnp.nan_to_num((far[:, 0] - far[:, 1]) / np.diff(_FAR_LOGS), nan=jnp.inf)
    is_endless = jnp.isinf(terrain.edges[jnp.stack([0, terrain.last])])
    return lax.stop_gradient(
        jnp.clip(jnp.ceil(jnp.where(is_endless, decay, 9).min() - 1e-6) - 2, -1, 2)
    )


class _Integral(NamedTuple):
    """Of the posterior times 1, d and d², where d is the distance from `centre` in units."""

    terrain: Terrain
    is_rough: bool
    prior_points: Array
    centre: Array
    unit: Array
    order: Array
    tolerance: Array

    def powers(self, theta: Split) -> Array:
        shift = theta.minus(self.centre) / self.unit
        return jnp.stack([jnp.ones_like(shift), shift, shift * shift]) * (self.order >= _ORDERS)

    def reach(self, low: Array, high: Array) -> Array:
        """About d at the farther finite end."""
        ends = jnp.abs(jnp.stack([low, high]) - self.centre) / self.unit
        return lax.stop_gradient(1 + jnp.where(ends < jnp.inf, ends, 0.0).max())

    def by_panels(self, run: Run) -> Scaled:
        terrain, order = self.terrain, self.order
        span = self.reach(terrain.edges[1], terrain.edges[terrain.last - 1])

        def integrand(node: Node) -> Scaled:
            # Beyond all the points the highest moment steers, so that its tail is followed.
            terms = self.powers(node.from_end)
            size = lax.stop_gradient(1 + jnp.abs(terms[order.astype(int)]) / span**order)
            logs = terrain.log(node.from_end) + jnp.log(size)
            return Scaled(logs, jnp.vstack([size, terms]) / size)

        domain = Domain(run.low, run.high, self.centre, self.unit)
        found = integrate_interval(integrand, domain, tolerance=self.tolerance + 1e-11, channels=4)
        return Scaled(found.log, found.factor[1:])

    def by_rule(self, rule: FixedRule, run: Run, known: Array) -> tuple[Scaled, Array]:
        """With whether the error is negligible beside the log of the mass that is `known`."""
        length, nodes = run.high - run.low, rule.nodes(run.low, run.high)
        logs = self.terrain.log(nodes)
        top, size = lax.stop_gradient((logs.max(), length))
        values = Scaled(logs).relative_to(top)
        sums = length / size * (self.powers(nodes) * values) @ rule.weights
        others = jnp.exp(known - top) / size / self.reach(run.low, run.high) ** 2
        allowed = 100 * self.tolerance * jnp.maximum(sums[0], others)
        is_fine = (jnp.abs(rule.checks @ values).max() < allowed) & (run.top < top + 1)
        return Scaled(top + jnp.log(size), sums), is_fine & jnp.isfinite(top) & (length < jnp.inf)

    def visit(self, total: Scaled, run: Run) -> tuple[Array, Scaled]:
        length, known = run.high - run.low, lax.stop_gradient(total[0].to_log())
        # The prior may change on any scale beside one of its points, and Gauss's nodes miss that.
        has_point = ((self.prior_points >= run.low) & (self.prior_points <= run.high)).any()
        is_plain = (length < jnp.inf) & ~has_point
        area, is_resolved = self.by_rule(GAUSS, run, known)
        most = jnp.maximum(run.ceiling + jnp.log(length), area.log)
        is_faint = is_plain & (
            most + 2 * jnp.log(self.reach(run.low, run.high)) <= known - _NEGLIGIBLE
        )
        is_resolved &= is_plain & (run.is_single | (not self.is_rough))

        def one_gap() -> Scaled:
            area, is_fine = self.by_rule(TANH_SINH, run, known)
            return total.plus(lax.cond(is_fine, lambda: area, lambda: self.by_panels(run)))

        case = jnp.select([is_faint, is_resolved, run.is_single], [0, 1, 2], 0)
        branches = lambda: total, lambda: total.plus(area), one_gap
        return is_faint | is_resolved | run.is_single, lax.switch(case, branches)


def moments(sample: Sample, _order: int = 0) -> Array:
    """The log of the mass, the mean, the variance and the `Status`."""
    likelihood, belief = likelihood_of(sample), Belief.of(sample.family, sample.prior)
    support, has_density = likelihood.support.meet(belief.support), not sample.prior.is_discrete
    terrain = Terrain.of(log_posterior(likelihood, belief), likelihood, belief.points, support)
    start, summit = terrain.summit()
    order = _highest_order(terrain, summit) if has_density else jnp.array(2.0)
    unit = lax.stop_gradient(jnp.minimum(terrain.scale, 1 + abs(summit)))
    tolerance = 1e-12 + 4 * EPSILON * lax.stop_gradient(sample.n) * likelihood.is_rough
    is_improper = (order < 0) | ((likelihood.pole <= -1 + 1e-6) & has_density)
    nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(3))

    def about(centre: Array) -> Scaled:
        integral = _Integral(
            terrain, likelihood.is_rough, belief.points, centre, unit, order, tolerance
        )
        total, is_open = nothing, (support.low < support.high) & ~is_improper
        if has_density:
            total = lax.cond(
                is_open, lambda: terrain.walk(start, integral.visit, nothing), lambda: nothing
            )
        if len(belief.atoms):
            logs = likelihood.log(Split(belief.atoms)) + belief.log_weights
            top = lax.stop_gradient(logs.max())
            sums = integral.powers(Split(belief.atoms)) @ Scaled(logs).relative_to(top)
            total = total.plus(Scaled(top, sums))
        return total

    # If the summit proves far from the mean, the variance cancels, and a second pass starts there.
    def one_pass(state: tuple[Array, Array, Array, Scaled]) -> tuple[Array, Array, Array, Scaled]:
        passes, _, centre, _ = state
        total = about(centre)
        mass, first, second = lax.stop_gradient(total.factor)
        cancels = (order == 2) & (second * mass < (1 + 1e-4) * first * first)
        return jnp.where(cancels, passes + 1, 2), centre, centre + unit * first / mass, total

    state = jnp.array(0), summit, summit, nothing
    _, centre, _, total = lax.while_loop(lambda state: state[0] < 2, one_pass, state)
    mass, first, second = total.factor
    status = jnp.select(
        [
            is_improper | (total.log == jnp.inf),
            total.log == -jnp.inf,
            ~(mass > 0) | jnp.isnan(total.log),
        ],
        [Status.IMPROPER.value, Status.IMPOSSIBLE.value, Status.FAILED.value],
        order,
    )
    mean, variance = centre + unit * first / mass, unit**2 * (second / mass - (first / mass) ** 2)
    return jnp.stack([total[0].to_log(), mean, jnp.maximum(variance, 0.0), status])
