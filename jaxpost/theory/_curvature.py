"""The second difference of log ψ, with a bound on its error, and log-concavity.

It falls as 1/n² while the error of log ψ does not, so for large n a plain difference is noise. Two
things put that off. Corollary 11 moves the problem to θ0 = θ1 = θ2, which removes the linear term
of log ψ and its rounding. And where log ψ is smooth in n, a second difference over a wide step h,
divided by h², is nearly a polynomial in h². It is extrapolated from a few wide steps to h = 1.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxpost.engine import (
    AbstractPrinted,
    Array,
    ArrayLike,
    Requirement,
    as_result,
    as_sizes,
    broadcasting,
    enforce,
    namespace,
    nan_where_invalid,
    per_problem,
    stop_gradient,
    surely,
    without_repeats,
)
from jaxpost.expectation import Problem, as_n_max, error_bound, log_psi, mirrored
from jaxpost.families import (
    AbstractFamily,
    AbstractModel,
    ClosedUnderAverages,
)
from jaxpost.priors import AbstractPrior, nearest_atom
from jaxpost.theory._asymptotics import average_constants, has_normal_data, log_growth, log_prior

_WIDE_STEPS = np.arange(1.0, 5.0)  # In units of the first.
_SHARE = 1 / 32  # The first wide step, over n. A series in h / n then converges quickly.
_LEAST_WIDE_STEP = 4  # A narrower one would reduce the noise by less than 16.
_SAFETY = 10.0  # The bound on the extrapolation, over the change that its last step makes.
_COARSE = 1e-3  # From this relative bound on, a plain difference is worth replacing.


class Curvature(NamedTuple):
    """A second difference of log ψ."""

    value: Array
    """From `bounded_curvature` it is 0 where the error bound cannot settle its sign."""
    error: Array
    """A bound on the error of `value`."""


class LogConcavity(AbstractPrinted):
    """The result of `log_concavity`. Each field starts with the batch's shape."""

    is_violated: jax.Array
    """Over n = 0 … n_max: whether ψ(n − 1) · ψ(n + 1) > ψ(n)², beyond the error bound."""
    is_undecided: jax.Array
    """Over n = 0 … n_max: whether the error bound leaves it open."""
    valid: jax.Array
    """False where traced input was bad."""

    @property
    def holds(self) -> jax.Array:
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
    if has_normal_data(problem):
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
    values, places = without_repeats(sizes)
    logs = log_psi(*problem.arguments, values)
    return namespace(logs).asarray(logs)[..., places]


def second_difference(accuracy: float, before: Array, here: Array, after: Array) -> Curvature:
    """Of three computed values of log ψ, each within `accuracy` · max(1, its size) of the truth."""
    errors = [error_bound(accuracy, logs) for logs in (before, here, after)]
    return Curvature((after - here) - (here - before), errors[2] + 2 * errors[1] + errors[0])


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
    """The plain or the extrapolated one, whichever is better. It is NaN where ψ is 0 or ∞."""
    problem, log_information = _at_average(problem)
    family, prior, xp = problem.family, problem.prior, namespace(n)
    unit = xp.floor(xp.minimum(n * _SHARE, (problem.largest_n - n) / 4))
    # On a lattice, a prior with separate bumps makes a ripple that wide steps would not see.
    is_smooth = prior.densities == 1 and prior.is_named and not prior.listed_atoms().size
    is_smooth |= isinstance(family, AbstractFamily) and not family.lattice
    is_wide = (unit >= _LEAST_WIDE_STEP) & (is_smooth or not prior.is_discrete)
    steps = xp.where(is_wide[..., None], unit[..., None] * _WIDE_STEPS, 1.0)
    steps = steps[..., :0] if surely(~is_wide) else steps

    reach = xp.concatenate([np.ones((*n.shape, 1)), steps], axis=-1)
    sizes = xp.concatenate([n[..., None] + x for x in (0, -reach, reach)], axis=-1)
    logs, count = _logs_at(problem, sizes), reach.shape[-1]
    here = logs[..., :1]
    every = second_difference(problem.accuracy, logs[..., 1:-count], here, logs[..., -count:])
    plain = Curvature(*(x[..., 0] for x in every))
    if count == 1:
        return plain

    wide = Curvature(*(x[..., 1:] for x in every))
    steps = xp.where(is_wide[..., None], steps, _WIDE_STEPS)
    fine, coarse = _extrapolated(wide, steps, count - 1), _extrapolated(wide, steps, count - 2)
    error = fine.error + _SAFETY * abs(fine.value - coarse.value)
    # Once ψ is near Theorem 9's value, the posterior is too narrow to span two bumps of the prior,
    # and ψ is smooth. A faint ripple may remain at a small n, but the plain difference serves then.
    is_late = abs(here[..., 0] - log_growth(problem, log_information, n)) < 1
    is_smooth |= is_late & (plain.error > _COARSE * abs(plain.value))
    agrees = abs(fine.value - plain.value) <= plain.error + error
    is_better = is_wide & is_smooth & agrees & (error < plain.error)
    where = namespace(is_better).where
    return Curvature(
        where(is_better, fine.value, plain.value), where(is_better, error, plain.error)
    )


