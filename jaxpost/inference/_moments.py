"""The posterior mean and variance, for a batch of samples."""

from collections.abc import Callable

import jax.numpy as jnp

from jaxpost.engine import Array, Batch, Derivative, Layout, Map, Method, bound, in_layouts
from jaxpost.families import FACTORS, AbstractUnreduced, PitmanRule
from jaxpost.inference._centring import moves_with_data
from jaxpost.inference._conjugate import ConjugatePosterior
from jaxpost.inference._data import Observed
from jaxpost.inference._piecewise import PiecewisePosterior, piecewise_methods
from jaxpost.inference._posterior import Status, with_status
from jaxpost.inference._sample import Sample

_CLOSED_FORMS = 64  # In a tile, which is several vectors on any processor.
# In observations, with their padding. The time of so large a job is in its sums over them, which
# run twice as fast after a slower compilation.
_LARGE_JOB = 2**16
_MANY_SAMPLES = 2**14  # From so many on, longer calls of a closed form save more than they pad.


def _by_pieces(sample: Sample, _: int, make: Callable[[Sample], PiecewisePosterior]) -> Array:
    mean, variance, status = make(sample).moments()
    return with_status(jnp.stack([mean, variance]), status)


def _by_conjugacy(sample: Sample, _: int) -> Array:
    mean, variance = ConjugatePosterior(sample).moments()
    status = jnp.where(jnp.isfinite(mean), Status.VARIANCE.value, Status.FAILED.value)
    return jnp.stack([mean, variance, status])


def _by_rule(samples: Sample, _: Array, rule: PitmanRule) -> Array:
    mean, variance = rule.moments(samples.data, samples.n[0])
    return jnp.stack([mean, variance, jnp.full_like(mean, Status.VARIANCE)], axis=-1)[:, None]


def _methods(batch: Batch, derivative: Derivative) -> list[Method]:
    sample = batch.problem
    if sample.prior.is_conjugate(sample.family):
        method = Method.of_formula("conjugate update", _by_conjugacy, derivative, _CLOSED_FORMS)
        tiles = method.tiles_per_call * (8 if batch.job_size > _MANY_SAMPLES else 1)
        return [method._replace(is_closed_form=True, tiles_per_call=tiles)]
    first, *others = piecewise_methods(sample, _by_pieces, derivative)
    length = sample.data.shape[-1] if isinstance(sample.family, AbstractUnreduced) else 0
    return [first._replace(is_tuned=batch.job_size * length >= _LARGE_JOB), *others]


def _pitman_method(batch: Batch, _: Derivative, rule: PitmanRule) -> list[Method]:
    strips = max(rule.observations // batch.problem.data.shape[-1], 1)
    return [Method(rule.name, bound(_by_rule, rule=rule), 1, strips, is_tuned=True)]


def each_sample(quantity: Map, data: Observed, first: tuple[Layout, ...] = ()) -> Array:
    """A map of `Sample`s over the batch, for the samples that the `first` layouts decline."""
    if isinstance(data.family, AbstractUnreduced):
        return in_layouts((*first, Layout(Sample.of, quantity)), data)
    return quantity(Sample.of(data))


def moments(data: Observed) -> tuple[Array, Array, Array]:
    """The posterior mean, the posterior variance and the `Status` of each sample."""
    first = ()
    if moves_with_data(data.family, data.prior) and (
        rule := data.family.pitman_rule(data.x.shape[-1])
    ):
        # A rule compiles quickly, so it is worth having more lengths and less padding.
        arrange = bound(Sample.of, least=FACTORS, growth=2)
        first = (Layout(arrange, Map(bound(_pitman_method, rule=rule), (3,))),)
    found = each_sample(Map(_methods, (3,)), data, first)
    return found[..., 0], found[..., 1], found[..., 2]
