"""The closed form for normal data with a normal prior: (30) and (31) of Hart and Rinott."""

from jaxpost import families, priors
from jaxpost._arrays import Array
from jaxpost.expectation._problem import Problem
from jaxpost.kernels import NormalKernel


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
