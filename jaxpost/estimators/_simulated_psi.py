"""ψ(n) for families with no sufficient statistic, by importance sampling.

Data from θ1 almost never speak for θ0, so a plain average has a relative error that grows
exponentially. The data that carry ψ have the density q ∝ f_θ0 · f_θ1 / Π f_θ^λ(θ), for the shares
λ that make its integral least. They are drawn from q, and their weights then stay bounded.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import core
from scipy import optimize, special

from jaxpost._arrays import Array, ArrayLike, as_key, broadcasting
from jaxpost.estimators._averages import Average
from jaxpost.estimators._belief import Belief
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._moments import Status
from jaxpost.estimators._posterior import MAX_N, checked_data, log_posterior_at, refuse
from jaxpost.estimators._risk import one_prior, pages
from jaxpost.estimators._sampling import Line, generator
from jaxpost.estimators._singularities import one_point, singularities
from jaxpost.families import AbstractJumping, AbstractLocation, AbstractModel
from jaxpost.files import whole_number
from jaxpost.numerics import Split
from jaxpost.priors import AbstractPrior

_BETWEEN = np.linspace(0, 1, 33)
_STRONGEST_POLE = -1 / 3


class SimulatedPsi(NamedTuple):
    log_value: Any
    relative_error: Any
    """The standard error over the value, which is also that of `log_value`."""

    @property
    def value(self) -> Any:
        return np.exp(self.log_value)

    @property
    def standard_error(self) -> Any:
        return self.value * self.relative_error


def _rivals(family: Any, prior: Any, theta0: float, theta1: float) -> np.ndarray:
    """θ0, and other θ that the prior allows and that may explain such data better."""
    belief = Belief.of(family, prior)
    between = np.clip(theta0 + (theta1 - theta0) * _BETWEEN, *belief.support)
    between = between[family.space.contains(between) & np.isfinite(belief.log_density(between))]
    atoms = np.asarray(belief.atoms)[np.isfinite(belief.log_weights)]
    nearest = atoms[np.argsort(abs(atoms - (theta0 + theta1) / 2))[: len(_BETWEEN)]]
    return np.unique(np.hstack([theta0, between, nearest]))


def _proposal(
    line: Line, theta0: float, theta1: float, rivals: np.ndarray
) -> tuple[Table, Callable[[Array, Array], Array]]:
    def tilted(shares: dict[float, float]) -> Callable[[Array, Array], Array]:
        def log_density(*x: Array) -> Array:
            both = line.log_density(theta0, *x) + line.log_density(theta1, *x)
            rest = sum(share * line.log_density(theta, *x) for theta, share in shares.items())
            return np.where((both > -np.inf) & (rest > -np.inf), both - rest, -np.inf)

        return log_density

    cuts, log_density = (
        np.append(line.cuts(theta0), line.cuts(theta1)),
        tilted({theta0: 0.5} | {theta1: 0.5 + 0.5 * (theta0 == theta1)}),
    )
    table = Table.of(log_density, cuts)
    masses = table.log_masses()
    if theta0 == theta1 or masses.max() < -1e290:
        return table, log_density

    matters = masses > masses.max() - 30
    middles, masses = [x[matters] for x in table.middles()], masses[matters]
    logs = np.array([line.log_density(theta, *middles) for theta in rivals])
    # A rival that rules out some of these data cannot be the one that explains them.
    rivals, logs = (x[np.isfinite(logs).all(axis=1) | (rivals == theta0)] for x in (rivals, logs))
    base = masses + np.nan_to_num(log_density(*middles), neginf=0.0)
    logs = np.nan_to_num(logs, neginf=0.0)

    def log_integral(shares: np.ndarray) -> tuple[float, np.ndarray]:
        terms = base - shares @ logs
        return np.logaddexp.reduce(terms), -logs @ special.softmax(terms)

    even, whole = (
        np.full(len(rivals), 1 / len(rivals)),
        optimize.LinearConstraint(np.ones(len(rivals)), 1, 1),
    )
    shares = optimize.minimize(
        log_integral, even, jac=True, bounds=[(0, 1)] * len(rivals), constraints=whole, tol=1e-12
    ).x
    kept = shares > 1e-6
    log_density = tilted(
        dict(zip(rivals[kept].tolist(), shares[kept] / shares[kept].sum(), strict=True))
    )
    return Table.of(log_density, cuts), log_density


def _draw(
    rng: np.random.Generator, proposal: tuple[Table, Any], edges: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Samples, and the log of their density.

    Observations very near two singular points pin the posterior down, and make its height
    heavy-tailed. So in half of the samples one observation is put near such a point.
    """
    (table, log_shape), (size, n) = proposal, shape
    origins, offsets, logs = table.draw(rng.random((2, *shape)))
    x = origins + offsets
    if not len(edges):
        return x, logs.sum(axis=1)
    log_total = special.logsumexp(table.log_masses())
    reach = (
        np.partition(
            abs(np.add(*table.draw(rng.random((2, 1000)))[:2])[:, None] - edges).min(axis=1), 100
        )[100]
        * 10
        / n
    )
    is_moved = rng.random(size) < 0.5
    moved = rng.choice(edges, size) + rng.choice([-1, 1], size) * reach * rng.random(size) ** 2
    x[is_moved, 0] = moved[is_moved]
    logs[is_moved, 0] = log_shape(x[is_moved, 0], 0.0) - log_total
    with np.errstate(all="ignore"):
        gaps = abs(x[..., None] - edges)
        near = np.where(gaps < reach, (gaps * reach) ** -0.5 / 4, 0.0).mean(axis=-1)
        return x, logs.sum(axis=1) + np.log(0.5 + 0.5 * (near * np.exp(-logs)).mean(axis=1))


