"""The closed forms for normal data with a normal prior: (30) and (31) of Hart and Rinott."""

import math

import jax.numpy as jnp

from jaxpost import families, priors
from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.kernels import NormalKernel
from jaxpost.numerics import invert


def mirrored(theta0: Array, theta1: Array, pivot: Array) -> Array:
    """The θ that has with `pivot` the same mean as θ0 has with θ1.

    Far from 0 that mean is no float, but it lies exactly midway between two.
    """
    return pivot + ((theta0 - pivot) + (theta1 - pivot))


def normal_log_psi(problem: Problem, n: Array, _: int) -> Array:
    """The posterior mean is itself normal under θ1, so ψ is one normal density at θ0."""
    assert isinstance(problem.family, families.Normal)
    assert isinstance(problem.prior, priors.Normal)
    prior = problem.prior.law(problem.theta0)
    data = n / problem.family.sigma**2
    precision = prior.precision + data
    # The larger share is formed from the smaller, whose derivatives do not cancel.
    share, prior_share = data / precision, prior.precision / precision
    is_late = share > prior_share
    share, prior_share = (
        jnp.where(is_late, 1 - prior_share, share),
        jnp.where(is_late, prior_share, 1 - share),
    )
    shift = share * (problem.theta1 - problem.theta0) + prior_share * prior.excess
    return NormalKernel(problem.theta0, shift, precision / (1 + share)).density().log


def multivariate_normal_log_psi(problem: Problem, n: Array, _: int) -> Array:
    """The same in d dimensions. With the precisions B of the prior and D of the data, that density
    has the covariance (B + D)⁻¹ (B + 2D) (B + D)⁻¹.
    """
    family, prior, theta0, theta1 = problem.family, problem.prior, problem.theta0, problem.theta1
    belief, data = invert(prior.covariance)[0], n * family.precision
    gap, lean = theta1 - theta0, belief @ (prior.mean - theta0)
    (_, log_once), (inverse, log_twice) = invert(belief + data), invert(belief + 2 * data)
    # Once the data outweigh the prior, the part that is linear in n is taken out of the square,
    # where it would cancel in the second derivative.
    pull, rest = lean + data @ gap, lean - belief @ gap / 2
    linear = gap @ (belief + 2 * data) @ gap / 4
    is_late = gap @ data @ gap > gap @ belief @ gap
    square = jnp.where(is_late, linear + gap @ rest + rest @ inverse @ rest, pull @ inverse @ pull)
    return log_once - (log_twice + family.dimension * math.log(math.tau) + square) / 2
