"""The posterior given data, for batches of samples."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost import families, priors
from jaxpost.engine import (
    Array,
    ArrayLike,
    Map,
    as_real,
    broadcast_batch_shapes,
    cellwise,
    elementwise,
    enforce,
    gathered,
    is_traced,
    namespace,
    per_problem,
    require_x64,
    show_index,
    vector_field,
    with_real_leaves,
    with_trailing_axes,
)
from jaxpost.inference import _tuned
from jaxpost.inference._centring import is_shift
from jaxpost.inference._joint import JointDensity
from jaxpost.inference._likelihood import Sample, as_family, statistic_of
from jaxpost.inference._moments import Status, moments
from jaxpost.numerics import Split
from jaxpost.priors import as_scalar_prior, nearest_atom

MAX_N = 10**6
_PAGE = 2**19  # Of observations.
_TUNED = {families.Cauchy: _tuned.cauchy, families.Laplace: _tuned.laplace}
MOMENTS = cellwise(moments, (5,))
_HEAVY = "the posterior's tails are too heavy for so few observations"
_CAUSES = {
    Status.IMPOSSIBLE: "the data are impossible for every theta that the prior allows",
    Status.IMPROPER: "the posterior is improper: its tails are heavy, or tied data meet at a pole",
    Status.FAILED: "the posterior has no value: a log density is NaN, where outside its support "
    "it must be -inf, or it is too rough to integrate, or a parameter is too extreme",
    Status.ROUNDED: "the posterior is lost in rounding: the data lie so far out that the log of "
    "their density or the prior's is above 2e8 in size, or two features of their density lie "
    "within one float of theta, or its scale is beyond 1e-250 to 1e170",
    Status.CROWDED: "the prior's log_density has so many jumps, kinks or narrow bumps that not all "
    "of them can be found",
    Status.MASS: f"the posterior mean does not exist: {_HEAVY}",
    Status.MEAN: f"the posterior variance is infinite: {_HEAVY}",
}


class Observed(eqx.Module):
    family: Any
    prior: Any
    x: Array = vector_field()


def as_observations(x: ArrayLike) -> Array:
    """True and False are read as 1 and 0."""
    try:
        array = np.asarray(x)
    except (jax.errors.TracerArrayConversionError, ValueError):
        return as_real("x", x)
    return as_real("x", array.astype(float) if array.dtype.kind == "b" else x)


def checked_data(family: Any, prior: Any, x: ArrayLike) -> tuple[Observed, Array]:
    """With the mask of the samples that are valid."""
    require_x64()
    data = with_real_leaves(
        Observed(as_family(family), as_scalar_prior("prior", prior), as_observations(x))
    )
    family, prior, x = data.family, data.prior, data.x
    if x.ndim == 0 or not 0 < x.shape[-1] <= MAX_N:
        raise ValueError(
            f"x must list 1 to {MAX_N:,} observations on its last axis, but its shape is {x.shape}"
        )
    broadcast_batch_shapes(data)
    return data, enforce([*model_requirements(family, prior), family.observable(x)])


def model_requirements(family: Any, prior: Any) -> list[Any]:
    # Here a Flat prior may be truncated to a half-line.
    is_flat = isinstance(getattr(prior, "prior", None), priors.Flat)
    return [*family.requirements(), *prior.requirements(), *([] if is_flat else prior.suit(family))]


def each_sample(cells: Map, data: Observed, chosen: Array = None) -> Array:
    """Over the batch, or over some flat indices of it. Samples are padded a page at a time."""
    if is_traced(data):
        return cells(Sample.of(data.family, data.prior, data.x))
    shape = broadcast_batch_shapes(data)
    rows = np.arange(math.prod(shape)) if chosen is None else chosen
    out, page = np.empty((len(rows), *cells.value_shape)), _PAGE // max(data.x.shape[-1], 16) + 1
    for start in range(0, len(rows), page):
        some = gathered(data, rows[start : start + page])
        out[start : start + page] = cells(Sample.of(some.family, some.prior, some.x))
    return out.reshape(shape + cells.value_shape) if chosen is None else out


def refuse(status: Array, needed: Status) -> Array:
    """The mask where the moment exists. Concrete input has it throughout, or raises."""
    exists = status >= needed.value
    if not is_traced(status) and not exists.all():
        index = np.unravel_index(exists.argmin(), exists.shape)
        sample = f", for the sample{show_index(index)}" if index else ""
        raise ValueError(_CAUSES[Status(int(status[index]))] + sample)
    return exists


class _Totals(eqx.Module):
    family: Any
    prior: Any
    n: Array
    origin: Array
    offset: Array


def _conjugate_summary(data: _Totals) -> tuple[Array, Array, Array]:
    family, n = data.family, data.n
    u, measure = Split(data.origin, data.offset), data.prior.measure(family)

    def posterior(likelihood: Any) -> Any:
        return likelihood.update(measure.slabs[0].law(likelihood)).posterior

    # A mean is found as a shift from a pivot, so a rough one becomes the pivot.
    rough = posterior(family.likelihood_near_peak(n, u, measure.landmarks((-3.0, 3.0)))).pivot
    law = posterior(family.likelihood(jax.lax.stop_gradient(rough), n, u))
    status = jnp.where(jnp.isfinite(law.pivot), Status.VARIANCE.value, Status.FAILED.value)
    return law.pivot, law.variance(), status


def summarise(data: Observed) -> tuple[Array, Array, Array]:
    """The mean, the variance and the status."""
    if isinstance(data.family, families.AbstractFamily) and data.prior.is_conjugate(data.family):
        n, statistic = np.array(float(data.x.shape[-1])), statistic_of(data.family, data.x)
        return elementwise(_conjugate_summary, _Totals(data.family, data.prior, n, *statistic))
    kernel = _TUNED.get(type(data.family))
    if kernel is None or is_traced(data) or not isinstance(data.prior, priors.Flat):
        data, origin = _centred(data)
        found = each_sample(MOMENTS, data)
        return found[..., 1] + origin, found[..., 2], found[..., 3]
    found = np.pad(
        kernel(data.x.reshape(-1, data.x.shape[-1])),
        ((0, 0), (0, 1)),
        constant_values=Status.VARIANCE,
    )
    left = np.flatnonzero(np.isnan(found).any(axis=1))
    found[left] = each_sample(MOMENTS, data, left)[:, 1:4]
    found = found.reshape(*data.x.shape[:-1], 3)
    return found[..., 0], found[..., 1], found[..., 2]


def moves_with_data(family: Any, prior: Any) -> bool:
    """Whether the estimate is Pitman's for a location family, so that a shift only shifts it."""
    is_location = is_shift(family) and isinstance(family, families.AbstractLocation)
    return is_location and isinstance(prior, priors.Flat)


