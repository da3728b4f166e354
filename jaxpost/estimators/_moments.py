"""The mass, the mean and the variance of one posterior, for any family and prior."""

import enum
from collections.abc import Callable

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
        data, prior = likelihood.log(theta), belief.log_density(theta.value)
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


def moments(sample: Sample, _: int = 0) -> Array:
    """The log of the mass, the mean, the variance and the `Status`."""
    likelihood, belief = likelihood_of(sample), Belief.of(sample.family, sample.prior)
    support = likelihood.support.meet(belief.support)
    terrain = Terrain.of(log_posterior(likelihood, belief), likelihood, belief.points, support)
    start, centre = terrain.summit()
    order, unit = (
        _highest_order(terrain, centre),
        lax.stop_gradient(jnp.minimum(terrain.scale, 1 + abs(centre))),
    )
    tolerance = 1e-12 + 4 * EPSILON * lax.stop_gradient(sample.n) * likelihood.is_rough

    def powers(theta: Split) -> Array:
        shift = theta.minus(centre) / unit
        return jnp.stack([jnp.ones_like(shift), shift, shift * shift]) * (order >= _ORDERS)

    def reach_of(run: Run) -> Array:
        """The distance from the centre to the farther finite end, in units."""
        ends = jnp.abs(jnp.stack([run.low, run.high]) - centre) / unit
        return lax.stop_gradient(1 + jnp.where(ends < jnp.inf, ends, 0.0).max())

    def by_panels(run: Run) -> Scaled:
        def integrand(node: Node) -> Scaled:
            # Far out the highest moment steers, so that its tail is followed to the end.
            terms = powers(node.from_end)
            size = lax.stop_gradient(1 + jnp.abs(terms[order.astype(int)]) / reach_of(run) ** order)
            return Scaled(
                terrain.log(node.from_end) + jnp.log(size), jnp.vstack([size, terms]) / size
            )

        domain = Domain(run.low, run.high, centre, unit)
        found = integrate_interval(integrand, domain, tolerance=tolerance + 1e-11, channels=4)
        return Scaled(found.log, found.factor[1:])

    def by_rule(rule: FixedRule, run: Run, known: Array) -> tuple[Scaled, Array]:
        """The moments over a run, and whether their error is negligible beside the `known` mass."""
        length, nodes = run.high - run.low, rule.nodes(run.low, run.high)
        logs = terrain.log(nodes)
        top, size = lax.stop_gradient((logs.max(), length))
        values = Scaled(logs).relative_to(top)
        area = Scaled(top + jnp.log(size), length / size * (powers(nodes) * values) @ rule.weights)
        mass = jnp.maximum(area.factor[0], jnp.exp(known - area.log) / reach_of(run) ** 2)
        is_fine = jnp.abs(rule.checks @ values).max() < 100 * tolerance * mass
        return area, is_fine & (run.top < top + 1) & jnp.isfinite(top)

    def visit(total: Scaled, run: Run) -> tuple[Array, Scaled]:
        length, known = run.high - run.low, lax.stop_gradient(total[0].to_log())
        has_point = ((belief.points > run.low) & (belief.points < run.high)).any()
        is_plain = (length < jnp.inf) & ~has_point
        area, is_resolved = by_rule(GAUSS, run, known)
        weight = jnp.maximum(run.ceiling + jnp.log(length), area.log) + 2 * jnp.log(reach_of(run))
        is_faint = is_plain & (weight <= known - _NEGLIGIBLE)
        is_resolved &= is_plain & (run.is_single | (not likelihood.is_rough))

        def one_gap() -> Scaled:
            if not likelihood.is_rough:
                return total.plus(by_panels(run))
            area, is_fine = by_rule(TANH_SINH, run, known)
            return total.plus(lax.cond(is_fine & is_plain, lambda: area, lambda: by_panels(run)))

        case = jnp.select([is_faint, is_resolved, run.is_single], [0, 1, 2], 0)
        branches = lambda: total, lambda: total.plus(area), one_gap
        return is_faint | is_resolved | run.is_single, lax.switch(case, branches)

    total = Scaled(jnp.array(-jnp.inf), jnp.zeros(3))
    if not sample.prior.is_discrete:
        is_open = (support.low < support.high) & (order >= 0) & (likelihood.pole > -1 + 1e-6)
        total = lax.cond(is_open, lambda: terrain.walk(start, visit, total), lambda: total)
    if len(belief.atoms):
        # With atoms alone, the mean is measured from the likeliest.
        logs = likelihood.log(Split(belief.atoms)) + belief.log_weights
        top = lax.stop_gradient(logs.max())
        if sample.prior.is_discrete:
            centre, order = lax.stop_gradient(belief.atoms[logs.argmax()]), jnp.array(2.0)
        total = total.plus(Scaled(top, powers(Split(belief.atoms)) @ Scaled(logs).relative_to(top)))

    mass, first, second = total.factor
    is_improper = (
        (order < 0)
        | (total.log == jnp.inf)
        | ((likelihood.pole <= -1 + 1e-6) & (not sample.prior.is_discrete))
    )
    status = jnp.select(
        [is_improper, total.log == -jnp.inf, ~(mass > 0) | jnp.isnan(total.log)],
        [Status.IMPROPER.value, Status.IMPOSSIBLE.value, Status.FAILED.value],
        order,
    )
    mean, variance = centre + unit * first / mass, unit**2 * (second / mass - (first / mass) ** 2)
    return jnp.stack([total[0].to_log(), mean, jnp.maximum(variance, 0.0), status])
