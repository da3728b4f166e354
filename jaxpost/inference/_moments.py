"""The mass, the mean and the variance of one posterior, for any family and prior."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.inference._joint import MINUTE, JointDensity
from jaxpost.inference._likelihood import Sample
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
from jaxpost.priors import Window

_NEGLIGIBLE = 36.0
_ORDERS = np.arange(3)[:, None]
_FAR_LOGS = np.array([240.0, 300.0])
_MOST_PASSES, _MOST_SPANS = 6, 4
_LEAST_SPAN = 1e-140  # Its square must be a float.
# A log of this size is rounded by 2e-8, which averages down to about 1e-9 over the nodes.
_LARGEST_LOG = 2e8
_RECENTRED_LOG = 1e4  # Above this, a pass from a nearer pivot may gain digits that matter.
_LOG_EACH = 10.0  # What an ordinary observation may add to the log, from any pivot.


class Status(enum.IntEnum):
    """Up to `VARIANCE`, the highest moment that exists."""

    MASS = 0
    MEAN = 1
    VARIANCE = 2
    IMPROPER = -1
    IMPOSSIBLE = -2
    FAILED = -3
    ROUNDED = -4
    CROWDED = -5


def _highest_order(pieces: Pieces, centre: Array) -> Array:
    """Of the moments that the tails allow; −1 if they allow no mass."""
    far = pieces.log(Split(centre, np.outer([-1, 1], np.exp(_FAR_LOGS)).ravel())).reshape(2, 2)
    decay = jnp.nan_to_num((far[:, 0] - far[:, 1]) / np.diff(_FAR_LOGS), nan=jnp.inf)
    is_endless = jnp.isinf(pieces.edges[jnp.stack([0, pieces.last])])
    return lax.stop_gradient(
        jnp.clip(jnp.ceil(jnp.where(is_endless, decay, 9).min() - 1e-6) - 2, -1, 2)
    )


def _holds(run: Run, points: Array) -> Array:
    return ((points >= run.low) & (points <= run.high)).any()


class _Integral(NamedTuple):
    """Of the posterior times 1, d and d², where d is the distance from `centre`."""

    pieces: Pieces
    finest: Array
    spike: Array
    prior_points: Array
    prior_spikes: Array
    centre: Array
    order: Array
    tolerance: Array

    def powers(self, theta: Split) -> Array:
        shift = theta.minus(self.centre)
        return jnp.stack([jnp.ones_like(shift), shift, shift * shift]) * (self.order >= _ORDERS)

    def reach(self, low: Array, high: Array) -> Array:
        """|d| at the farther finite end."""
        ends = jnp.abs(jnp.stack([low, high]) - self.centre)
        return lax.stop_gradient(jnp.where(ends < jnp.inf, ends, 0.0).max())

    def log_worth(self, total: Scaled, run: Run) -> Array:
        """Of the mass in a run that would count as much as the total, in some one moment."""
        mass, _, second = total.factor
        reach = self.reach(run.low, run.high)
        least = jnp.where(self.order == 2, second / reach / reach, mass / (1 + reach) ** 2)
        return lax.stop_gradient(total.log + jnp.log(jnp.fmin(mass, least)))

    def by_panels(self, total: Scaled, run: Run) -> Scaled:
        """The total, with one gap added."""
        pieces, order = self.pieces, self.order
        may_be_narrow = (order == 2) & (pieces.is_spiky | _holds(run, self.prior_points))

        def attempt(state: tuple[Array, Array, Scaled]) -> tuple[Array, Array, Scaled]:
            left, span, _ = state

            def integrand(node: Node) -> Scaled:
                # Beyond the span the highest moment steers, so that its tail is followed.
                terms = self.powers(node.point)
                size = lax.stop_gradient(span**order + jnp.abs(terms[order.astype(int)]))
                logs = pieces.log(node.point) + jnp.log(size)
                return Scaled(logs, jnp.vstack([size, terms]) / size)

            domain, tolerance = Domain(run.low, run.high, self.centre, 1.0), self.tolerance + 1e-11
            found = integrate_interval(integrand, domain, tolerance=tolerance, channels=4)
            size = lax.stop_gradient(jnp.where(found.factor[1] > 0, found.factor[1], 1.0))
            both = total.plus(Scaled(found.log + jnp.log(size), found.factor[1:] / size))
            # A spike can hold nearly all the mass, and its faint surroundings all the variance.
            mass, _, second = lax.stop_gradient(both.factor)
            is_coarse = may_be_narrow & (found[0].to_log() > both[2].to_log() + np.log(100))
            spread = jnp.maximum(jnp.sqrt(second / mass), _LEAST_SPAN)
            return jnp.where(is_coarse, left - 1, 0), spread, both

        span = 1 + self.reach(pieces.edges[1], pieces.edges[pieces.last - 1])
        first = jnp.array(_MOST_SPANS), span, total
        return lax.while_loop(lambda state: state[0] > 0, attempt, first)[2]

    def by_rule(self, rule: FixedRule, total: Scaled, run: Run) -> tuple[Scaled, Array, Array]:
        """With whether its error is negligible in the total, and the most that the log can be."""
        length, nodes = run.high - run.low, rule.nodes(run.low, run.high)
        logs = self.pieces.log(nodes)
        top, size = lax.stop_gradient((logs.max(), length))
        values = Scaled(logs).relative_to(top)
        sums = length / size * (self.powers(nodes) * values) @ rule.weights
        area = Scaled(top + jnp.log(size), sums)
        worth = self.log_worth(total.plus(area), run)
        allowed = 100 * self.tolerance * jnp.exp(worth - area.log)
        # A peak can hide at an end, or between nodes that are all negligible.
        is_inner = abs(rule.shares) > MINUTE
        inner = lax.stop_gradient(logs[is_inner])
        ceiling = concave_ceiling(rule.shares[is_inner] % 1, inner)
        is_seen = run.top < inner.max() + 1
        is_seen &= (ceiling < top + 2) | (ceiling + jnp.log(size) < worth - _NEGLIGIBLE)
        is_fine = (jnp.abs(rule.checks @ values).max() < allowed) & is_seen
        return area, is_fine & jnp.isfinite(top) & (length < jnp.inf), ceiling

    def visit(self, total: Scaled, run: Run) -> tuple[Array, Scaled]:
        length = run.high - run.low
        # The prior may change on any scale beside one of its points, and Gauss's nodes miss that.
        is_plain = (length < jnp.inf) & ~_holds(run, self.prior_points)
        area, is_resolved, ceiling = self.by_rule(GAUSS, total, run)
        most = jnp.maximum(run.ceiling, ceiling) + jnp.log(length)
        is_faint = is_plain & (most <= self.log_worth(total, run) - _NEGLIGIBLE)
        is_faint |= jnp.isnan(total.log)  # One failure settles it, and each takes long.
        is_resolved &= is_plain & (run.is_single | (length < 4 * self.finest))
        is_resolved &= length < 20 * self.spike  # Or a low one lies outside the outermost nodes.

        def one_gap() -> Scaled:
            area, is_fine, _ = self.by_rule(TANH_SINH, total, run)
            is_fine &= ~_holds(run, self.prior_spikes)
            return lax.cond(is_fine, lambda: total.plus(area), lambda: self.by_panels(total, run))

        case = jnp.select([is_faint, is_resolved, run.is_single], [0, 1, 2], 0)
        branches = lambda: total, lambda: total.plus(area), one_gap
        return is_faint | is_resolved | run.is_single, lax.switch(case, branches)


class _Pass(NamedTuple):
    count: Array
    centre: Array
    """In units. It is also the pivot."""
    total: Scaled
    mean: Array
    is_final: Array


def moments(sample: Sample, _order: int = 0) -> Array:
    """The log of the mass, the mean, the variance, the `Status`, and the pivot of that log.

    The variance is NaN if rounding has taken it, but not the mean.
    """
    joint = JointDensity.of(sample)
    likelihood, belief, has_density = joint.likelihood, joint.belief, not sample.prior.is_discrete
    unit = joint.unit if has_density else jnp.nan_to_num(joint.unit, nan=1.0)
    support, prior_points = Window(*(end / unit for end in joint.support)), belief.points / unit
    pivot = lax.stop_gradient(jnp.clip(likelihood.centre, *joint.support))
    points = jnp.append(likelihood.points / unit, prior_points)
    log, spike = joint.in_units(pivot), likelihood.spike / unit
    pieces = Pieces.of(log, points, support, jnp.minimum(spike, 1.0), likelihood.is_spiky)
    marks = likelihood.finest / unit, spike, prior_points, joint.prior_spikes(pivot) / unit
    start, peak = pieces.peak()
    order = _highest_order(pieces, peak) if has_density else jnp.array(2.0)
    tolerance = 1e-12 + 4 * EPSILON * lax.stop_gradient(sample.n) * (likelihood.finest == 0)
    is_improper = (order < 0) | ((likelihood.pole <= -1 + 1e-6) & has_density)
    nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(3))

    def about(centre: Array) -> Scaled:
        here = pieces._replace(log=joint.in_units(centre * unit))
        integral = _Integral(here, *marks, centre, order, tolerance)
        total, is_open = nothing, (support.low < support.high) & ~is_improper & belief.is_whole
        if has_density:
            total = lax.cond(
                is_open, lambda: here.walk(start, integral.visit, nothing), lambda: nothing
            )
        if len(belief.atoms):
            logs = likelihood.log(Split(belief.atoms), centre * unit) + belief.log_weights
            top = lax.stop_gradient(logs.max())
            sums = integral.powers(Split(belief.atoms / unit)) @ Scaled(logs).relative_to(top)
            total = total.plus(Scaled(top - jnp.log(unit), sums))
        return total

    # If the centre proves far from the mean, the variance cancels and the logs may be large. Then
    # another pass starts from the mean, for as long as that helps.
    def one_pass(last: _Pass) -> _Pass:
        centre, total = last.mean, about(last.mean)
        log, (mass, first, second) = lax.stop_gradient((total.log, total.factor))
        cancels = (order == 2) & (second * mass < (1 + 1e-4) * first * first)
        is_large = jnp.abs(log) > _RECENTRED_LOG + _LOG_EACH * lax.stop_gradient(sample.n)
        is_moved = (first * first > 1e-2 * second * mass) & (centre + first / mass != centre)
        is_final = ~((cancels | is_large) & is_moved) | (last.count + 1 == _MOST_PASSES)
        return _Pass(last.count + 1, centre, total, centre + first / mass, is_final)

    last = _Pass(jnp.array(0), peak, nothing, peak, jnp.array(False))
    _, centre, total, _, _ = lax.while_loop(lambda last: ~last.is_final, one_pass, last)
    mass, first, second = total.factor
    mean, variance = centre + first / mass, jnp.maximum(second / mass - (first / mass) ** 2, 0.0)

    spread = jnp.where(order == 2, jnp.sqrt(variance), 1.0)
    size = jnp.abs(total.log) if has_density else jnp.where(variance > 0, jnp.abs(total.log), 0.0)
    if joint.conjugate is not None:
        # In the prior's far tail, its steep log and the data's cancel across the posterior.
        ends = Split(centre * unit, (first / mass + spread * np.array([-0.1, 0.1])) * unit)
        fall = 5 * jnp.abs(jnp.diff(joint.log_prior(centre * unit)(ends))[0])
        size += jnp.where(fall < jnp.inf, fall, 0.0)
    is_rounded = size > _LARGEST_LOG
    # The spacing of floats at the mean may still be wider than its error.
    has_mean = ~is_rounded | ((size * spread < jnp.abs(mean)) & (size * EPSILON < 1e-2))
    is_lost = (jnp.abs(likelihood.merged / unit - mean) < 1e3 * (1 + spread)).any()
    has_mean &= ~(is_lost & has_density)
    is_rounded |= (order == 2) & has_density & (variance < 1e-6 * second / mass)
    faults = [
        (jnp.logical_not(belief.is_whole), Status.CROWDED),
        (jnp.isnan(unit), Status.ROUNDED),
        (is_improper | (total.log == jnp.inf), Status.IMPROPER),
        (total.log == -jnp.inf, Status.IMPOSSIBLE),
        (~(mass > 0) | jnp.isnan(total.log), Status.FAILED),
        (~has_mean, Status.ROUNDED),
    ]
    status = jnp.select([x for x, _ in faults], [x.value for _, x in faults], order)
    log_mass = total[0].to_log() + jnp.log(unit) + jnp.where(size > _LARGEST_LOG, jnp.nan, 0.0)
    variance = variance * unit * unit + jnp.where(is_rounded, jnp.nan, 0.0)
    return jnp.stack([log_mass, mean * unit, variance, status, centre * unit])
