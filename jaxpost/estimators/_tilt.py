"""The law of the data that carry ψ(n).

The posterior of θ0 is at most its own weight times its likelihood, over any geometric mean of those
of rivals θ. So data from q ∝ f_θ0 · f_θ1 / Π f_θ^λ(θ) have bounded weights, and the shares λ are
chosen to make that bound least. The problem is convex, and rivals join it one search at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxpost.engine import Array
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._rivals import Rivals

_TOLERANCE = 1e-8  # Of a table. Draws are weighted by the table's own density, so it adds no bias.
_SLACK = 0.05  # The log of the bound is made least to within this.
_DEEPEST = 1e4  # Per observation. One that a rival rules out counts against it by this much.
_LEAST_HARM = 0.5  # Outliers that take less from a log likelihood on average need no care.
_TABLES, _SEARCHES, _STEPS = 3, 8, 40
_SCANNED = (np.arange(256) + 0.5) / 256
_QUANTILES = (np.arange(16) + 0.5) / 16


def _step(gaps: np.ndarray, logs: np.ndarray, tilt: Array, longest: float) -> float:
    """How far to move the shares, if a unit step takes `gaps` from the `logs` and gains `tilt`."""

    def gain(log_step: float) -> float:
        return special.softmax(logs - np.exp(log_step) * gaps) @ gaps + tilt

    # The share of a rival that one observation can rule out is tiny, so its log is sought.
    ends = np.log(longest) - 60, np.log(longest)
    if gain(ends[1]) >= 0:
        return longest
    if not gain(ends[0]) > 0:
        return 0.0
    return float(np.exp(optimize.root_scalar(gain, bracket=ends, xtol=1e-6).root))


def _newton(gaps: np.ndarray, q: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The change in the shares, with a sum of 0, that would level the gains."""
    rows = gaps[1:] - gaps[0]
    rows = (rows - (rows @ q)[:, None]) * q**0.5
    sizes = np.linalg.norm(rows, axis=1) + 1e-100
    rows /= sizes[:, None]
    change = np.linalg.lstsq(rows @ rows.T, (gains[1:] - gains[0]) / sizes)[0] / sizes
    return np.append(-change.sum(), change)


def _balanced(
    shares: np.ndarray, gaps: np.ndarray, weights: np.ndarray, base: np.ndarray, n: int
) -> np.ndarray:
    """The shares that make log Σ exp(base − shares · gaps) − shares · weights least."""
    for turn in range(_STEPS):
        logs = base - shares @ gaps
        q, held = special.softmax(logs), np.flatnonzero(shares)
        gains, change = gaps @ q + weights, np.zeros(len(shares))
        if n * (gains.max() - gains[held].min()) < _SLACK:
            break
        # An exchange between two rivals lets one join or leave, and Newton's step tunes them all.
        if turn % 2 and len(held) > 2:
            change[held] = _newton(gaps[held], q, gains[held])
        else:
            change[[gains.argmax(), held[gains[held].argmin()]]] = 1, -1
        room = np.where(change < 0, shares / -change, np.inf)
        if room.min() < np.inf:
            step = _step(change @ gaps, logs, change @ weights, room.min())
            shares = np.where(room <= step, 0.0, np.maximum(shares + step * change, 0))
    return shares / shares.sum()


