"""The risk of the posterior mean, by simulation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost import families
from jaxpost.engine import (
    Array,
    ArrayLike,
    Key,
    as_key,
    broadcast_batch_shapes,
    broadcasting,
    compiled,
    eagerly,
)
from jaxpost.estimators._averages import HEAVIEST_TAIL, Average, Tail
from jaxpost.estimators._sampling import sampler
from jaxpost.estimators._singularities import one_point
from jaxpost.files import exact_number, whole_number
from jaxpost.inference import (
    MAX_N,
    Status,
    centred,
    check_spacing,
    checked_data,
    moments,
    moves_with_data,
    refuse,
)
from jaxpost.kernels import GammaKernel
from jaxpost.numerics import slope
from jaxpost.priors import AbstractPrior, as_scalar_prior
from jaxpost.theory import fisher_information

_PAGE = 2**20  # Of observations. They take 8 MB.
_MAX_REPLICATES = 10**9
# With fewer, the regression on the controls would make the standard error too small.
_LEAST_TO_CONTROL = 1000
_FEW = 10  # Observations for each power of the error, beyond which its loss has a variance.


class Risk(NamedTuple):
    """A simulated risk and bias. Each field has the shape of n."""

    value: np.ndarray
    """E|estimate − θ|^p."""
    standard_error: np.ndarray
    bias: np.ndarray
    bias_standard_error: np.ndarray


def pages(key: Any, n: int, replicates: int) -> Iterator[tuple[Array, int]]:
    """A key and a number of samples, so few that memory is bounded."""
    size = _PAGE // max(n, 16) + 1
    for page, start in enumerate(range(0, replicates, size)):
        yield jax.random.fold_in(key, page), min(size, replicates - start)


def one_prior(prior: Any) -> Any:
    if broadcast_batch_shapes(as_scalar_prior("prior", prior)):
        raise ValueError("a simulation takes one prior, not a batch")
    return prior


@compiled
def _controls(family: Any, z: Array, information: Array) -> tuple[Array, Array]:
    """The observed information and the squared score, less their means."""
    scores, bends = jax.jvp(lambda z: slope(family.log_shape, z), (z,), (jnp.ones_like(z),))
    return bends.mean(axis=1) + information, z.shape[1] * scores.mean(axis=1) ** 2 - information


def _has_power_tails(family: Any) -> bool:
    """Whether the estimate from a few observations can have a tail that falls only as a power."""
    if isinstance(family, families.AbstractUnreduced):
        return family.has_power_tails()
    return family.kernel is GammaKernel and not family.lattice  # A rate is one over a time.


def _risk(
    key: Any,
    family: Any,
    prior: Any,
    theta: float,
    n: int,
    replicates: int,
    p: float,
    is_reduced: bool,
) -> list[float]:
    is_pitman, (prior, origin) = moves_with_data(family, prior), centred(family, prior, theta)
    theta, is_reduced = theta - origin, is_reduced and is_pitman and p == 2
    is_controlled = is_reduced and family.is_smooth and replicates >= _LEAST_TO_CONTROL
    information = fisher_information(family, theta) if is_controlled else None
    draw, losses, errors, tail = sampler(family, theta), Average(), Average(), Tail(replicates)
    for page, size in pages(key, n, replicates):
        x = draw(page, (size, n))
        mean, variance, status = moments(checked_data(family, prior, x)[0])
        refuse(status.min(), Status.VARIANCE if is_pitman and p >= 2 else Status.MEAN)
        controls = _controls(family, x, information) if is_controlled else ()
        values = variance if is_reduced else abs(mean - theta) ** p
        losses.add(values, *controls)
        errors.add(mean - theta)
        with np.errstate(divide="ignore"):
            tail.add(np.log(values))
    loss, bias = losses.result(), errors.result()
    check_spacing(family, theta, 0.1 * abs(loss) ** (1 / p) / replicates**0.25)
    # Elsewhere the loss has every moment that matters, and a heavy look is only its slow decay.
    if n <= _FEW * p and tail.index() > HEAVIEST_TAIL and _has_power_tails(family):
        raise ValueError(
            f"at n = {n} the loss has so heavy a tail that the risk or its standard error is "
            "infinite; use a larger n, a smaller p or a prior with lighter tails"
        )
    return [loss.value, loss.standard_error, bias.value, bias.standard_error]


@broadcasting
def risk(
    key: Key,
    family: families.AbstractModel,
    prior: AbstractPrior,
    theta: ArrayLike,
    n: ArrayLike,
    replicates: ArrayLike,
    *,
    p: float = 2,
    reduce_variance: bool = True,
) -> Risk:
    """E|estimate − θ|^p and the bias of `posterior_mean`, from `replicates` samples of size n.

    Parameters
    ----------
    key
        A concrete JAX key or an integer.
    family, prior, theta
        One of each, and concrete.
    n
        Sample sizes, from 1 to 10⁶.
    replicates
        The number of samples for each n. Memory does not grow with it.
    p
        The power of the loss, which is positive.
    reduce_variance
        For a location family, `Flat` and p = 2, average the posterior variance, which has the same
        mean as the squared error; and for Cauchy and logistic data, use control variates too.

    Returns
    -------
    `.value`, `.standard_error`, `.bias` and `.bias_standard_error`, each with the shape of n.

    Raises
    ------
    ValueError
        If the losses show so heavy a tail that they have no variance.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> found = risk(0, families.Normal(1), priors.Flat(), theta=0, n=25, replicates=2000)
    >>> bool(abs(found.value - 1 / 25) < 4 * found.standard_error)
    True
    """
    (family, theta), prior, sizes = one_point(family, theta), one_prior(prior), np.array(n, object)
    replicates, power = (
        whole_number("replicates", replicates, 2, _MAX_REPLICATES),
        float(exact_number("p", p)),
    )
    if power <= 0:
        raise ValueError(f"p must be positive, but it is {p}")
    listed = [whole_number("n", size, 1, MAX_N) for size in sizes.flat]
    with eagerly():
        rows = [
            _risk(
                jax.random.fold_in(as_key(key), size),
                family,
                prior,
                theta,
                size,
                replicates,
                power,
                reduce_variance,
            )
            for size in listed
        ]
    return Risk(*(x.reshape(sizes.shape)[()] for x in np.reshape(rows, (-1, 4)).T))
