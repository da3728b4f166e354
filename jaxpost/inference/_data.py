"""Reading and checking the observations that a user gives."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpost import priors
from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    enforce,
    require_x64,
    vector_field,
    with_real_leaves,
)
from jaxpost.families import AbstractModel, AbstractUnreduced, surveyed

MAX_N = 10**6
"""In one sample. The log likelihood of so many is rounded by 1e-9, which is the accuracy."""


class Observed(eqx.Module):
    """A batch of samples, with their family and their prior."""

    family: Any
    prior: Any
    x: Array = vector_field()


def as_family(family: Any) -> Any:
    """A family whose θ is a number. A user's own density comes back with its features listed."""
    if not isinstance(family, AbstractModel) or family.event_rank:
        raise ValueError(
            "family must be one whose theta is a number, such as families.Cauchy(), "
            f"but it is {family!r:.80}"
        )
    return surveyed(family)


def as_observations(x: ArrayLike) -> Array:
    """Convert the argument `x` to floats. True and False are read as 1 and 0."""
    # Lists that mix them with numbers, and traced ones, are converted as any others are.
    with contextlib.suppress(ValueError, jax.errors.TracerArrayConversionError):
        if (array := np.asarray(x)).dtype == bool:
            x = array.astype(float)
    return as_real("x", x)


def model_requirements(family: Any, prior: Any) -> list[Requirement]:
    """Of a family and a prior that may be improper, even as a `Flat` truncated to a half-line."""
    is_flat = isinstance(getattr(prior, "prior", None), priors.Flat)
    return [*family.requirements(), *prior.requirements(), *([] if is_flat else prior.suit(family))]


def checked_data(
    family: Any, prior: Any, x: ArrayLike, is_any_size: bool = False
) -> tuple[Observed, Array]:
    """The arguments of a public function, and the mask of the samples that are valid.

    With `is_any_size`, a sample may be empty, and one that a statistic summarises may be huge.
    """
    require_x64()
    data = Observed(as_family(family), priors.as_scalar_prior("prior", prior), as_observations(x))
    data, least = with_real_leaves(data), int(not is_any_size)
    most = np.inf if is_any_size and not isinstance(family, AbstractUnreduced) else MAX_N
    if data.x.ndim == 0 or not least <= data.x.shape[-1] <= most:
        count = f"{least} to {most:,}" if most < np.inf else "the"
        raise ValueError(
            f"x must list {count} observations on its last axis, but its shape is {data.x.shape}"
        )
    broadcast_batch_shapes(data)
    needs = *model_requirements(data.family, data.prior), data.family.observable(data.x)
    return data, enforce(needs)
