"""NumPyro's distributions as priors. They are known by name, so NumPyro is never imported."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    as_real,
    broadcasting,
    namespace,
    precision_of,
    surely,
)
from jaxpost.priors._base import AbstractPrior
from jaxpost.priors._conjugate import Beta, Gamma, Normal
from jaxpost.priors._density import Density
from jaxpost.priors._discrete import Discrete
from jaxpost.priors._flat import Flat
from jaxpost.priors._mixture import Mixture
from jaxpost.priors._numpyro_transforms import Piece, bounds, carried, image, numpyro_name, steps
from jaxpost.priors._vector import Dirichlet, MultivariateNormal, VectorAtoms

_NATIVE: dict[str, Callable[[Any], AbstractPrior]] = {
    "Beta": lambda d: Beta(d.concentration1, d.concentration0),
    "Gamma": lambda d: Gamma(d.concentration, d.rate),
    "Exponential": lambda d: Gamma(1, d.rate),
    "Normal": lambda d: Normal(d.loc, d.scale),
    "Dirichlet": lambda d: Dirichlet(d.concentration),
    "MultivariateNormal": lambda d: MultivariateNormal(d.loc, d.covariance_matrix),
}


class _Wrapping(NamedTuple):
    """What the distributions around an inner one do to it."""

    breakpoints: Array
    transforms: tuple[Any, ...] = ()
    component: tuple[int, int] | None = None
    """Inside a MixtureSameFamily, the index of the component and the number of them."""

    def chosen(self, x: ArrayLike) -> Array:
        if self.component is None:
            return x
        index, count = self.component
        return namespace(x).broadcast_to(x, (count,))[index]

    def moved(self, atoms: Array) -> Array:
        for transform in self.transforms:
            column = image(transform, jnp.asarray(atoms)[..., None])
            atoms = column[..., 0] if self.component is None else jax.vmap(self.chosen)(column)
        return atoms


def from_numpyro(distribution: Any, breakpoints: ArrayLike = ()) -> AbstractPrior:
    """The law of what a NumPyro distribution draws, as a prior. Its parameters may be traced.

    Those that the library has become its own priors, and may be batches. A mixture becomes a
    `Mixture`, one with a finite support a `Discrete`, and any other a `Density`.

    Parameters
    ----------
    distribution
        Any NumPyro distribution of a number, or a Dirichlet or multivariate normal one.
    breakpoints
        As for `Density`.

    Returns
    -------
    AbstractPrior
        A prior with the same law.

    Examples
    --------
    >>> from numpyro import distributions
    >>> from_numpyro(distributions.Exponential(2.0))
    Gamma(shape=1.0, rate=2.0)
    """
    if not all(hasattr(distribution, part) for part in ("log_prob", "event_shape", "batch_shape")):
        raise ValueError(f"distribution must be NumPyro's, but it is {distribution!r:.80}")
    return _prior(distribution, _Wrapping(as_real("breakpoints", breakpoints)))


def _is_a(distribution: Any, name: str) -> bool:
    """Whether it is of that class of NumPyro's, or of a subclass that keeps its density."""
    kinds = [kind for kind in type(distribution).__mro__ if kind.__name__ == name]
    return any(kind.log_prob is type(distribution).log_prob for kind in kinds)


@broadcasting
def _prior(distribution: Any, wrapping: _Wrapping) -> AbstractPrior:
    name, own_name = type(distribution).__name__, numpyro_name(distribution)
    if own_name in _NATIVE and not wrapping.transforms:
        return jax.tree.map(wrapping.chosen, _NATIVE[own_name](distribution))
    if own_name == "Delta":
        return _point(distribution, wrapping)
    if own_name == "MixtureGeneral":
        return _mixture(
            distribution,
            [_prior(d, wrapping) for d in distribution.component_distributions],
            wrapping,
        )
    if own_name == "MixtureSameFamily":
        return _same_family(distribution, wrapping)

    if distribution.event_shape:
        raise ValueError(f"a NumPyro {name} is a law of arrays, and no family here takes it")
    if distribution.batch_shape and wrapping.component is None:
        raise ValueError(f"a batch of NumPyro's {name} is not supported; use jax.vmap")
    if own_name in ("ExpandedDistribution", "Independent"):
        return _prior(distribution.base_dist, wrapping)
    if own_name == "MaskedDistribution" or "Censored" in own_name:
        return _prior(_unconcealed(distribution), wrapping)
    if own_name == "ImproperUniform":
        return _improper_uniform(distribution, wrapping)
    if _is_a(distribution, "FoldedDistribution") or (
        # The named ones, such as LogUniform, state their support without rounding.
        _is_a(distribution, "TransformedDistribution")
        and own_name in ("", "TransformedDistribution")
    ):
        transforms = *steps(distribution.transforms), *wrapping.transforms
        return _prior(distribution.base_dist, wrapping._replace(transforms=transforms))
    if _has_a_spike(distribution):
        gate = wrapping.chosen(distribution.gate)
        parts: Any = (
            Discrete(wrapping.moved(np.zeros(1)), [1]),
            _prior(distribution.base_dist, wrapping),
        )
        return Mixture(parts, [gate, 1 - gate])
    if distribution.support.is_discrete:
        return _finite(distribution, wrapping)
    return _density(_piece(distribution, wrapping), wrapping)