def _centred(data: Observed) -> tuple[Observed, Array]:
    """Less their first value where that is exact, since x less a singular point is rounded."""
    if not moves_with_data(data.family, data.prior):
        return data, 0.0
    x, xp = data.x, namespace(data.x)
    first = jax.lax.stop_gradient(x[..., :1]) if is_traced(x) else x[..., :1]
    origin = xp.where((abs(x - first) < abs(first) / 2).all(axis=-1, keepdims=True), first, 0.0)
    return Observed(data.family, data.prior, x - origin), origin[..., 0]


class _Query(eqx.Module):
    sample: Sample
    pivot: Array
    origin: Array
    offset: Array


def _log_joint(query: _Query, _: int) -> Array:
    sample, theta = query.sample, Split(query.origin[None], query.offset[None])
    joint = JointDensity.of(sample)
    belief, support, data = (
        joint.belief,
        joint.support,
        joint.likelihood.log(theta, query.pivot)[0],
    )
    log_density = belief.log_density(theta.value)
    if joint.conjugate is not None:
        log_density = joint.log_prior(query.pivot)(theta)
    is_here = belief.atoms == nearest_atom(belief.atoms, theta.value)
    mass = jax.nn.logsumexp(jnp.append(jnp.where(is_here, belief.log_weights, -jnp.inf), -jnp.inf))
    prior = jnp.where(is_here.any(), mass, log_density[0])
    return jnp.where(support.contains(theta.value[0]) & (data > -jnp.inf), data + prior, -jnp.inf)


def log_posterior_at(data: Observed, theta: Split) -> tuple[Array, Array]:
    """With the batch's shape and then that of θ; and the status."""
    found = each_sample(MOMENTS, data)
    origin, offset = map(as_real, ("theta", "theta"), theta)
    either = origin + offset
    sample = with_trailing_axes(Sample.of(data.family, data.prior, data.x), either.ndim)
    logs = cellwise(_log_joint)(_Query(sample, per_problem(found[..., 4], either), origin, offset))
    log_mass, status = found[..., 0], found[..., 3]
    status = namespace(status).where(
        (log_mass != log_mass) & (status >= 0), Status.ROUNDED.value, status
    )
    with np.errstate(invalid="ignore"):
        return logs - per_problem(log_mass, either), status