class Tilt(NamedTuple):
    """The law q for n observations, given by some rivals, `thetas`, and their `shares` λ."""

    rivals: Rivals
    theta0: float
    theta1: float
    n: int
    thetas: np.ndarray
    shares: np.ndarray

    def _middle(self, *x: Array) -> np.ndarray:
        """log √(f_θ0 · f_θ1)."""
        density = self.rivals.density
        return density.log(self.theta0, *x) / 2 + density.log(self.theta1, *x) / 2

    def _gaps(self, thetas: np.ndarray, middle: np.ndarray, *x: Array) -> np.ndarray:
        """Each rival's log density, less the middle one."""
        gaps = self.rivals.density.log(thetas[:, None], *x) - middle
        return np.where(gaps < np.inf, np.maximum(gaps, -_DEEPEST * self.n), 0.0)

    def _table(self, log_factor: Callable[[np.ndarray], Array] = lambda _: 0.0) -> Table:
        def log_density(*x: Array) -> Array:
            middle = self._middle(*x)
            gaps = self._gaps(self.thetas, middle, *x)
            return middle - self.shares @ gaps + log_factor(gaps)

        family = self.rivals.density.family
        # A rival's own features matter only where it has a fair share, or where it ends.
        cuts = [
            family.features_at(x)
            for x in (self.theta0, self.theta1, self.thetas[self.shares.argmax()])
        ]
        cuts += [family.singular_at(x) for x in self.thetas]
        return Table.of(log_density, np.hstack(cuts), _TOLERANCE)

    def _nodes(self, table: Table) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
        """The table's cells as a quadrature: their places, the middle density, and their masses."""
        x, log_widths = table.middles(), table.log_widths()
        middle = self._middle(*x)
        masses = np.where(middle < np.inf, middle + log_widths, -np.inf)
        is_wide = log_widths > np.log(self.rivals.scale) - 30
        kept = (masses > masses.max() - _DEEPEST * self.n) & (
            is_wide | (masses > masses.max() - 30)
        )
        return (x[0][kept], x[1][kept]), middle[kept], masses[kept]

    def _harms(self, gaps: np.ndarray) -> np.ndarray:
        """How much each observation counts against each rival, beside the rivals' mean."""
        return np.maximum(self.shares @ gaps - gaps, 0.0)

    def _with(self, new: np.ndarray, x: tuple[Array, ...], middle: Array, base: Array) -> "Tilt":
        thetas = np.append(self.thetas, np.setdiff1d(new, self.thetas))
        shares = np.pad(self.shares, (0, len(thetas) - len(self.shares)))
        weights = self.rivals.log_weights(thetas, self.n) / self.n
        shares = _balanced(shares, self._gaps(thetas, middle, *x), weights, base, self.n)
        return self._replace(thetas=thetas[shares > 0], shares=shares[shares > 0])

    def _challengers(self, x: tuple[Array, ...], middle: Array, base: Array) -> np.ndarray:
        """The θ that explain data from q better than the present rivals do."""
        gaps = self._gaps(self.thetas, middle, *x)
        q, harms = special.softmax(base - self.shares @ gaps), self._harms(gaps)
        # The search runs on a few nodes, among which the rare ones that harm a rival must be.
        chances = q * (1 + (harms / (harms @ q + 1e-300)[:, None]).mean(axis=0))
        order = np.argsort(x[0] + x[1])
        shares = np.cumsum(chances[order])
        few = order[np.searchsorted(shares, _SCANNED * shares[-1])]
        weights = q[few] / chances[few]
        data = (x[0] + x[1])[order[np.searchsorted(np.cumsum(q[order]), _QUANTILES)]]

        def fit(thetas: np.ndarray) -> np.ndarray:
            return self._gaps(thetas, middle[few], x[0][few], x[1][few]) @ weights / weights.sum()

        def gains(thetas: np.ndarray) -> np.ndarray:
            return self.n * self._gaps(thetas, middle, *x) @ q + self.rivals.log_weights(
                thetas, self.n
            )

        found = self.rivals.best(fit, data, self.n)
        return found[gains(found) > gains(self.thetas) @ self.shares + _SLACK]

    def settled(self) -> tuple["Tilt", Table]:
        """With the best rivals over the whole range of θ, and its table."""
        tilt, table = self, Table.of(self._middle, self.cuts(), _TOLERANCE)
        for _ in range(_TABLES):
            nodes, before = tilt._nodes(table), tilt
            tilt = tilt._with(np.zeros(0), *nodes)
            for _ in range(_SEARCHES):
                if not len(new := tilt._challengers(*nodes)):
                    break
                tilt = tilt._with(new, *nodes)
            table = tilt._table()
            if np.array_equal(tilt.thetas, before.thetas):
                break
        return tilt, table

    def cuts(self) -> np.ndarray:
        return np.append(
            self.rivals.density.family.features_at(self.theta0),
            self.rivals.density.family.features_at(self.theta1),
        )

    def is_disjoint(self) -> bool:
        return Table.of(self._middle, self.cuts(), _TOLERANCE).log_masses().max() < -1e290

    def outliers(self, table: Table) -> tuple[Table, Table] | None:
        """The law of an observation that rules out a rival, and q for samples that have none.

        One rare observation can rule out a rival that explains all the others. The samples that
        hold one and the samples that do not may each carry ψ, and they need different tilts.
        """
        x, middle, base = self._nodes(table)
        gaps = self._gaps(self.thetas, middle, *x)
        q, harms = special.softmax(base - self.shares @ gaps), self._harms(gaps)
        # An outlier does far more harm than the worst observation of an ordinary sample.
        worst = np.quantile(harms, 1 - 0.5 / self.n, axis=1, weights=q, method="inverted_cdf")
        limits = 2 * worst[:, None] + 5
        limits[self.n * (harms * (harms > limits)) @ q < _LEAST_HARM] = np.inf
        if (limits == np.inf).all():
            return None

        def factors(gaps: np.ndarray) -> np.ndarray:
            # An outlier alone may decide which rival is the best, and then that one is the divisor.
            harms = self._harms(gaps)
            harms = np.where(harms > limits, harms, 0.0)
            return np.vstack([harms, harms * np.exp(self.shares @ gaps - gaps.max(axis=0))])

        sizes, is_plain = factors(gaps) @ q + 1e-300, (harms <= limits).all(axis=0)
        harmful = self._table(lambda gaps: np.log((factors(gaps) / sizes[:, None]).sum(axis=0)))
        weights = self.rivals.log_weights(self.thetas, self.n) / self.n
        shares = _balanced(self.shares, gaps[:, is_plain], weights, base[is_plain], self.n)
        plain = self._replace(shares=shares)._table(
            lambda gaps: np.where((self._harms(gaps) <= limits).all(axis=0), 0.0, -np.inf)
        )
        return harmful, plain
