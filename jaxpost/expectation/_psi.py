"""ψ(n) and its logarithm, for batches, with derivatives."""

import jax
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Map,
    as_result,
    as_sizes,
    bound,
    broadcasting,
    enforce,
    first_nan,
    namespace,
    show,
    show_index,
    without_slope,
)
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._choice import choose_methods
from jaxpost.families import AbstractModel, Curved
from jaxpost.priors import AbstractPrior

_LOG_PSI = Map(choose_methods, requirements=Problem.requirements)
_PSI = Map(
    bound(choose_methods, of_log=False),
    requirements=Problem.requirements,
    finish=lambda log_psi: namespace(log_psi).exp(log_psi),
)


def log_psi(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """The log of ψ(n), the posterior of θ0 that is expected after n observations drawn under θ1.

    With p_θ(x) the likelihood of the n observations and π the prior,

        ψ(n) = E_θ1[π(θ0) · p_θ0(x) / ∫ p_θ(x) dπ(θ)].

    It is a probability where the prior has an atom at θ0, and a density otherwise.

    Parameters
    ----------
    family, prior
        The law of one observation given θ, and the prior on θ.
    theta0
        The value whose posterior is followed. With a discrete prior it must be an atom.
    theta1
        The value that the data come from.
    n
        Sample sizes, up to 10¹². For normal, exponential and Poisson data they may be fractional,
        and have derivatives; otherwise they are whole.

    Returns
    -------
    jax.Array
        Its shape is the broadcast shape of all the parameters, followed by the shape of `n`.

    Raises
    ------
    ValueError
        For bad input that is concrete. Bad input that is traced gives NaN where it applies.

    References
    ----------
    Hart and Rinott, *Posterior probabilities: nonmonotonicity, asymptotic rates, log-concavity,
    and Turán's inequality*, equation (11).

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.1, 0.9], weights=[1, 1])
    >>> print(f"{log_psi(families.Bernoulli(), prior, 0.1, 0.9, n=10**6):.2f}")
    -510833.05
    """
    return _evaluate(_LOG_PSI, Problem.of(family, prior, theta0, theta1), n)


def psi(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """ψ(n) = E_θ1[posterior of θ0 after n observations]. It is 0 below about 1e-308.

    Parameters
    ----------
    family, prior, theta0, theta1, n
        As for `log_psi`.

    Returns
    -------
    jax.Array
        Its shape is the broadcast shape of all the parameters, followed by the shape of `n`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> values = psi(families.Bernoulli(), priors.Beta(1, 1), 0.4, 0.6, n=range(3))
    >>> [round(x, 6) for x in values.tolist()]
    [1.0, 0.96, 1.0368]
    """
    return _evaluate(_PSI, Problem.of(family, prior, theta0, theta1), n)


@broadcasting
def _evaluate(quantity: Map, problem: Problem, n: ArrayLike) -> jax.Array:
    sizes, family = as_sizes(n), problem.family
    valid_sizes = enforce([family.size_requirement(sizes, 0, problem.largest_n)])
    sizes = without_slope("n", sizes) if family.least_real_n is None else sizes
    values = quantity(problem, sizes, valid_sizes)
    refuse_failures(problem, values, sizes)
    return as_result(values)


def refuse_failures(problem: Problem, values: Array, n: Array = None) -> None:
    """Raise if valid, concrete input has left a NaN among the values, whose shape ends with n's."""
    if (index := first_nan(values)) is None:
        return
    size = "" if n is None else f" for n = {show(np.broadcast_to(n, values.shape)[index])}"
    causes = []
    if getattr(problem.family, "is_checked", False):
        causes.append(
            "the family's law does not have mass 1 and the mean that log_partition implies (check "
            "log_base, support and lattice), or n is so large that its terms cancel beyond 1e-8"
        )
    if isinstance(problem.family, Curved):
        causes.append("the family's probabilities are NaN or negative, or do not add up to 1")
    if not problem.prior.is_named:
        causes.append(
            "the marginal is improper, or between low and high log_density is NaN, −inf "
            "throughout, not integrable, or has too many jumps and bumps to follow"
        )
    cause = "; or ".join(causes) or "its parameters are beyond the range of floating point"
    raise ValueError(f"psi has no value{size}{show_index(index)} with this prior: {cause}")
