"""A prior as an estimator needs it: up to a factor, so that it may be improper."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost import priors
from jaxpost._arrays import Array
from jaxpost.families import AbstractModel
from jaxpost.numerics import Scaled, find_features
from jaxpost.priors import AbstractConjugate, AbstractScalarPrior, Window

_SPREADS = -3.0, 0.0, 3.0


class Belief(NamedTuple):
    log_density: Callable[[Array], Array]
    support: Window
    points: Array
    """Where the density is rough or has a peak. Some may be NaN."""
    atoms: Array = np.zeros(0)
    log_weights: Array = np.zeros(0)

    @staticmethod
    def of(family: AbstractModel, prior: AbstractScalarPrior) -> "Belief":
        window = Window(*family.space[:2])
        while isinstance(prior, priors.Truncated):
            prior, window = prior.prior, window.meet(Window(prior.low, prior.high))
        if isinstance(prior, priors.Flat):
            return Belief(jnp.zeros_like, window, np.zeros(0))
        if isinstance(prior, priors.Density):
            window, listed = window.meet(prior.support()), prior.breakpoints
            found = find_features(
                prior.log_density, jnp.asarray(window.low), jnp.asarray(window.high), listed
            )
            return Belief(prior.log_density, window, jnp.append(listed, found))
        if isinstance(prior, AbstractConjugate):
            mean, width = prior.mean_and_width()
            window, points = window.meet(prior.support()), mean + width * np.array(_SPREADS)
            return Belief(lambda theta: prior.law(theta).density().to_log(), window, points)

        measure = prior.measure(family, window)
        count = len(measure.atoms)

        def log_density(theta: Array) -> Array:
            parts = (
                measure.weights[count + i] * x.density(theta) for i, x in enumerate(measure.slabs)
            )
            return sum(
                parts, Scaled(jnp.full_like(theta, -jnp.inf), jnp.zeros_like(theta))
            ).to_log()

        points = measure.landmarks(_SPREADS)[count:]
        return Belief(log_density, window, points, measure.atoms, measure.weights[:count].to_log())
