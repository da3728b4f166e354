"""The values of θ that the prior allows, and the one among them that best explains some data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, compiled
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._sampling import NormalisedDensity, in_chunks
from jaxpost.inference import UnnormalisedPrior
from jaxpost.priors import nearest_atom

# These only propose candidates, and any rival gives unbiased weights, so they can be coarse.
_SHARES = (np.arange(16) + 0.5) / 16
_GRID = np.linspace(0, 1, 129)
_ZOOMS, _ZOOM = 5, np.linspace(0, 1, 17)
_PEAKS = 4  # The first candidates are coarse, so the best of them may not lead to the best θ.


@compiled
def _log_prior(family: Any, prior: Any, theta: Array) -> Array:
    """The log density, and the log weight of any atom there."""
    weighted = UnnormalisedPrior.of(family, prior)
    is_inside = weighted.support.contains(theta) & family.space.contains(theta)
    density, weight = jnp.where(is_inside, weighted.log_density(theta), -jnp.inf), -jnp.inf
    if len(weighted.atoms):
        is_here = weighted.atoms == nearest_atom(weighted.atoms, theta)[:, None]
        weight = jax.nn.logsumexp(jnp.where(is_here, weighted.weights.to_log(), -jnp.inf), axis=-1)
    return jnp.stack(jnp.broadcast_arrays(density, weight), axis=-1)


@compiled
def _prior_marks(family: Any, prior: Any) -> Array:
    weighted = UnnormalisedPrior.of(family, prior)
    return jnp.hstack([weighted.atoms, weighted.points, *weighted.support])


class Rivals(NamedTuple):
    """The values of θ that compete with θ0 for the posterior."""

    density: NormalisedDensity
    prior: Any
    fixed: np.ndarray
    """Candidates that do not depend on the data."""
    errors: np.ndarray
    """In a location family, the quantiles and the features of x − θ."""
    scale: float

    @staticmethod
    def of(density: NormalisedDensity, prior: Any, theta0: float, theta1: float) -> "Rivals":
        family, errors, scale = density.family, np.zeros(0), abs(theta0)
        fixed = np.hstack(
            [theta0, theta1, theta0 + (theta1 - theta0) * _GRID, family.space.spread(_GRID)]
        )
        if family.space.high - family.space.low < np.inf:
            scale = family.space.high - family.space.low
        elif family.is_shift:
            table = Table.of(lambda *x: density.log(0.0, *x), family.features_at(0.0), 1e-6)
            errors = np.append(table.quantiles(_SHARES), family.features_at(0.0))
            scale = float(family.bulk()[1])
        return Rivals(density, prior, np.append(fixed, _prior_marks(family, prior)), errors, scale)

    def log_weights(self, theta: np.ndarray, n: int) -> np.ndarray:
        """Roughly the log of the prior's mass that n observations cannot tell from each θ."""
        found = in_chunks(lambda x: _log_prior(self.density.family, self.prior, x), 2**11, theta)
        return np.logaddexp(found[:, 0] + np.log(self.scale / n**0.5), found[:, 1])

    def best(self, fit: Callable[[np.ndarray], np.ndarray], data: np.ndarray, n: int) -> np.ndarray:
        """The highest peaks of `fit` plus the prior's log weight over n.

        The candidates include every θ that lays a part of the error's law on one of the `data`.
        """

        def scores(theta: np.ndarray) -> np.ndarray:
            found = self.log_weights(theta, n) / n
            found[~(found < np.inf)] = -np.inf  # Beside a pole of the prior there are others.
            found[found > -np.inf] += fit(theta[found > -np.inf])
            return found

        theta = np.unique(np.hstack([self.fixed, data, (data[:, None] - self.errors).ravel()]))
        theta = theta[np.isfinite(theta)]
        found = np.pad(scores(theta), 1, constant_values=-np.inf)
        peaks = np.flatnonzero((found[1:-1] > found[:-2]) & (found[1:-1] >= found[2:]))
        peaks = peaks[np.argsort(-found[peaks + 1])[:_PEAKS]]
        rows = theta[np.clip(peaks[:, None] + [-1, 0, 1], 0, len(theta) - 1)]
        for _ in range(_ZOOMS):
            # The best point so far stays among them, since it may be an atom.
            low, middle, high = rows.T[..., None]
            rows = np.hstack(
                [middle + (low - middle) * _ZOOM[:0:-1], middle + (high - middle) * _ZOOM]
            )
            top = scores(rows.ravel()).reshape(rows.shape).argmax(axis=1)
            rows = np.take_along_axis(
                rows, np.clip(top[:, None] + [-1, 0, 1], 0, rows.shape[1] - 1), axis=1
            )
        return rows[:, 1]
