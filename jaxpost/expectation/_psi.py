"""ψ(n) and its logarithm, for batches, with derivatives."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array, ArrayLike, as_real, broadcasting, is_traced, namespace
from jaxpost._elementwise import spoiled
from jaxpost._leaves import broadcast_batch_shapes
from jaxpost._validation import enforce, show, show_index
from jaxpost.expectation import _direct
from jaxpost.expectation._cells import differentiable
from jaxpost.expectation._derivative import Derivative
from jaxpost.expectation._loops import empty, on_host, rows_with_nan, write_rows
from jaxpost.expectation._methods import choose_methods
from jaxpost.expectation._problem import MAX_VALUES, Batch, Problem
from jaxpost.expectation._product import fill_grid, is_grid
from jaxpost.expectation._tiles import block_size, complete, run
from jaxpost.families import AbstractModel, Curved
from jaxpost.numerics import without_slope
from jaxpost.priors import AbstractPrior

_LARGEST = float(np.finfo(np.float64).max)


def log_psi(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """The log of ψ(n) = E_θ1[posterior of θ0 after n observations].

    ψ is a probability where the prior has an atom at θ0, and a density otherwise.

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
    The broadcast shape of all the parameters, followed by the shape of `n`.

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
    return _evaluate(Problem.of(family, prior, theta0, theta1), n, of_log=True)


def psi(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n: ArrayLike
) -> jax.Array:
    """ψ(n) itself, with the arguments of `log_psi`. It is 0 below about 1e-308.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> values = psi(families.Bernoulli(), priors.Beta(1, 1), 0.4, 0.6, n=range(3))
    >>> [round(x, 6) for x in values.tolist()]
    [1.0, 0.96, 1.0368]
    """
    return _evaluate(Problem.of(family, prior, theta0, theta1), n, of_log=False)


def as_sizes(n: ArrayLike) -> Array:
    if isinstance(n, range):
        if n[MAX_VALUES:]:
            raise ValueError(f"n must list at most {MAX_VALUES:,} sizes, but it is {n}")
        return np.arange(n.start, n.stop, n.step, dtype=float)
    return as_real("n", n)


def per_problem(x: Array, n: Array) -> Array:
    """An array with a batch's shape, ready to broadcast against the shape of n that follows it."""
    return x.reshape(x.shape + (1,) * n.ndim)


@broadcasting
def _evaluate(problem: Problem, n: ArrayLike, of_log: bool) -> jax.Array:
    n = as_sizes(n)
    shape = broadcast_batch_shapes(problem)
    valid_n = enforce([problem.family.size_requirement(n, 0, problem.largest_n)])
    valid = enforce(problem.requirements())
    batch = Batch.of(problem, without_slope("n", n) if problem.family.least_real_n is None else n)
    if not is_traced(batch):
        values = on_host(cell_values, batch, Derivative(of_log=of_log)).reshape(shape + n.shape)
        refuse_failures(problem, np.isnan(values.max(initial=0)) and np.isnan(values), n)
        return jax.device_put(values)
    values = differentiable(cell_values, batch, Derivative(of_log=of_log)).reshape(shape + n.shape)
    return spoiled(values, per_problem(valid, n) & valid_n)


def refuse_failures(problem: Problem, failed: Array, n: Array = None) -> None:
    """Raise if valid, concrete input has no answer. `failed` has the shape of the result."""
    if not np.any(failed):
        return
    index = np.unravel_index(np.argmax(failed), np.shape(failed))
    size = "" if n is None else f" for n = {show(np.broadcast_to(n, failed.shape)[index])}"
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


def wanted_cells(rows: Array, last: Array, length: int) -> Array:
    """For some rows of a batch, which cells are at or before each problem's `last`."""
    return np.ones((1, length), bool) if last is None else np.arange(length) <= last[rows, None]


def _at_most(x: Array, limit: float) -> Array:
    """It keeps NaN, which XLA's `minimum` drops on a CPU when it is fused into a large sum."""
    return np.minimum(x, limit) if namespace(x) is np else jnp.where(x > limit, limit, x)


def _bounded(x: Array) -> Array:
    """With the largest floats for ±∞. It keeps NaN, as `_at_most` does."""
    if namespace(x) is np:
        return np.clip(x, -_LARGEST, _LARGEST)
    return jnp.where(jnp.isinf(x), jnp.sign(x) * _LARGEST, x)


def _limited(values: Array, derivative: Derivative, is_probability: bool) -> Array:
    """Rounding must not lift a probability above 1, and every slope must be finite."""
    xp = namespace(values)
    if not derivative.order:
        values = _at_most(values, 0.0) if is_probability else values
        return values if derivative.of_log else xp.exp(values)
    # An infinite slope times a step of 0 would spoil all the others.
    last, limited = (..., *[-1] * derivative.order), _bounded(values)
    psi = _at_most(values[last], float(not derivative.of_log) if is_probability else np.inf)
    if xp is not np:
        return limited.at[last].set(psi)
    limited[last] = psi
    return limited


def cell_values(batch: Batch, derivative: Derivative, last: Array = None) -> Array:
    """The batch's shape, then n, then an axis for each derivative.

    Without derivatives, `last` may give each problem's last cell. Those beyond it are NaN.
    """
    xp, extra, length = namespace(batch), derivative.shape(batch), batch.n.shape[-1]
    out = empty(xp, (batch.size, length, *extra))
    if _direct.suits(batch) and not np.isnan(values := _direct.log_psi(batch)).any():
        out[:] = _limited(values, derivative, batch.problem.prior.is_discrete)
        return out.reshape(batch.shape + out.shape[1:])

    methods = choose_methods(batch, derivative if extra else Derivative())
    is_started = out.size and not extra and is_grid(batch)
    out = fill_grid(batch, out) if is_started else out

    def block(rows: Array, out: Array) -> Array:
        part, wanted = batch.take(rows), None if last is None else wanted_cells(rows, last, length)
        values = out[rows] if is_started else run(methods[0], part, wanted)
        values = values if wanted is None else xp.where(wanted, values, np.nan)
        values = complete(methods[0 if is_started else 1 :], part, values, wanted)
        return _limited(values, derivative, batch.problem.prior.is_discrete)

    if out.size:
        needed = rows_with_nan(out) if is_started and derivative.of_log else None
        if needed is not None and last is not None:
            needed |= last < length - 1
        out = write_rows(block, needed, block_size(batch, methods[0]), out)
    return out.reshape(batch.shape + out.shape[1:])
