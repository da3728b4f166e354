"""A prior up to a constant factor, which is all that a posterior needs. It may be improper."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from jaxpost import priors
from jaxpost.engine import Array
from jaxpost.families import AbstractModel
from jaxpost.numerics import Node, Scaled, Split, are_too_many, find_features
from jaxpost.priors import AbstractConjugate, AbstractScalarPrior, IntegratedSlab, Window

_SPREADS = -3.0, 0.0, 3.0  # In widths. Cuts here leave a named density monotone on each piece.


def untruncated(prior: AbstractScalarPrior) -> AbstractScalarPrior:
    """The prior inside any truncations."""
    return untruncated(prior.prior) if isinstance(prior, priors.Truncated) else prior


class UnnormalisedPrior(NamedTuple):
    """One density, which is the sum of the prior's, and its atoms."""

    log_density: Callable[[Array], Array]
    log_near: Callable[[Split], Array]
    """The same, but accurate however near θ is to a pole at its origin."""
    support: Window
    points: Array
    """Where the density is rough or has a peak. Some may be NaN."""
    atoms: Array = np.zeros(0)
    weights: Scaled = Scaled(np.zeros(0), np.zeros(0))
    is_whole: Array = True
    """False if the density has more features than `points` can hold."""

    @staticmethod
    def of(family: AbstractModel, prior: AbstractScalarPrior) -> "UnnormalisedPrior":
        window = Window(*family.space[:2])
        while isinstance(prior, priors.Truncated):
            prior, window = prior.prior, window.meet(Window(prior.low, prior.high))
        if isinstance(prior, priors.Flat):
            return UnnormalisedPrior(
                jnp.zeros_like, lambda theta: jnp.zeros_like(theta.value), window, np.zeros(0)
            )
        if isinstance(prior, priors.Density):
            window, listed = window.meet(prior.support()), prior.breakpoints
            found = find_features(
                prior.log_density, jnp.asarray(window.low), jnp.asarray(window.high), listed
            )
            near, points = _near(prior.shape()), jnp.append(listed, found)
            return UnnormalisedPrior(
                prior.log_density, near, window, points, is_whole=~are_too_many(found)
            )
        if isinstance(prior, AbstractConjugate):
            (mean, width), window = prior.mean_and_width(), window.meet(prior.support())
            near, points = _near(prior.shape_within(window)), mean + width * np.array(_SPREADS)
            return UnnormalisedPrior(lambda theta: near(Split(theta)), near, window, points)

        measure = prior.measure(family, window)
        count, slabs = len(measure.atoms), cast(tuple[IntegratedSlab, ...], measure.slabs)

        def log_near(theta: Split) -> Array:
            parts = (
                measure.weights[count + i] * x.density_near(theta) for i, x in enumerate(slabs)
            )
            zero = jnp.zeros_like(theta.value)
            return sum(parts, Scaled(zero - jnp.inf, zero)).to_log()

        points, weights = measure.landmarks(_SPREADS)[count:], measure.weights[:count]
        return UnnormalisedPrior(
            lambda theta: log_near(Split(theta)), log_near, window, points, measure.atoms, weights
        )


def _near(shape: Callable[[Node], Scaled]) -> Callable[[Split], Array]:
    return lambda theta: shape(Node(theta, theta)).to_log()
