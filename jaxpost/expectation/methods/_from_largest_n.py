"""ψ over a run of n from the table of marginals, for trials and a prior that needs quadrature.

Only the largest n of a run is integrated. The table here holds R(n, k), the marginal likelihood
over the likelihood at θ0. Its entries can lie beyond the range of floats, so a row is kept as the
ratios of its neighbours.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, Batch, each_strip
from jaxpost.expectation._problem import Problem
from jaxpost.inference._marginal_table import has_table, one_trial_fewer
from jaxpost.numerics import Split, exp, log

WIDTH = 256
"""The sizes in a run, which share one row of integrals."""
_LEAST_LENGTH = 32  # Fewer n would not repay a second compilation.
_COUNTS = 2048  # The length of a row. Every step down costs this much, whatever n is.
_BLOCK = 16  # Counts that are integrated together, and all wait for the slowest.
_MAX_LOG_CHANGE = 3000.0  # A term keeps the rounding of its log at the largest n.


def suits(batch: Batch) -> bool:
    family, prior = batch.problem.family, batch.problem.prior
    is_long = batch.n.shape[-1] >= _LEAST_LENGTH
    return is_long and has_table(family) and prior.needs_quadrature(family)


def _run(problem: Problem, n: Array) -> Array:
    family, theta1 = problem.family, problem.theta1
    measure = problem.prior.measure(family)
    theta0, prior, _ = measure.target(problem.theta0)
    trials, k = family.base(n), np.arange(float(_COUNTS))
    largest = jnp.where(trials < _COUNTS, n, 0.0).max()
    most = family.base(largest)
    steepest = -log(theta0 * (1 - theta0) * theta1 * (1 - theta1))
    wanted = (trials <= most) & ((most - trials) * steepest < _MAX_LOG_CHANGE)
    least = jnp.where(wanted, trials, jnp.inf).min()

    def integrate_block(i: Array, log_r: Array) -> Array:
        counts = jnp.minimum(i * _BLOCK + k[:_BLOCK], most)
        joint = measure.joint(family.likelihood(theta0, largest, Split(counts)))
        return lax.dynamic_update_slice_in_dim(log_r, joint.sum().to_log(), i * _BLOCK, 0)

    def descend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """`growth` is R(row, k + 1) / R(row, k), and each log term is `logs` − `lost`."""
        row, growth, logs, lost, out = state
        terms = jnp.where(k <= row, logs, -jnp.inf)
        top = terms.max()
        out = jnp.where(wanted & (trials == row), top + log(exp(terms - top).sum()), out)
        gain = one_trial_fewer(1.0, growth, 1 - theta0, theta0)  # R(row − 1, k) / R(row, k).
        # Kahan's sum, since the logs may start far larger than they end.
        step = log((row - k) / (row * (1 - theta1) * gain)) - lost
        moved = logs + step
        return row - 1, growth * (jnp.roll(gain, -1) / gain), moved, (moved - logs) - step, out

    blocks = jnp.where(wanted.any(), most.astype(int) // _BLOCK + 1, 0)
    log_r = lax.fori_loop(0, blocks, integrate_block, jnp.zeros(_COUNTS))
    logs = family.probability(theta1, largest, Split(jnp.minimum(k, most))).log - log_r
    growth, out = jnp.exp(jnp.roll(log_r, -1) - log_r), jnp.full_like(n, jnp.nan)
    state = most, growth, logs, jnp.zeros(_COUNTS), out
    *_, out = lax.while_loop(lambda state: state[0] >= least, descend, state)
    return jnp.where(n == 0, 0.0, jnp.where(jnp.isfinite(out), out, jnp.nan)) + prior.to_log()


def log_psi(problems: Problem, n: Array) -> Array:
    """log ψ at (strips, width) n. It is NaN for many trials, and for θ0 or θ1 at an edge."""
    return each_strip(problems, n, _run)
