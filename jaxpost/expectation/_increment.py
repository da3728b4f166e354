"""The step ψ(n + 1) − ψ(n) without cancellation: Corollary 7, for every family.

Each family is a Bernoulli, Poisson or Brownian process, read at fixed times or at its events. With
q the posterior of θ0 and m the posterior mean, q drifts under θ1 at the rate

    q · (m − θ0)(m − θ1) / v(m),

where v is m(1 − m), m or σ². A step is that drift, averaged over the stages that it spans.
"""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import tolerance
from jaxpost.numerics import Scaled, Split, integrate

_LOG_FLOOR = -230.0  # Drifts below 1e-100 of ψ are not resolved.
_SAFETY = 30.0  # The tolerance is for each panel, and a sum may have some tens of panels.


def step_bounds(problem: Problem, n: Array) -> tuple[Array, Array, Array]:
    """(low, high, log): ψ(n + 1) − ψ(n) lies between low · exp(log) and high · exp(log)."""
    stages = problem.family.stages(n)
    family, theta1, space = stages.family, problem.theta1, stages.family.space
    measure = problem.prior.measure(family)
    target = measure.target(problem.theta0)
    ends = [end for end in (space.low, space.high) if abs(end) < jnp.inf]
    pivots = jnp.stack([target.theta, theta1, *ends])

    elsewhere = jnp.append(measure.atoms != target.theta, jnp.ones(len(measure.slabs), bool))
    is_certain = ~(elsewhere & (measure.weights.live_log > -jnp.inf)).any()

    def drift(size: Array) -> tuple[Array, Array, Array]:
        statistic = family.stage_statistic(theta1, size)
        # With one possible statistic, or one possible θ, nothing is overlooked and a tie is exact.
        floor = jnp.where((statistic.high > statistic.low) & ~is_certain, jnp.exp(_LOG_FLOOR), 0.0)

        def summand(u: Split) -> Scaled:
            likelihood = family.likelihood(target.theta, size, u)
            joint = measure.joint(likelihood)
            marginal = joint.sum()
            posterior = (joint / marginal).to_float()

            def from_pivot(pivot: Array) -> list[Array]:
                shifts = measure.shifts(family.likelihood(pivot, size, u))
                return [jnp.where(posterior > 0, posterior * x, 0.0).sum(axis=0) for x in shifts]

            shifts, sizes = lax.map(from_pivot, pivots)
            variance = family.noise_variance() * jnp.abs(shifts[2:]).prod(axis=0)
            # A posterior that sits on an end has m = θ0 there, and (m − θ0) / v tends to ±1.
            inward = jnp.where(target.theta == space.low, 1.0, -1.0)
            rate = jnp.where(variance > 0, shifts[0] / variance, inward) * shifts[1]
            scale = jnp.where(variance > 0, sizes[0] / variance, 1.0) * sizes[1] + floor
            term = family.occupation(theta1, size, u) * likelihood.zeros() / marginal
            term = term.where((marginal.factor != 0) & (scale != 0))
            return term * Scaled(jnp.log(scale), jnp.stack([jnp.ones_like(rate), rate / scale]))

        accuracy = tolerance(problem, statistic)
        total = integrate(
            summand,
            statistic,
            lattice=family.lattice,
            tolerance=accuracy,
            channels=2,
            valley=40 - _LOG_FLOOR if family.log_concave else jnp.inf,
        )
        error = _SAFETY * (accuracy + 1e-14 * jnp.abs(total.log)) * total.factor[0]
        return total.factor[1] - error, total.factor[1] + error, total.log

    lows, highs, logs = lax.map(drift, stages.sizes)
    log = logs.max()
    lows, highs = lows * jnp.exp(logs - log), highs * jnp.exp(logs - log)
    # Between the stages that were sampled, the drift is bracketed by its neighbours, with room.
    least, most = jnp.minimum(lows[:-1], lows[1:]), jnp.maximum(highs[:-1], highs[1:])
    room = jnp.where(stages.between > 0, (most - least) / 4, 0.0)
    low = stages.weight * lows.sum() + (stages.between * (least - room)).sum()
    high = stages.weight * highs.sum() + (stages.between * (most + room)).sum()
    return low, high, log + target.prior.to_log()


def increment_sign(problem: Problem, n: Array) -> Array:
    """The sign of one step: 0 if it is proved level, and NaN if it is undecided."""
    low, high, log = step_bounds(problem, n)
    level = jnp.where((low == 0) & (high == 0), 0.0, jnp.nan)
    sign = jnp.where(low > 0, 1.0, jnp.where(high < 0, -1.0, level))
    return jnp.where(log < jnp.inf, sign, jnp.nan)
