"""ψ(n) for families with no sufficient statistic, by importance sampling.

Data from θ1 almost never speak for θ0, so a plain average has a relative error that grows
exponentially. They are drawn from the tilted law that carries ψ instead, and weighted.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.engine import ArrayLike, Key, as_key, broadcasting, eagerly, enforce, with_real_leaves
from jaxpost.estimators._averages import HEAVIEST_TAIL, Average, Tail
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._risk import one_prior, pages
from jaxpost.estimators._rivals import Rivals
from jaxpost.estimators._sampling import NormalisedDensity, generator
from jaxpost.estimators._singularities import one_point, singularities
from jaxpost.estimators._tilt import Tilt
from jaxpost.families import AbstractModel, AbstractUnreduced
from jaxpost.files import whole_number
from jaxpost.inference import (
    MAX_N,
    At,
    Status,
    ask,
    centred,
    check_spacing,
    checked_data,
    model_requirements,
    refuse,
)
from jaxpost.priors import AbstractPrior

_STRONGEST_POLE = -1 / 3  # The square of a weight goes as the cube of the density.
# With fewer effective samples than this, the standard error is itself uncertain by a large factor.
_LEAST_EFFECTIVE = 25
# Of the kinds of sample, by how many there are. Those with an outlier have the most uneven weights.
_CHANCES = [1.0], [0.5, 0.5], [0.15, 0.7, 0.15]


class SimulatedPsi(NamedTuple):
    """ψ(n) with its standard error. Each field has the shape of n."""

    log_value: np.ndarray
    relative_error: np.ndarray
    """The standard error over the value, which is also that of `log_value`."""

    @property
    def value(self) -> np.ndarray:
        return np.exp(self.log_value)

    @property
    def standard_error(self) -> np.ndarray:
        return self.value * self.relative_error


class _NearPoints(NamedTuple):
    """A density that goes as distance^(−1/2) within `reach` of some points."""

    points: np.ndarray
    reach: float

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        index, side = np.divmod((uniforms[0] * 2 * len(self.points)).astype(int), 2)
        return self.points[index] + (2 * side - 1) * self.reach * uniforms[1] ** 2

    def log_density(self, x: np.ndarray) -> np.ndarray:
        gaps = abs(x[..., None] - self.points)
        return np.log(np.where(gaps < self.reach, (gaps * self.reach) ** -0.5 / 4, 0.0).mean(-1))


class _Proposal(NamedTuple):
    """Samples come from the first table, from it with one `rare` observation, or the second."""

    tables: list[Table]
    rare: Table | _NearPoints | None

    @staticmethod
    def of(start: Tilt) -> "_Proposal":
        tilt, table = start.settled()
        points = tilt.rivals.density.family.singular_at(tilt.theta0)
        if tilt.theta0 == tilt.theta1 and len(points):
            # Observations very near two singular points pin the posterior down, and make its
            # height heavy-tailed.
            x = table.quantiles((np.arange(1000) + 0.5) / 1000)
            reach = np.quantile(abs(x[:, None] - points).min(axis=1), 0.1) * 10 / tilt.n
            return _Proposal([table], _NearPoints(points, float(reach)))
        if (outliers := tilt.outliers(table)) is None:
            return _Proposal([table], None)
        return _Proposal([table, outliers[1]], outliers[0])

    def draw(self, rng: np.random.Generator, size: int, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Samples, and the log of their density."""
        chances = _CHANCES[(self.rare is not None) + len(self.tables) - 1]
        x, kinds = np.empty((size, n)), rng.choice(len(chances), size, p=chances)
        for table, rows in zip(self.tables, (kinds < 2, kinds == 2), strict=False):
            x[rows] = table.draw(rng.random((2, rows.sum(), n)))
        if self.rare is not None:
            x[kinds == 1, 0] = self.rare.draw(rng.random((2, (kinds == 1).sum())))
        each = [table.log_density(x) for table in self.tables]
        logs = [part.sum(axis=1) for part in each]
        if self.rare is not None:
            odds = np.logaddexp.reduce(self.rare.log_density(x) - each[0], axis=1) - math.log(n)
            logs.insert(1, logs[0] + odds)
        return x, np.logaddexp.reduce(logs + np.log(chances)[:, None])


def _check_weights(average: Average, tail: Tail, n: int) -> None:
    """Refuse a standard error that a few samples decide."""
    found, count = average.result(), average.count
    effective = count / (1 + (count - 1) * (found.standard_error / found) ** 2)
    if not effective >= min(_LEAST_EFFECTIVE, count / 4) or tail.index() > HEAVIEST_TAIL:
        raise ValueError(
            f"at n = {n} a few samples carry nearly all the weight ({effective:.3g} of {count:,} "
            "count in effect), so the standard error would mean nothing; use more replicates"
        )


