"""The second difference of log ψ, with a bound on its error, and log-concavity.

It falls as 1/n² while the error of log ψ does not, so plain differences end as noise. Two things
put that off. Corollary 11 moves the problem to θ2, which removes the linear term of log ψ and its
rounding. And where log ψ is smooth in n, differences over wide steps h are a polynomial in h²,
which is read at h = 1.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_sizes,
    broadcasting,
    enforce,
    is_traced,
    namespace,
    nan_where_invalid,
    per_problem,
)
from jaxpost.expectation import Problem, as_n_max, error_bound, log_psi, mirrored
from jaxpost.families import (
    AbstractFamily,
    AbstractModel,
    ClosedUnderAverages,
    MultivariateNormal,
    Normal,
)
from jaxpost.priors import AbstractPrior, nearest_atom
from jaxpost.theory._asymptotics import average_constants, log_growth, log_prior

_WIDE_STEPS = np.arange(1.0, 5.0)
_SHARE = 1 / 32  # The first wide step, over n.
_LEAST_WIDE_STEP = 4
_SAFETY = 10.0
_COARSE = 1e-3  # From this relative bound on, a plain difference is worth replacing.


class Curvature(NamedTuple):
    value: Array
    """0 where the error bound cannot settle its sign."""
    error: Array
    """A bound on the error of `value`."""


class LogConcavity(eqx.Module):
    """Each field starts with the batch's shape. Only the centres 2 ≤ n < n_max are judged."""

    is_violated: Array
    """Over n = 0 … n_max: whether ψ(n − 1) · ψ(n + 1) > ψ(n)², beyond the error bound."""
    is_undecided: Array
    """Over n = 0 … n_max: whether the error bound leaves it open."""
    valid: Array
    """False where traced input was bad."""

    @property
    def holds(self) -> Array:
        """Whether ψ is strictly log-concave at every centre."""
        return self.valid & ~self.is_violated.any(axis=-1) & ~self.is_undecided.any(axis=-1)

    @property
    def violations(self) -> list[int]:
        """The violating n of one problem."""
        return _listed(self.is_violated)

    @property
    def undecided(self) -> list[int]:
        """The undecided n of one problem."""
        return _listed(self.is_undecided)


def _listed(mask: Array) -> list[int]:
    if mask.ndim != 1:
        raise ValueError("a batch has no one list of n; use is_violated and is_undecided")
    return np.flatnonzero(np.asarray(mask)).tolist()


def _as_evaluated(problem: Problem, theta: Array) -> Array:
    """θ, or the atom that it is taken for."""
    if problem.family.event_rank:
        return theta
    xp, atom = namespace(problem, theta), nearest_atom(problem.prior.listed_atoms(), theta)
    return xp.where(xp.isnan(atom), theta, atom)


def _at_average(problem: Problem) -> tuple[Problem, Array]:
    """The problem with θ0 = θ1 = θ2 wherever Corollary 11 allows, and log det I(θ2) there."""
    family = problem.family
    if not isinstance(family, ClosedUnderAverages) or problem.prior.is_discrete:
        return problem, np.array(np.nan)
    xp, (theta2, _, log_information) = namespace(problem), average_constants(problem)
    pair = theta2, theta2
    if isinstance(family, Normal | MultivariateNormal):
        # Far from 0, both the rounding of θ2 and its move onto an atom are large enough to matter.
        theta0, pivot = (_as_evaluated(problem, theta) for theta in (problem.theta0, theta2))
        pair = pivot, mirrored(theta0, problem.theta1, pivot)

    def choose(usable: Array) -> list[Array]:
        usable = usable[..., None] if problem.family.event_rank else usable
        return [xp.where(usable, *x) for x in zip(pair, problem.arguments[2:], strict=True)]

    usable = xp.isfinite(log_information)
    for theta in problem.theta0, choose(usable)[0]:
        usable = usable & xp.isfinite(log_prior(problem, theta))
    theta0, theta1 = choose(usable)
    moved = dataclasses.replace(problem, theta0=theta0, theta1=theta1)
    return moved, xp.where(usable, log_information, np.nan)


def _logs_at(problem: Problem, sizes: Array) -> Array:
    """log ψ, with each size that repeats computed once."""
    if is_traced(sizes):
        return log_psi(*problem.arguments, sizes)
    distinct, places = np.unique(sizes, return_inverse=True)
    logs = log_psi(*problem.arguments, distinct)
    return (logs if is_traced(logs) else np.asarray(logs))[..., places.reshape(sizes.shape)]


def _difference(accuracy: float, before: Array, here: Array, after: Array) -> Curvature:
    errors = [error_bound(accuracy, logs) for logs in (before, here, here, after)]
    return Curvature((after - here) - (here - before), sum(errors))


def _extrapolated(wide: Curvature, steps: Array, count: int) -> Curvature:
    """From the first `count` steps along the last axis, to a step of 1."""
    squares, value, error = steps**2, 0.0, 0.0
    for i in range(count):
        weight = 1 / squares[..., i]
        for j in {*range(count)} - {i}:
            weight = weight * (1 - squares[..., j]) / (squares[..., i] - squares[..., j])
        value, error = value + weight * wide.value[..., i], error + abs(weight) * wide.error[..., i]
    return Curvature(value, error)


