"""The posterior of a hypothesis along actual data: a user's own, or seeded draws."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Key,
    Requirement,
    as_key,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    cellwise,
    enforce,
    namespace,
    nan_where_invalid,
    vector_field,
    whole,
    with_real_leaves,
    with_trailing_axes,
)
from jaxpost.expectation import as_n_max
from jaxpost.families import AbstractFamily, AbstractModel
from jaxpost.inference import (
    At,
    Observed,
    Status,
    Within,
    ask_along,
    checked_data,
    is_shift,
    origin_near,
    refuse,
)
from jaxpost.law._experiment import Experiment, experiment_of
from jaxpost.law._hypotheses import Atoms, Hypothesis, Interval, as_hypothesis
from jaxpost.law._predictive import as_measure
from jaxpost.priors import AbstractPrior

_MAX_DRAWS = 10**8  # They take 800 MB.
_COARSEST_DRAW = 1e-3  # The spacing of the floats at a drawn θ, in deviations of the data's mean.


def _posteriors(
    data: Observed, hypothesis: Any, valid: Array, running: bool, origin: Array = None
) -> jax.Array:
    """Along a last axis, after each number of observations or only after all of them."""
    if isinstance(hypothesis, Interval):
        query = Within(hypothesis.low, hypothesis.high)
    elif isinstance(hypothesis, Atoms):
        query = At(hypothesis.atoms, None, is_union=True)
    else:
        query = At(hypothesis.theta[..., None], None)
    last = data.x.shape[-1]
    sizes = np.arange(0 if running else last, last + 1)
    values, status = ask_along(data, query, sizes, origin)
    # Under an improper prior, the first few observations may leave no posterior yet.
    xp, is_early = namespace(status), (status == Status.IMPROPER) & (sizes < last)
    exists = refuse(xp.where(is_early, Status.MASS.value, status), Status.MASS, trailing=1)
    values = nan_where_invalid(xp.where(is_early, np.nan, values), valid[..., None] & exists)
    return values if running else values.reshape(values.shape[:-1])


@broadcasting
def posterior(
    family: AbstractModel,
    prior: AbstractPrior,
    hypothesis: Hypothesis,
    x: ArrayLike,
    *,
    running: bool = False,
) -> jax.Array:
    """The posterior of a hypothesis H: ∫_H π(θ) Π f(xᵢ, θ) dθ / ∫ π(θ) Π f(xᵢ, θ) dθ.

    Parameters
    ----------
    family
        Any family whose θ is a number.
    prior
        It may be improper: `Flat`, or a `Density` that is not integrable.
    hypothesis
        An `Interval`, some `Atoms`, or a point. The posterior of a point is a probability where
        the prior has an atom, and a density elsewhere.
    x
        Its last axis runs over observations, and the others are batch axes.
    running
        Give the posterior after each of 0, 1, … observations. Under an improper prior it is NaN
        until there are enough of them.

    Returns
    -------
    The shape of x without its last axis, broadcast with the parameters and the hypothesis. If
    `running`, a last axis follows, which is one longer than that of x.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{posterior(families.Bernoulli(), priors.Beta(1, 1), Interval(0.5, 1), [1, 1]):.4f}")
    0.8750
    """
    data, valid = checked_data(family, prior, x, is_any_size=True)
    event = with_real_leaves(as_hypothesis(hypothesis))
    broadcast_batch_shapes(Experiment(data.family, data.prior, event, data))
    valid = valid & enforce([*event.requirements(), *event.suit(data.family, data.prior)])
    return _posteriors(data, event, valid, running)


class _Draws(eqx.Module):
    family: AbstractFamily
    truth: Any
    key: Array = vector_field()
    length: int = eqx.field(static=True, default=0)


def _draw_path(draws: _Draws, _: int) -> Array:
    """An origin, and then the observations less that."""
    choice, data = jax.random.split(jax.random.wrap_key_data(draws.key, impl="threefry2x32"))
    family, truth = draws.family, as_measure(draws.family, draws.truth)
    theta = truth.split_sample(choice)
    origin = origin_near(family, theta.value)
    x = family.sample(data, theta.minus(origin), (draws.length,))
    if is_shift(family) and not all(slab.is_closed_form for slab in truth.slabs):
        # Such a density gives its draws as plain floats.
        deviation = family.statistic(origin, max(draws.length, 1.0)).scale
        x = jnp.where(EPSILON * jnp.abs(origin) > _COARSEST_DRAW * deviation, jnp.nan, x)
    return jnp.append(origin, x)


@broadcasting
def posterior_paths(
    key: Key,
    family: AbstractFamily,
    prior: AbstractPrior,
    hypothesis: Hypothesis,
    truth: ArrayLike | AbstractPrior,
    n_max: int,
    paths: int = 1,
) -> jax.Array:
    """Seeded paths of the posterior of a hypothesis, over n = 0 … n_max observations.

    Parameters
    ----------
    key
        A JAX key or an integer. The problems of a batch share their random numbers.
    family, prior, hypothesis, truth
        As for `posterior_law`. If `truth` is a prior, each path draws its own θ from it.
    n_max, paths
        The length of each path and their number, which must both be concrete.

    Returns
    -------
    The batch's shape, then `paths`, then n.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.2, 0.5], weights=[1, 1])
    >>> posterior_paths(0, families.Bernoulli(), prior, 0.2, 0.5, n_max=20, paths=3).shape
    (3, 21)
    """
    experiment, valid = experiment_of(family, prior, hypothesis, truth)
    last = int(as_n_max(n_max))
    enforce([whole("paths", as_real("paths", paths), 1, _MAX_DRAWS // (last + 1))])
    keys = jax.random.bits(as_key(key), (int(paths), 2), np.uint32)
    experiment = with_trailing_axes(experiment, 1)
    x = cellwise(_draw_path, (last + 1,))(_Draws(experiment.family, experiment.truth, keys, last))
    demand = "be drawn where floats are far finer than the deviation of the data's mean"
    enforce([Requirement("theta", x[..., 0], ~namespace(x).isnan(x[..., -1]), demand)])
    data = Observed(experiment.family, experiment.prior, x[..., 1:])
    return _posteriors(data, experiment.hypothesis, valid[..., None], True, x[..., :1])