def _simulate(key: Any, start: Tilt, replicates: int) -> tuple[float, float]:
    """log ψ and its standard error."""
    (density, prior), (theta0, theta1, n) = start.rivals[:2], start[1:4]
    proposal, average, log_scale, tail = _Proposal.of(start), Average(), None, Tail(replicates)
    for page, size in pages(key, n, replicates):
        x, log_proposal = proposal.draw(generator(page), size, n)
        logs = density.log(theta1, x, 0.0).sum(axis=1) - log_proposal
        # Data that either θ rules out add nothing.
        logs[~np.isfinite(logs + density.log(theta0, x, 0.0).sum(axis=1))] = -np.inf
        if (counts := logs > -np.inf).any():
            data = checked_data(density.family, prior, x[counts])[0]
            query = At(np.full((1, 1), theta0), None, in_logs=True)
            posterior, status = (found[:, 0] for found in ask(data, query))
            refuse(np.where(status == Status.IMPOSSIBLE, Status.MASS, status).min(), Status.MASS)
            logs[counts] += np.where(status == Status.IMPOSSIBLE, -np.inf, posterior)
        if log_scale is None and logs.max() > -np.inf:
            log_scale = logs.max()
        average.add(np.exp(logs - (log_scale or 0.0)))
        tail.add(logs)
    if log_scale is None:
        raise ValueError(f"at n = {n} no sample carries any weight; use more replicates")
    _check_weights(average, tail, n)
    found = average.result()
    return log_scale + math.log(found), found.standard_error / found


@broadcasting
def psi(
    key: Key,
    family: AbstractModel,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n: ArrayLike,
    replicates: int,
) -> SimulatedPsi:
    """ψ(n) of the first paper, for a location family or one with jumps, from `replicates` samples.

    ψ(n) = E_θ1[posterior of θ0 after n observations]. The samples come from the tilted law that
    carries ψ, and are weighted.

    Parameters
    ----------
    key
        A concrete JAX key or an integer.
    family, prior, theta0, theta1
        One of each, and concrete.
    n
        Sample sizes, from 1 to 10⁶.
    replicates
        The number of samples for each n.

    Returns
    -------
    `.value`, `.standard_error`, `.log_value` and `.relative_error`, each with the shape of n.

    Raises
    ------
    ValueError
        If so few samples carry the weight that the standard error would mean nothing.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> found = psi(0, families.UniformLocation(), priors.Flat(), 0, 0.25, n=1, replicates=100)
    >>> print(f"{found.value:.3f}")
    0.750
    """
    (family, theta0), theta1, prior = (
        one_point(family, theta0),
        one_point(family, theta1)[1],
        one_prior(prior),
    )
    if not isinstance(family, AbstractUnreduced):
        raise ValueError(f"{type(family).__name__} data have an exact psi; use jaxpost.psi")
    if min((x.beta for x in singularities(family, theta0)), default=1) - 1 <= _STRONGEST_POLE:
        raise ValueError(
            "with a pole of the power -1/3 or below, the posterior density has no variance"
        )
    sizes, replicates = np.array(n, object), whole_number("replicates", replicates, 2, 10**9)
    listed = [whole_number("n", size, 1, MAX_N) for size in sizes.flat]

    enforce(model_requirements(family, with_real_leaves(prior)))
    prior, origin = centred(family, prior, theta0)
    prior, theta0, theta1 = with_real_leaves(prior), theta0 - origin, theta1 - origin

    with eagerly(), np.errstate(all="ignore"):
        rivals = Rivals.of(NormalisedDensity.of(family), prior, theta0, theta1)
        check_spacing(family, theta0, 1e-3 * rivals.scale / max(listed, default=1))
        start = Tilt(rivals, theta0, theta1, 1, np.array([theta0]), np.ones(1))
        own = rivals.log_weights(start.thetas, 1)[0]
        if not own < np.inf:
            raise ValueError(f"theta0 must be where the prior's density is finite, not at {theta0}")
        is_zero = own == -np.inf or start.is_disjoint()
        rows = [
            (-math.inf, 0.0)
            if is_zero
            else _simulate(
                jax.random.fold_in(as_key(key), size), start._replace(n=size), replicates
            )
            for size in listed
        ]
    return SimulatedPsi(*(x.reshape(sizes.shape)[()] for x in np.reshape(rows, (-1, 2)).T))