@broadcasting
def bounded_curvature(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> Curvature:
    """`curvature`, with a bound on its error.

    Parameters
    ----------
    family, prior, theta0, theta1, n
        As for `curvature`.

    Returns
    -------
    `.value` and `.error`. Each has the broadcast shape of all the parameters, and then that of `n`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> found = bounded_curvature(families.Bernoulli(), priors.Beta(1, 1), 0.5, 0.5, 1)
    >>> print(f"{found.value:.4f} ± {found.error:.0e}")
    0.1178 ± 4e-11
    """
    problem, sizes = Problem.of(family, prior, theta0, theta1), as_sizes(n)
    valid = enforce([problem.family.size_requirement(sizes, 1, problem.largest_n - 1)])
    valid = valid & per_problem(enforce(problem.requirements()), sizes)
    with np.errstate(all="ignore"):
        value, error = _second_differences(problem, sizes)
    demand = "be where psi is positive and finite at n − 1, n and n + 1, for it to have a curvature"
    valid = valid & enforce([Requirement("n", sizes, abs(value) < np.inf, demand)])
    # An unsettled value becomes 0 but keeps its derivatives, so that an optimiser can leave it.
    xp, still = namespace(value), stop_gradient(value)
    unsettled = xp.where(abs(still) > error, 0.0, still)
    return Curvature(
        nan_where_invalid(value - unsettled, valid),
        nan_where_invalid(error + abs(unsettled), valid),
    )


def curvature(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """log ψ(n + 1) − 2 log ψ(n) + log ψ(n − 1), which is negative where ψ is log-concave.

    Its sign is never wrong: it is 0 where it does not exceed the bound on its error, which
    `bounded_curvature` gives. With a density at θ2 it keeps its leading digits up to n = 9·10¹¹.

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `log_psi`.
    n
        Sample sizes from 1 on.

    Returns
    -------
    An array with the broadcast shape of all the parameters, followed by the shape of `n`.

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

    ψ is log-concave at n if ψ(n − 1) · ψ(n + 1) ≤ ψ(n)². As in the paper, ψ(0) takes no part.

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `log_psi`.
    n_max
        The largest sample size, as for `modes`.

    Returns
    -------
    A `LogConcavity`. Its masks have the broadcast shape of all the parameters, followed by an axis
    for n = 0 … n_max.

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
    problem = stop_gradient(problem)
    with np.errstate(all="ignore"):
        value, error = _second_differences(problem, np.arange(2.0, last))
    xp = namespace(value, valid)
    valid = xp.broadcast_to(valid, value.shape[:-1])
    if not surely(value == value):  # NaN comes from a ψ of 0, and also from a faulty prior.
        valid = valid & ~xp.isnan(log_prior(problem, problem.theta0))

    def over_all_n(mask: Array) -> Array:
        padding = [(0, 0)] * valid.ndim + [(2, 1)]
        return xp.pad(mask & valid[..., None], padding)[..., : last + 1]

    found = LogConcavity(over_all_n(value > error), over_all_n(~(abs(value) > error)), valid)
    return as_result(found)
