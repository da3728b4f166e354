"""The integrals of the posterior times 1, d and d², piece by piece, for a distance d."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.inference._joint import MINUTE
from jaxpost.inference._pieces import Pieces, Run
from jaxpost.numerics import (
    GAUSS,
    TANH_SINH,
    Domain,
    FixedRule,
    Node,
    Scaled,
    Split,
    concave_ceiling,
    integrate_interval,
)

_NEGLIGIBLE = 36.0  # exp(−36) is the relative spacing of floats.
_ORDERS = np.arange(3)[:, None]
_MOST_SPANS = 4
_LEAST_SPAN = 1e-140  # Its square must be a float.
# With these, the parts of a piece can shrink a millionfold or reach out to 1e20 units. A piece that
# needs more is cheaper by adaptive panels.
_GROWTH, _MOST_PARTS, _MOST_FAILURES = 8.0, 32, 7


def _holds(run: Run, points: Array) -> Array:
    return ((points >= run.low) & (points <= run.high)).any()


class Integral(NamedTuple):
    """A visitor for `Pieces.walk`, which adds the three moments of each run to a total."""

    pieces: Pieces
    finest: Array
    spike: Array
    prior_points: Array
    prior_spikes: Array
    centre: Array
    """The point that d is measured from."""
    order: Array
    """The highest power of d that is wanted. Higher ones give 0."""
    tolerance: Array
    is_adaptive: bool
    """Whether a piece that defeats the fixed rules goes to adaptive panels, or gives NaN."""

    def powers(self, theta: Split) -> Array:
        shift = theta.minus(self.centre)
        return jnp.where(self.order >= _ORDERS, jnp.stack([shift**0, shift, shift * shift]), 0.0)

    def reach(self, low: Array, high: Array) -> Array:
        """|d| at the farther of the ends that are finite."""
        ends = jnp.abs(jnp.stack([low, high]) - self.centre)
        return lax.stop_gradient(jnp.where(ends < jnp.inf, ends, 0.0).max())

    def log_worth(self, total: Scaled, run: Run) -> Array:
        """The log of the mass that, if the run held it, would equal the total of some moment."""
        mass, _, second = total.factor
        reach = jnp.where(self.order > 0, self.reach(run.low, run.high), 0.0)
        least = jnp.where(self.order == 2, second / reach / reach, mass / (1 + reach) ** 2)
        return lax.stop_gradient(total.log + jnp.log(jnp.fmin(mass, least)))

    def by_rule(
        self, rule: FixedRule, total: Scaled, run: Run
    ) -> tuple[Scaled, Array, Array, Array]:
        """The run's moments, whether they are accurate, a bound on the log, and the nodes' logs."""
        length, nodes = run.high - run.low, rule.nodes(run.low, run.high)
        logs = self.pieces.log(nodes)
        top, size = lax.stop_gradient((logs.max(), length))
        values = Scaled(logs).relative_to(top)
        sums = length / size * (self.powers(nodes) * values) @ rule.weights
        area = Scaled(top + jnp.log(size), sums)
        worth = self.log_worth(total.plus(area), run)
        allowed = 100 * self.tolerance * jnp.exp(worth - area.log)  # The checks overstate errors.
        # A peak can hide at an end, or between nodes that are all negligible.
        is_inner = abs(rule.shares) > MINUTE
        inner = lax.stop_gradient(logs[is_inner])
        ceiling = concave_ceiling(rule.shares[is_inner] % 1, inner)
        is_seen = run.top < inner.max() + 1
        is_seen &= (ceiling < top + 2) | (ceiling + jnp.log(size) < worth - _NEGLIGIBLE)
        is_fine = (jnp.abs(rule.checks @ values).max() < allowed) & is_seen
        return area, is_fine & jnp.isfinite(top) & (length < jnp.inf), ceiling, inner

    def by_parts(self, total: Scaled, run: Run) -> Scaled:
        """The total with one piece added, in parts that shrink until the tanh-sinh rule serves.

        An endless piece is followed until it is negligible, so its tail must fall steadily.
        """
        is_upward, is_endless = run.low > -jnp.inf, run.high - run.low == jnp.inf
        start, stop = jnp.where(is_upward, jnp.array(run[:2]), jnp.array(run[1::-1]))

        def add_part(state: tuple[Array, ...]) -> tuple[Array, ...]:
            parts, failures, place, length, top, _, total = state
            is_last = length >= abs(stop - place)
            onward = jnp.where(
                is_last, stop, lax.stop_gradient(place + (2 * is_upward - 1) * length)
            )
            ends = jnp.where(is_upward, jnp.stack([place, onward]), jnp.stack([onward, place]))
            part = run._replace(low=ends[0], high=ends[1], top=-jnp.inf)
            area, is_fine, _, logs = self.by_rule(TANH_SINH, total, part)
            total = total.plus(area).where(is_fine, total)
            rest = jnp.where(is_upward, logs[-1], logs[0]) + jnp.log1p(self.reach(*ends))
            is_last |= is_endless & (rest < self.log_worth(total, part) - _NEGLIGIBLE)
            length = lax.stop_gradient(ends[1] - ends[0]) * jnp.where(is_fine, _GROWTH, 1 / _GROWTH)
            place = jnp.where(is_fine, onward, place)
            top = jnp.where(is_fine, jnp.maximum(top, logs.max()), top)
            return parts + 1, failures + ~is_fine, place, length, top, is_fine & is_last, total

        first = 1 + self.reach(run.low, run.high) / 1000  # So that it spans many floats.
        length = lax.stop_gradient(jnp.where(is_endless, first, run.high - run.low))
        failures = jnp.where(_holds(run, self.prior_spikes), _MOST_FAILURES, 0)
        *_, top, is_done, total = lax.while_loop(
            lambda state: (state[0] < _MOST_PARTS) & (state[1] < _MOST_FAILURES) & ~state[5],
            add_part,
            (0, failures, start, length, -jnp.inf, False, total),
        )
        return total * Scaled(jnp.where(is_done & (run.top < top + 1), 0.0, jnp.nan))

    def by_panels(self, total: Scaled, run: Run) -> Scaled:
        """The total with one piece added, by the adaptive integrator."""
        pieces, order = self.pieces, self.order
        may_be_narrow = (order == 2) & (pieces.is_spiky | _holds(run, self.prior_points))

        def attempt(state: tuple[Array, Array, Scaled]) -> tuple[Array, Array, Scaled]:
            left, span, _ = state

            def integrand(node: Node) -> Scaled:
                # Within the span the mass steers the panels. Beyond it the highest moment does, so
                # that its tail is followed.
                terms = self.powers(node.point)
                size = lax.stop_gradient(span**order + jnp.abs(terms[order.astype(int)]))
                logs = pieces.log(node.point) + jnp.log(size)
                return Scaled(logs, jnp.vstack([size, terms]) / size)

            domain, tolerance = Domain(run.low, run.high, self.centre, 1.0), self.tolerance + 1e-11
            found = integrate_interval(integrand, domain, tolerance=tolerance, channels=4)
            size = lax.stop_gradient(jnp.where(found.factor[1] > 0, found.factor[1], 1.0))
            both = total.plus(Scaled(found.log + jnp.log(size), found.factor[1:] / size))
            # A spike can hold nearly all the mass, and its faint surroundings all the variance.
            # The span was then too wide for the variance to steer, and the next is the spread.
            mass, _, second = lax.stop_gradient(both.factor)
            is_coarse = may_be_narrow & (found[0].to_log() > both[2].to_log() + np.log(100))
            spread = jnp.maximum(jnp.sqrt(second / mass), _LEAST_SPAN)
            return jnp.where(is_coarse, left - 1, 0), spread, both

        span = 1 + self.reach(pieces.edges[1], pieces.edges[pieces.last - 1])
        first = jnp.array(_MOST_SPANS), span, total
        return lax.while_loop(lambda state: state[0] > 0, attempt, first)[2]

    def visit(self, total: Scaled, run: Run) -> tuple[Array, Scaled]:
        """Whether the run has been dealt with, by skipping it or adding it, and the new total."""
        length = run.high - run.low
        # The prior may change on any scale beside one of its points, and Gauss's nodes miss that.
        is_plain = (length < jnp.inf) & ~_holds(run, self.prior_points)
        area, is_resolved, ceiling, _ = self.by_rule(GAUSS, total, run)
        most = jnp.maximum(run.ceiling, ceiling) + jnp.log(length)
        is_faint = is_plain & (most <= self.log_worth(total, run) - _NEGLIGIBLE)
        is_faint |= jnp.isnan(total.log)  # One failure settles the result, and each takes long.
        is_resolved &= is_plain & (run.is_single | (length < 4 * self.finest))
        is_resolved &= length < 20 * self.spike  # Or a low spike fits outside the outermost nodes.

        def one_piece() -> Scaled:
            if not self.is_adaptive:
                return self.by_parts(total, run)
            area, is_fine, _, _ = self.by_rule(TANH_SINH, total, run)
            is_fine &= ~_holds(run, self.prior_spikes)
            return lax.cond(is_fine, lambda: total.plus(area), lambda: self.by_panels(total, run))

        case = jnp.select([is_faint, is_resolved, run.is_single], [0, 1, 2], 0)
        branches = lambda: total, lambda: total.plus(area), one_piece
        return is_faint | is_resolved | run.is_single, lax.switch(case, branches)
