"""ψ for large n with a continuous prior: Theorem 9, and its conjectured form in d dimensions."""

import math

import jax
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_sizes,
    broadcasting,
    elementwise,
    enforce,
    namespace,
    nan_where_invalid,
    per_problem,
    stop_gradient,
)
from jaxpost.expectation import Problem, log_psi, mirrored
from jaxpost.families import (
    AbstractFamily,
    AbstractModel,
    AbstractSummable,
    ClosedUnderAverages,
    MultivariateNormal,
    Normal,
)
from jaxpost.numerics import invert
from jaxpost.priors import AbstractPrior
from jaxpost.theory._average import Pair, exact_average
from jaxpost.theory._fisher import information_matrix

# A log density that bends by more than this share of itself within a few floats has a jump there.
_LARGEST_JUMP = 1e-6


def has_normal_data(problem: Problem) -> bool:
    """Then θ2 is the plain mean of θ0 and θ1, which can be held exactly between two floats."""
    return isinstance(problem.family, Normal | MultivariateNormal)


def _constants(pair: Pair) -> tuple[Array, Array, Array]:
    family, average = pair.family, exact_average(pair)
    assert isinstance(family, AbstractSummable)
    return average.theta2, average.log_w, invert(information_matrix(family, average.theta2))[1]


def average_constants(problem: Problem) -> tuple[Array, Array, Array]:
    """θ2, log w and log det I(θ2), for a batch of problems in an exponential family."""
    return elementwise(_constants, Pair(problem.family, problem.theta0, problem.theta1))


def log_growth(problem: Problem, log_information: Array, n: Array) -> Array:
    """The log of the right side of (20): √det I · (n / 4π)^(d/2)."""
    with np.errstate(divide="ignore"):
        log_n = namespace(n).log(n / (4 * math.pi))
    return (per_problem(log_information, n) + problem.family.dimension * log_n) / 2


def log_prior(problem: Problem, theta: Array) -> Array:
    """The log of π(θ), which is ψ(0)."""
    value = log_psi(problem.family, problem.prior, theta, theta, 0)
    return namespace(value).asarray(value)


def _jump_at(problem: Problem, theta: Array, middle: Array) -> Array:
    """How far the log of the prior's density at θ is from the mean of its neighbours."""
    if problem.family.event_rank:
        return np.zeros(())
    xp, space = namespace(problem, theta), problem.family.space
    problem, theta, middle = stop_gradient((problem, theta, middle))
    step = 4 * EPSILON * abs(theta) + 1e-290
    sides = (xp.clip(theta + side * step, space.low, space.high) for side in (-1, 1))
    return abs(sum(log_prior(problem, side) for side in sides) / 2 - middle)


def _between_floats(problem: Problem, theta2: Array, middle: Array) -> tuple[Array, Array]:
    """For normal data, the log of the prior's density at the exact θ2, and its jump there.

    Far from 0, the density bends between one float and the next. So both come from a polynomial
    through the `middle` and four neighbours, which is exact for a normal prior.
    """
    xp, rank = namespace(problem, theta2, middle), problem.family.event_rank
    error = (mirrored(problem.theta0, problem.theta1, theta2) - theta2) / 2
    still, error = stop_gradient((theta2, error))
    spacing = xp.nextafter(abs(still), np.inf) - abs(still)
    step = 2 * error if rank else 2 * spacing + 1e-290
    shape = middle.shape + theta2.shape[theta2.ndim - rank :]
    sides = xp.stack([xp.broadcast_to(theta2 + i * step, shape) for i in (-2, -1, 1, 2)])
    far_below, below, above, far_above = log_prior(problem, sides) - middle
    x = 0.5 if rank else error / step
    third = (far_above - far_below) / 2 - (above - below)
    fourth = (far_above + far_below) - 4 * (above + below)
    rise = x * (above - below + x * (above + below)) / 2
    rise += x * (x * x - 1) * (third + x * fourth / 4) / 6
    return middle + rise, abs(fourth) / 6