def _has_a_spike(distribution: Any) -> bool:
    """Whether it is an atom at 0 beside the whole of its base. A discrete hurdle cuts its base."""
    kinds = {kind.__name__ for kind in type(distribution).__mro__}
    return "ZeroInflatedProbs" in kinds or (
        "HurdleProbs" in kinds and not distribution.base_dist.support.is_discrete
    )


def _unconcealed(distribution: Any) -> Any:
    """The base of a masked or censored distribution, if nothing is masked or censored."""
    is_masked = numpyro_name(distribution) == "MaskedDistribution"
    flags = distribution._mask if is_masked else getattr(distribution, "censored", True)
    if not surely((flags != 0) == is_masked):
        raise ValueError(
            f"a NumPyro {type(distribution).__name__} scores observations, and is no law of a "
            "parameter; give its base_dist, or a Truncated prior"
        )
    return distribution.base_dist


def _improper_uniform(distribution: Any, wrapping: _Wrapping) -> AbstractPrior:
    low, high = map(wrapping.chosen, bounds(distribution.support))
    is_bounded = [not surely(abs(end) == np.inf) for end in (low, high)]
    if not distribution.support.is_discrete:
        if all(is_bounded):
            return _density(Piece(jnp.zeros_like, low, high, []), wrapping)
        if not any(is_bounded) and not wrapping.transforms:
            return Flat()
    raise ValueError(
        "a NumPyro ImproperUniform must be on the whole line or a finite interval; use "
        "priors.Flat(), which is 1 on all of the family's parameters, such as a Poisson's positives"
    )


def _atoms(delta: Any, atoms: Array, weights: ArrayLike, wrapping: _Wrapping) -> AbstractPrior:
    if not delta.event_shape:
        return Discrete(wrapping.moved(atoms), weights)
    if len(delta.event_shape) > 1 or wrapping.transforms or wrapping.component:
        raise ValueError("a NumPyro Delta must be at a number, or at a vector with no transform")
    return VectorAtoms(as_real("v", atoms), as_real("weights", weights), precision_of(atoms))


def _point(delta: Any, wrapping: _Wrapping) -> AbstractPrior:
    place = delta.v if delta.event_shape else wrapping.chosen(delta.v)
    atoms = namespace(place).expand_dims(place, -1 - len(delta.event_shape))
    return _atoms(delta, atoms, [1], wrapping)


def _mixture(mixture: Any, parts: list[Any], wrapping: _Wrapping) -> AbstractPrior:
    if wrapping.component and mixture.mixing_distribution.batch_shape:
        raise ValueError("a NumPyro mixture of a batch of mixtures is not supported")
    return Mixture(parts, mixture.mixing_distribution.probs)


def _same_family(mixture: Any, wrapping: _Wrapping) -> AbstractPrior:
    stacked, count = mixture.component_distribution, mixture.mixture_size
    if numpyro_name(stacked) == "Delta" and wrapping.component is None:
        return _atoms(stacked, stacked.v, mixture.mixing_distribution.probs, wrapping)
    if mixture.batch_shape or stacked.event_shape or wrapping.component:
        raise ValueError(
            "a NumPyro MixtureSameFamily must be a single one, of laws on the line or of Delta; "
            "use jax.vmap for a batch"
        )
    parts = [_prior(stacked, wrapping._replace(component=(i, count))) for i in range(count)]
    return _mixture(mixture, parts, wrapping)


def _finite(distribution: Any, wrapping: _Wrapping) -> AbstractPrior:
    name = type(distribution).__name__
    if wrapping.component:
        raise ValueError(f"for a mixture of NumPyro's {name}, list the atoms in Discrete")
    if not distribution.has_enumerate_support:
        raise ValueError(
            f"a NumPyro {name} has endless atoms, or does not list them; list those that matter "
            "in Discrete"
        )
    atoms = distribution.enumerate_support()
    return Discrete(wrapping.moved(atoms), jnp.exp(distribution.log_prob(atoms)))


def _piece(distribution: Any, wrapping: _Wrapping) -> Piece:
    base = getattr(distribution, "base_dist", distribution)
    # A narrow peak far from 0 is found most surely from its centre.
    centres = [base.loc] if hasattr(base, "loc") else []
    for transform in steps(getattr(distribution, "transforms", ())):
        centres = [image(transform, centre) for centre in centres]
    # Far in a tail, the divisor of a truncated law underflows. `Density` finds its own.
    scored = base if "Truncated" in numpyro_name(distribution) else distribution
    low, high = map(wrapping.chosen, bounds(distribution.support))
    return Piece(
        lambda theta: wrapping.chosen(scored.log_prob(theta)),
        low,
        high,
        [wrapping.chosen(centre) for centre in centres],
    )


def _density(piece: Piece, wrapping: _Wrapping) -> Density:
    for transform in wrapping.transforms:
        piece = carried(piece, transform, wrapping.chosen)
    xp = namespace(piece.landmarks)
    landmarks = [xp.where(xp.isfinite(x), x, 0.0) for x in piece.landmarks]
    return Density(
        piece.log_density, piece.low, piece.high, [*wrapping.breakpoints.ravel(), *landmarks]
    )