def _second_differences(problem: Problem, n: Array) -> Curvature:
    """For valid input. The value is NaN where ψ is 0 or ∞."""
    problem, log_information = _at_average(problem)
    family, prior, xp = problem.family, problem.prior, namespace(problem, n)
    unit = namespace(n).floor(namespace(n).minimum(n * _SHARE, (problem.largest_n - n) / 4))
    # On a lattice, a prior with separate bumps makes a ripple that wide steps would not see.
    is_smooth = prior.densities == 1 and prior.is_named and not prior.listed_atoms().size
    is_smooth |= isinstance(family, AbstractFamily) and not family.lattice
    is_wide = (unit >= _LEAST_WIDE_STEP) & (is_smooth or not prior.is_discrete)
    steps = namespace(n).where(is_wide[..., None], unit[..., None] * _WIDE_STEPS, 1.0)
    steps = steps if is_traced(is_wide) or is_wide.any() else steps[..., :0]

    reach = namespace(n).concatenate([np.ones((*n.shape, 1)), steps], axis=-1)
    sizes = namespace(n).concatenate([n[..., None] + x for x in (0, -reach, reach)], axis=-1)
    logs, count = _logs_at(problem, sizes), reach.shape[-1]
    here = logs[..., :1]
    every = _difference(problem.accuracy, logs[..., 1:-count], here, logs[..., -count:])
    plain = Curvature(*(x[..., 0] for x in every))
    if count == 1:
        return plain

    wide = Curvature(*(x[..., 1:] for x in every))
    steps = namespace(n).where(is_wide[..., None], steps, _WIDE_STEPS)
    fine, coarse = _extrapolated(wide, steps, count - 1), _extrapolated(wide, steps, count - 2)
    error = fine.error + _SAFETY * abs(fine.value - coarse.value)
    # Near Theorem 9's value, the posterior is too narrow to tell the prior's parts apart. A faint
    # ripple outlasts that at a small n, where the plain difference serves well.
    is_late = abs(here[..., 0] - log_growth(problem, log_information, n)) < 1
    is_smooth |= is_late & (plain.error > _COARSE * abs(plain.value))
    agrees = abs(fine.value - plain.value) <= plain.error + error
    is_better = is_wide & is_smooth & agrees & (error < plain.error)
    return Curvature(
        *(xp.where(is_better, *x) for x in zip((fine.value, error), plain, strict=True))
    )


@broadcasting
def bounded_curvature(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> Curvature:
    """`curvature` as `.value`, with a bound on its error as `.error`."""
    problem, n = Problem.of(family, prior, theta0, theta1), as_sizes(n)
    valid = enforce([problem.family.size_requirement(n, 1, problem.largest_n - 1)])
    valid = valid & per_problem(enforce(problem.requirements()), n)
    with np.errstate(all="ignore"):
        value, error = _second_differences(problem, n)
    demand = "be where psi is positive and finite at n − 1, n and n + 1, for it to have a curvature"
    valid = valid & enforce([Requirement("n", n, abs(value) < np.inf, demand)])
    # An unsettled value becomes 0 but keeps its derivatives, so that an optimiser can leave it.
    xp, still = namespace(value), jax.lax.stop_gradient(value) if is_traced(value) else value
    unsettled = xp.where(abs(still) > error, 0.0, still)
    return Curvature(
        nan_where_invalid(value - unsettled, valid),
        nan_where_invalid(error + abs(unsettled), valid),
    )


def curvature(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """log ψ(n + 1) − 2 log ψ(n) + log ψ(n − 1), for n from 1 on, with the arguments of `log_psi`.

    Its sign is never wrong: it is 0 where it does not exceed the bound on its error, which
    `bounded_curvature` gives. With a density at θ2 it keeps its leading digits up to n = 9·10¹¹.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{curvature(families.Bernoulli(), priors.Beta(1, 1), 0.3, 0.6, 10**6):.4e}")
    -5.0000e-13
    """
    return bounded_curvature(family, prior, theta0, theta1, n).value


@broadcasting
def log_concavity(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n_max: int
) -> LogConcavity:
    """The centres 2 ≤ n < n_max at which ψ is not log-concave, and those that rounding leaves open.

    The arguments are those of `modes`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> found = log_concavity(families.Bernoulli(), priors.Beta(7, 1), 3 / 4, 9 / 10, n_max=100)
    >>> found.violations, found.undecided
    ([2, 3, 4], [])
    """
    problem = Problem.of(family, prior, theta0, theta1)
    last = int(as_n_max(n_max, problem.largest_n))
    valid = enforce(problem.requirements())
    problem = jax.lax.stop_gradient(problem) if is_traced(problem) else problem
    with np.errstate(all="ignore"):
        value, error = _second_differences(problem, np.arange(2.0, last))
    xp = namespace(value)
    valid = xp.broadcast_to(valid, value.shape[:-1])
    if xp is jnp:  # Concrete failures have raised already.
        valid &= ~jnp.isnan(log_prior(problem, problem.theta0))

    def over_all_n(mask: Array) -> Array:
        padding = [(0, 0)] * valid.ndim + [(2, 1)]
        return xp.pad(mask & valid[..., None], padding)[..., : last + 1]

    found = LogConcavity(over_all_n(value > error), over_all_n(~(abs(value) > error)), valid)
    return jax.device_put(found)