@broadcasting
def psi(
    key: Any,
    family: AbstractModel,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n: ArrayLike,
    replicates: int,
) -> SimulatedPsi:
    """ψ(n) of the first paper, for a location family or one with jumps, from `replicates` samples.

    It takes one family, prior, θ0 and θ1, and the results have the shape of n.
    """
    (family, theta0), theta1, prior = (
        one_point(family, theta0),
        one_point(family, theta1)[1],
        one_prior(prior),
    )
    if not isinstance(family, AbstractLocation | AbstractJumping):
        raise ValueError(f"{type(family).__name__} data have an exact psi; use jaxpost.psi")
    if min((x.beta for x in singularities(family, theta0)), default=1) - 1 <= _STRONGEST_POLE:
        raise ValueError(
            "with a pole of the power -1/3 or below, the posterior density has no variance"
        )
    sizes, replicates = np.array(n, object), whole_number("replicates", replicates, 2, 10**9)
    listed = [whole_number("n", size, 1, MAX_N) for size in sizes.flat]

    def simulate(n: int) -> tuple[float, float]:
        average, log_scale = Average(), None
        for page, size in pages(jax.random.fold_in(as_key(key), n), n, replicates):
            x, log_proposal = _draw(generator(page), proposal, edges, (size, n))
            logs = line.log_density(theta1, x, 0.0).sum(axis=1) - log_proposal
            # Data that either θ rules out add nothing.
            logs[~np.isfinite(logs + line.log_density(theta0, x, 0.0).sum(axis=1))] = -np.inf
            if (counts := logs > -np.inf).any():
                posterior, status = log_posterior_at(
                    checked_data(family, prior, x[counts])[0], Split(theta0)
                )
                refuse(
                    np.where(status == Status.IMPOSSIBLE, Status.MASS, status).min(), Status.MASS
                )
                logs[counts] += np.where(status == Status.IMPOSSIBLE, -np.inf, posterior)
            if log_scale is None and logs.max() > -np.inf:
                log_scale = logs.max()
            average.add(np.exp(logs - (log_scale or 0.0)))
        found = average.result()
        return (
            (-math.inf, 0.0)
            if log_scale is None
            else (log_scale + math.log(found), found.standard_error / found)
        )

    with core.eval_context(), np.errstate(invalid="ignore"):
        line = Line.of(family)
        proposal = _proposal(line, theta0, theta1, _rivals(family, prior, theta0, theta1))
        edges = line.singular(theta0) if theta0 == theta1 else np.zeros(0)
        is_disjoint = proposal[0].log_masses().max() < -1e290
        rows = [(-math.inf, 0.0) if is_disjoint else simulate(size) for size in listed]
    return SimulatedPsi(*(x.reshape(sizes.shape)[()] for x in np.reshape(rows, (-1, 2)).T))
