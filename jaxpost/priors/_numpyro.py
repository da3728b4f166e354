"""NumPyro's distributions as priors. They are known by name, so NumPyro is never imported."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array, ArrayLike, as_real, namespace
from jaxpost.priors._base import AbstractPrior
from jaxpost.priors._conjugate import Beta, Gamma, Normal
from jaxpost.priors._density import Density
from jaxpost.priors._discrete import Discrete
from jaxpost.priors._mixture import Mixture
from jaxpost.priors._vector import Dirichlet, MultivariateNormal


def _same_family(mixture: Any) -> AbstractPrior:
    stacked, weights = mixture.component_distribution, mixture.mixing_distribution.probs
    if type(stacked).__name__ == "Delta":
        return Discrete(stacked.v, weights)
    if mixture.batch_shape or stacked.event_shape or stacked.support.is_discrete:
        raise ValueError(
            "a NumPyro mixture must be a single one, of densities on the line or of Delta; "
            "list any other atoms in Discrete, and use jax.vmap for a batch"
        )

    def part(i: int) -> Any:
        if type(stacked).__name__ not in _NATIVE:
            return _density(stacked, (), i)
        return jax.tree.map(lambda x: x[i % x.size] if x.ndim else x, from_numpyro(stacked))

    return Mixture([part(i) for i in range(mixture.mixture_size)], weights)


_NATIVE: dict[str, Callable[[Any], AbstractPrior]] = {
    "Beta": lambda d: Beta(d.concentration1, d.concentration0),
    "Gamma": lambda d: Gamma(d.concentration, d.rate),
    "Exponential": lambda d: Gamma(1, d.rate),
    "Normal": lambda d: Normal(d.loc, d.scale),
    "Dirichlet": lambda d: Dirichlet(d.concentration),
    "MultivariateNormal": lambda d: MultivariateNormal(d.loc, d.covariance_matrix),
    "Delta": lambda d: Discrete(as_real("v", d.v)[..., None], [1]),
    "MixtureGeneral": lambda d: Mixture(
        [from_numpyro(part) for part in d.component_distributions],  # pyright: ignore
        d.mixing_distribution.probs,
    ),
    "MixtureSameFamily": _same_family,
}


def _landmarks(distribution: Any) -> tuple[Array, Array, list[Array]]:
    """The ends of the support, and the centre if it has one."""
    low = getattr(distribution.support, "lower_bound", -np.inf)
    high = getattr(distribution.support, "upper_bound", np.inf)
    base = getattr(distribution, "base_dist", distribution)
    if not hasattr(distribution, "transforms"):
        return low, high, [base.loc] if hasattr(base, "loc") else []
    # A transformed law states the whole range of its transforms, which are monotone.
    first, last, centres = _landmarks(base)
    for transform in distribution.transforms:
        first, last, *centres = (transform(jnp.asarray(x, float)) for x in (first, last, *centres))
    first, last = jnp.minimum(first, last), jnp.maximum(first, last)
    # NumPyro's sigmoid stops just short of its ends.
    is_inside = first > low + 1e-300, last < high - 1e-15
    return jnp.where(is_inside[0], first, low), jnp.where(is_inside[1], last, high), centres


def _density(distribution: Any, breakpoints: ArrayLike, index: int | tuple[()] = ()) -> Density:
    def chosen(x: ArrayLike) -> Array:
        return namespace(x).broadcast_to(x, distribution.batch_shape)[index]

    # `log_prob` may be finite outside the support, so the support bounds the density. And a narrow
    # peak far from 0 would slip between the points that `Density` scans.
    low, high, centres = _landmarks(distribution)
    points = [*jnp.ravel(as_real("breakpoints", breakpoints)), *map(chosen, centres)]
    return Density(
        lambda theta: chosen(distribution.log_prob(theta)), chosen(low), chosen(high), points
    )


def from_numpyro(distribution: Any, breakpoints: ArrayLike = ()) -> AbstractPrior:
    """The prior that a NumPyro distribution stands for. Its parameters may be traced.

    Those that the library has become its own priors, and may be batches. A mixture becomes a
    `Mixture`, one with a finite support a `Discrete`, and any other a `Density`.

    Parameters
    ----------
    breakpoints
        As for `Density`.
    """
    name = type(distribution).__name__
    if not all(hasattr(distribution, part) for part in ("log_prob", "support", "event_shape")):
        raise ValueError(f"distribution must be NumPyro's, but it is {distribution!r:.80}")
    if name in _NATIVE and type(distribution).__module__.startswith("numpyro."):
        return _NATIVE[name](distribution)
    if distribution.event_shape:
        raise ValueError(f"a NumPyro {name} is a law of arrays, and no family here takes it")
    if distribution.batch_shape:
        raise ValueError(f"a batch of NumPyro's {name} is not supported; use jax.vmap")
    if not distribution.support.is_discrete:
        return _density(distribution, breakpoints)
    if not distribution.has_enumerate_support:
        raise ValueError(f"a NumPyro {name} has endless atoms; list those that matter in Discrete")
    atoms = distribution.enumerate_support()
    return Discrete(atoms, jnp.exp(distribution.log_prob(atoms)))
