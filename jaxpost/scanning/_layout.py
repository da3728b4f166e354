"""How a grid is cut up. A block is computed at once, and a chunk of blocks is one file.

The grid is a matrix. Its columns are the values of a shared θ1 axis, if there is one, and its rows
are the combinations of the other axes. Blocks are equal rectangles, numbered row by row.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxpost.engine import page_size, piece_indices
from jaxpost.expectation import MIN_SIDE, subgrid_shape, suits_grids
from jaxpost.families import AbstractCountFamily
from jaxpost.scanning._points import prototype
from jaxpost.scanning._spec import Spec, axes_in

MAX_CHUNK_POINTS = 2**22
"""A chunk is held in memory whole, and each of its columns then takes 32 MB."""
_SHORTEST = 64  # Below this length, a point's row costs more than its curve.
# Roughly the time for one cell, as a multiple of that for counts with a few atoms.
_GENERAL_COST, _QUADRATURE_COST = 16, 4096
_ATOMS_PER_COST = 16  # Each so many atoms add that time once more.
# A scan has at least enough chunks to share among workers, and at most as many as a folder lists.
_FEW_CHUNKS, _MANY_CHUNKS = 64, 2**20
# A block takes a second or two. So a kill loses some seconds, and no file is for a mere instant.
_BLOCKS_PER_CHUNK, _CHUNKS_PER_BLOCK = 8, 32


class Layout(NamedTuple):
    shared: str | None
    """The axis that gives θ1 and nothing else, if problems gain by sharing work along it."""
    block: tuple[int, int]
    blocks_per_chunk: int

    @staticmethod
    def of(spec: Spec, chunk_size: int | None) -> "Layout":
        """This depends on nothing but its arguments, so that all machines agree on it."""
        largest = _largest_block(spec)
        points = min(_chunk_points(spec, largest, chunk_size), spec.size)
        if shared := _shared_axis(spec):
            columns = spec.axes[shared].size
            block = subgrid_shape(spec.size // columns, columns, _cells_per_point(spec))
            return Layout(shared, block, max(points // math.prod(block), 1))
        blocks = -(-points // largest)
        return Layout(None, (-(-points // blocks), 1), blocks)

    def _matrix(self, spec: Spec) -> tuple[int, int]:
        columns = 1 if self.shared is None else spec.axes[self.shared].size
        return spec.size // columns, columns

    def _pieces(self, spec: Spec) -> list[int]:
        return [-(-side // size) for side, size in zip(self._matrix(spec), self.block, strict=True)]

    def chunks(self, spec: Spec) -> int:
        return -(-math.prod(self._pieces(spec)) // self.blocks_per_chunk)

    def blocks(self, spec: Spec, chunk: int) -> range:
        every = range(math.prod(self._pieces(spec)))
        return every[chunk * self.blocks_per_chunk : (chunk + 1) * self.blocks_per_chunk]

    def _extent(self, spec: Spec, block: int) -> list[int]:
        corner = divmod(block, self._pieces(spec)[1])
        triples = zip(self._matrix(spec), corner, self.block, strict=True)
        return [min(side - i * size, size) for side, i, size in triples]

    def indices(self, spec: Spec, block: int) -> dict[str, np.ndarray]:
        """Along each axis, for the rows or the columns of a block that is padded to full size."""
        corner = divmod(block, self._pieces(spec)[1])
        rows, columns = map(piece_indices, corner, self.block, self._matrix(spec))
        sizes = {name: axis.size for name, axis in spec.axes.items() if name != self.shared}
        found = dict(zip(sizes, np.unravel_index(rows, [*sizes.values()]), strict=True))
        return {name: found.get(name, columns) for name in spec.axes}

    def spread(self, name: str, values: np.ndarray) -> np.ndarray:
        """From one axis's value for each row or column of a block, to one for each point."""
        return np.broadcast_to(
            values if name == self.shared else values[:, None], self.block
        ).ravel()

    def unpadded(self, spec: Spec, block: int) -> slice | np.ndarray:
        """Selects the real points of a block."""
        rows, columns = self._extent(spec, block)
        if columns == self.block[1]:
            return slice(rows * columns)
        return (self.block[1] * np.arange(rows)[:, None] + np.arange(columns)).ravel()

    def places(self, spec: Spec, block: int) -> np.ndarray:
        """The index along each axis of each real point of a block, as (axes, points)."""
        spread = [self.spread(name, index) for name, index in self.indices(spec, block).items()]
        return np.stack(spread)[:, self.unpadded(spec, block)]


def _cells_per_point(spec: Spec) -> int:
    """A short curve counts as longer, for the sake of its row."""
    return max(spec.n_max + 1, _SHORTEST)


def _largest_block(spec: Spec) -> int:
    """The points that fit in memory, and take no more than a second or two."""
    problem = prototype(spec).problem
    cost = 1 if isinstance(problem.family, AbstractCountFamily) else _GENERAL_COST
    cost = _QUADRATURE_COST if problem.prior.needs_quadrature(problem.family) else cost
    cost *= 1 + problem.prior.listed_atoms().size // _ATOMS_PER_COST
    return page_size(cost * _cells_per_point(spec))


def _chunk_points(spec: Spec, block: int, asked: int | None) -> int:
    """Few enough to lose little to a kill, unless a folder would then have too many files."""
    least, most = max(block // _CHUNKS_PER_BLOCK, 1), _BLOCKS_PER_CHUNK * block
    points = asked or min(max(-(-spec.size // _FEW_CHUNKS), least), most)
    if "curve" in spec.columns:
        points = min(points, page_size(spec.n_max + 1))
    keeps_curves = "curve" in spec.columns and spec.selection.keeps_all
    return points if asked or keeps_curves else max(points, spec.size // _MANY_CHUNKS)


def _shared_axis(spec: Spec) -> str | None:
    name = spec.problem["theta1"]
    others = axes_in({key: value for key, value in spec.problem.items() if key != "theta1"})
    if not isinstance(name, str) or name in others or axes_in(spec.problem["family"]):
        return None
    columns = spec.axes[name].size
    is_wide = min(columns, spec.size // columns) >= MIN_SIDE
    return name if is_wide and suits_grids(prototype(spec).problem, spec.n_max + 1) else None
