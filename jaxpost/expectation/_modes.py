"""The modes of ψ."""

import dataclasses

import jax
import numpy as np

from jaxpost.engine import (
    AbstractPrinted,
    Array,
    ArrayLike,
    Batch,
    as_real,
    as_result,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    namespace,
    require_concrete,
    whole,
)
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._psi import refuse_failures
from jaxpost.expectation._turning_points import examine
from jaxpost.families import AbstractModel
from jaxpost.priors import AbstractPrior

MAX_N_MAX = 10**7  # A curve of this length takes 80 MB, and at least some seconds.


class Modes(AbstractPrinted):
    """The turning points of ψ(0), …, ψ(n_max). Each field starts with the batch's shape."""

    count: jax.Array
    """The number of modes, or −1 where not `valid`."""
    undecided: jax.Array
    """The number of steps whose sign could not be settled, or −1 where not `valid`."""
    is_maximum: jax.Array
    """Over n = 0 … n_max: whether a rise ends here, and the next settled step falls."""
    is_minimum: jax.Array
    """Over n = 0 … n_max: whether a fall ends here, and the next settled step rises."""
    valid: jax.Array
    """False where traced input was bad."""


@broadcasting
def modes(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n_max: int
) -> Modes:
    """The n with 1 ≤ n < n_max and ψ(n − 1) < ψ(n) > ψ(n + 1), such that rounding adds none.

    A step counts as a rise or a fall only if it exceeds its error bound. A rise, then undecided or
    level steps, then a fall is one mode, placed at the end of the rise.

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `log_psi`.
    n_max
        The last n examined, at most 10⁷. It fixes a shape, so under `jit` it is static.

    Returns
    -------
    Modes
        `count` and `undecided` have the broadcast shape of the parameters. The masks `is_maximum`
        and `is_minimum` have a further axis, over n = 0 … n_max.

    Examples
    --------
    Figure 2 of Hart and Rinott:

    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.2, 0.5, 0.85], weights=[2000, 1, 1000])
    >>> found = modes(families.Bernoulli(), prior, 0.2, 0.5, n_max=200)
    >>> found.is_maximum.nonzero()[0].tolist()
    [2, 4, 6, 11, 13, 15, 17, 19]
    """
    problem = Problem.of(family, prior, theta0, theta1)
    sizes, shape = (
        np.arange(as_n_max(n_max, problem.largest_n) + 1),
        broadcast_batch_shapes(problem),
    )
    batch = Batch.of(problem, sizes, Problem.requirements)
    found = examine(batch, tuple(field.name for field in dataclasses.fields(Modes)))
    found = {name: x.reshape(shape + x.shape[batch.rank :]) for name, x in found.items()}
    refuse_failures(problem, namespace(found).where(found["valid"], 0.0, np.nan))
    return as_result(Modes(**found))


def as_n_max(n_max: ArrayLike, largest_n: int = MAX_N_MAX) -> Array:
    last = as_real("n_max", n_max)
    message = "n_max must be one concrete number, because it fixes the result's shape"
    require_concrete(message, last)
    if last.ndim:
        raise ValueError(message)
    enforce([whole("n_max", last, 0, min(largest_n, MAX_N_MAX))])
    return np.asarray(last)
