"""Any density on the line as a table, to draw from by inversion.

Each cell is a range of the log of the distance from a cut, on which the log of the density is taken
as straight. That is exact for poles and heavy tails. Cells are halved until it is nearly so.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxpost.engine import Array

# Logs of distances. They are close from 4e-18 to 5e8, and beyond that a power law is expected.
_FIRST_EDGES = np.hstack(
    [np.arange(-660.0, -40, 20), np.arange(-40, 20, 0.125), np.arange(20.0, 301, 10)]
)
_TOLERANCE = 1e-12  # The error allowed to a cell, over the whole mass.
_MOST_CELLS = 10**6  # They take 48 MB. Only a density that is noisy needs so many.
_MOST_HALVINGS = 60  # After these a cell is narrower than the rounding of its edges.


class Table(NamedTuple):
    """Cells that cover the line, in no order."""

    origins: np.ndarray
    """The cut that each is measured from."""
    signs: np.ndarray
    """1 for a cell above its cut, and −1 for one below."""
    edges: np.ndarray
    """(2, cells): the logs of the distances from the origin."""
    logs: np.ndarray
    """(2, cells): the log of the density in that variable."""

    @staticmethod
    def of(
        log_density: Callable[[Array, Array], Array],
        cuts: np.ndarray,
        tolerance: float = _TOLERANCE,
    ) -> "Table":
        """`log_density` takes flat origins and offsets. It is smooth between the cuts."""
        cuts = np.unique(cuts)
        reaches = np.log(np.diff(cuts, prepend=-np.inf, append=np.inf) / 2)
        parts = []
        for cut, *both in zip(cuts, reaches, reaches[1:], strict=False):
            for sign, reach in zip((-1, 1), both, strict=True):
                edges = np.unique(np.minimum(_FIRST_EDGES, reach))
                parts.append(np.broadcast_arrays(cut, sign, edges[:-1], edges[1:]))
        origins, signs, *edges = np.hstack(parts)

        def read(origins: Array, signs: Array, places: Array) -> Array:
            logs = log_density(origins, signs * np.exp(places)) + places
            return np.clip(np.nan_to_num(logs, nan=-1e300, posinf=-1e300), -1e300, None)

        table = Table(
            origins, signs, np.array(edges), np.array([read(origins, signs, x) for x in edges])
        )
        done = []
        for _ in range(_MOST_HALVINGS):
            middles = table.edges.mean(axis=0)
            logs = read(table.origins, table.signs, middles)
            tops = np.maximum(table.logs.max(axis=0), logs)
            bends = abs(logs - table.logs.mean(axis=0))
            log_mass = special.logsumexp(np.hstack([x.log_masses() for x in (table, *done)]))
            log_errors = (
                tops
                + np.minimum(bends, 1e3)
                + np.log(np.diff(table.edges, axis=0)[0] * np.minimum(bends, 1) + 1e-300)
            )
            is_rough = (log_errors > log_mass + np.log(tolerance)) & (len(logs) < _MOST_CELLS)
            done.append(Table(*(x[..., ~is_rough] for x in table)))
            halves = (
                np.hstack([[x[0], new], [new, x[1]]])
                for x, new in ((table.edges, middles), (table.logs, logs))
            )
            keep = np.tile(is_rough, 2)
            table = Table(
                *(
                    x[..., keep]
                    for x in (np.tile(table.origins, 2), np.tile(table.signs, 2), *halves)
                )
            )
            if not is_rough.any():
                break
        return Table(*(np.concatenate(x, axis=-1) for x in zip(table, *done, strict=True)))

    def log_masses(self) -> np.ndarray:
        """The log of the integral over each cell."""
        widths, drops = self.edges[1] - self.edges[0], abs(self.logs[1] - self.logs[0])
        return self.logs.max(axis=0) + np.log(widths * special.exprel(-drops) + 1e-320)

    def middles(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each cell, as its origin and the offset from that."""
        return self.origins, self.signs * np.exp(self.edges.mean(axis=0))

    def log_widths(self) -> np.ndarray:
        """The weights of the `middles` as nodes of a quadrature."""
        return self.edges.mean(axis=0) + np.log(self.edges[1] - self.edges[0] + 1e-320)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The quantiles, each to within a cell."""
        x, masses = np.add(*self.middles()), special.softmax(self.log_masses())
        return np.quantile(x, shares, weights=masses, method="inverted_cdf")

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log density that `draw` samples from."""
        cuts = np.unique(self.origins)
        nearest = np.searchsorted(cuts[1:] / 2 + cuts[:-1] / 2, x)
        gaps = x - cuts[nearest]
        places = np.log(np.clip(abs(gaps), *np.exp(_FIRST_EDGES[[0, -1]] + [1, -1])))
        # Complex numbers sort by their real parts first, here the cut and the side of it.
        keys = 2 * np.searchsorted(cuts, self.origins) + (self.signs > 0) + 1j * self.edges[0]
        order = np.argsort(keys)
        cell = order[np.searchsorted(keys[order], 2 * nearest + (gaps >= 0) + 1j * places) - 1]
        (low, high), (first, last) = self.edges[:, cell], self.logs[:, cell]
        share = np.clip((places - low) / (high - low), 0, 1)
        logs = first * (1 - share) + last * share - places
        return logs - special.logsumexp(self.log_masses())

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """Draws, given two uniforms for each along a first axis: for the cell, and within it."""
        masses = self.log_masses()
        log_total = special.logsumexp(masses)
        shares = np.cumsum(np.exp(masses - log_total))
        cell = np.searchsorted(shares, uniforms[0] * shares[-1], side="right").clip(
            max=len(shares) - 1
        )
        (low, high), (first, last) = self.edges[:, cell], self.logs[:, cell]
        drop = np.maximum(abs(last - first), 1e-12)
        share = -np.log1p(uniforms[1] * np.expm1(-drop)) / drop
        place = np.where(last > first, high - share * (high - low), low + share * (high - low))
        return self.origins[cell] + self.signs[cell] * np.exp(place)
