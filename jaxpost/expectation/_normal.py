"""The closed forms for normal data with a normal prior: (30) and (31) of Hart and Rinott."""

import math

from jaxpost import families, priors
from jaxpost._arrays import Array
from jaxpost.expectation._problem import Problem
from jaxpost.kernels import NormalKernel
from jaxpost.numerics import invert


def normal_log_psi(problem: Problem, n: Array) -> Array:
    """The posterior mean is itself normal under θ1, so ψ is one normal density at θ0."""
    assert isinstance(problem.family, families.Normal)
    assert isinstance(problem.prior, priors.Normal)
    prior = problem.prior.law(problem.theta0)
    data = n / problem.family.sigma**2
    precision = prior.precision + data
    share = data / precision
    shift = share * (problem.theta1 - problem.theta0) + prior.precision / precision * prior.excess
    return NormalKernel(problem.theta0, shift, precision / (1 + share)).density().log


def multivariate_normal_log_psi(problem: Problem, n: Array) -> Array:
    """The same in d dimensions. With the precisions B of the prior and D of the data, that density
    has the covariance (B + D)⁻¹ (B + 2D) (B + D)⁻¹.
    """
    family, prior, theta0, theta1 = problem.family, problem.prior, problem.theta0, problem.theta1
    belief, data = invert(prior.covariance)[0], n * family.precision
    pull = belief @ (prior.mean - theta0) + data @ (theta1 - theta0)
    (_, log_once), (inverse, log_twice) = invert(belief + data), invert(belief + 2 * data)
    return (
        log_once - (log_twice + family.dimension * math.log(math.tau) + pull @ inverse @ pull) / 2
    )