@broadcasting
def log_psi_asymptotic(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """The log of Theorem 9's π(θ0) / π(θ2) · √I(θ2) · √(n / 4π) · wⁿ, which ψ(n) approaches.

    For a θ of d coordinates it is π(θ0) / π(θ2) · √det I(θ2) · (n / 4π)^(d/2) · wⁿ.
    `geometric_average` gives θ2 and w.

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `log_psi`.
    n
        Any finite numbers from 0 on.

    Returns
    -------
    An array with the broadcast shape of all the parameters, followed by the shape of `n`.

    Raises
    ------
    ValueError
        Where the theorem does not apply. It needs an exponential family, and a prior density that
        is positive and continuous at θ2. For a discrete prior there is `decay_rate`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> problem = families.Bernoulli(), priors.Beta(2, 3), 0.3, 0.4
    >>> print(f"{log_psi_asymptotic(*problem, 1000):.3f}", f"{log_psi(*problem, 1000):.3f}")
    -8.139 -8.135
    """
    problem, sizes = Problem.of(family, prior, theta0, theta1), as_sizes(n)
    if problem.prior.is_discrete:
        hint = "; jaxpost.decay_rate gives the exponential rate at which its psi decays"
        hint *= isinstance(family, AbstractFamily)
        raise ValueError(f"Theorem 9 needs a continuous prior, but this prior is discrete{hint}")
    if not isinstance(family, ClosedUnderAverages):
        raise ValueError(f"Theorem 9 needs an exponential family, not {type(family).__name__}")
    is_size = (sizes >= 0) & (sizes < np.inf)
    valid_n = enforce([Requirement("n", sizes, is_size, "be finite and not negative")])
    valid = enforce(problem.requirements())

    theta2, log_w, log_information = average_constants(problem)
    name, rank = "theta2, the geometric average of theta0 and theta1,", family.event_rank
    inner = family.space.interior
    demand = f"be within {inner} for Theorem 9"
    valid &= enforce([Requirement(name, theta2, inner.contains(theta2), demand, rank)])
    at_start, at_average = log_prior(problem, problem.theta0), log_prior(problem, theta2)
    with np.errstate(invalid="ignore"):
        if has_normal_data(problem):
            at_average, jump = _between_floats(problem, theta2, at_average)
        else:
            jump = _jump_at(problem, theta2, at_average)
        is_level = jump < _LARGEST_JUMP * (1 + abs(at_average))
    holds = (abs(at_average) < np.inf) & is_level & ~problem.is_atom(theta2)
    demand = "be where the prior has a positive, continuous density, for Theorem 9"
    valid &= enforce([Requirement(name, theta2[..., 0] if rank else theta2, holds, demand)])

    level = per_problem(at_start - at_average, sizes) + per_problem(log_w, sizes) * sizes
    values = level + log_growth(problem, log_information, sizes)
    return nan_where_invalid(values, per_problem(valid, sizes) & valid_n)


@broadcasting
def log_symmetric_psi(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """The log of ψ(n) / π(θ0), which by Proposition 3 is symmetric in θ0 and θ1.

    It equals the log of E[q^θ0 · q^θ1] / (π(θ0) · π(θ1)), for data from the prior predictive law.

    Parameters
    ----------
    family, prior, theta0, theta1, n
        As for `log_psi`. The prior must be positive and finite at θ0.

    Returns
    -------
    An array with the broadcast shape of all the parameters, followed by the shape of `n`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> both = log_symmetric_psi(families.Bernoulli(), priors.Beta(2, 3), [0.3, 0.6], [0.6, 0.3], 1)
    >>> print(*(f"{x:.4f}" for x in both))
    -0.0870 -0.0870
    """
    problem, sizes = Problem.of(family, prior, theta0, theta1), as_sizes(n)
    later, start = log_psi(*problem.arguments, sizes), log_prior(problem, problem.theta0)
    valid = enforce([Requirement("log π(theta0)", start, abs(start) < np.inf, "be finite")])
    return nan_where_invalid(later - per_problem(start, sizes), valid, sizes.ndim)
