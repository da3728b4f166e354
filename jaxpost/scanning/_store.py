"""A scan's folder. Only rows that belong to the result lie in files named `*.parquet`.

pandas and Arrow pass over names that start with a dot or an underscore, and Dask over names with
another ending. Every other file must escape both.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpost.files import DRAFTS, write_whole
from jaxpost.scanning._chunk import Tally, chunk_bytes, rows_of, tally_of
from jaxpost.scanning._job import Job, rows_to_keep
from jaxpost.scanning._manifest import MANIFEST, manifest_bytes, resumed

if TYPE_CHECKING:
    import pyarrow as pa

_MERGED_AT_ONCE = 2**18  # Candidates for the best rows are ranked in lots, to bound the memory.
_BEST = "best.parquet"
_RESULT, _CANDIDATES = ".parquet", ".candidates"


class Store:
    """The folder of one job, which several runs may read and write at once."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self.job = folder, job
        # Each chunk of a best-k scan has k rows of its own, which are not all among the best.
        self.is_best_k = job.spec.selection.best is not None
        self.chunk_folder = folder / "_chunks" if self.is_best_k else folder
        # Format 1 gave candidates the ending of results. It comes first, because files are renamed
        # away from it while others may be reading.
        self.endings = (_RESULT, _CANDIDATES) if self.is_best_k else (_RESULT,)

    @staticmethod
    def claim(folder: Path, job: Job) -> "Store":
        """Begin a scan, or join the one that is there."""
        job = resumed(job, folder)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / MANIFEST).exists():
            try:
                write_whole(folder / MANIFEST, manifest_bytes(job), replace=False)
            except (FileExistsError, FileNotFoundError):  # Another run was quicker.
                job = resumed(job, folder)
        store = Store(folder, job)
        store.chunk_folder.mkdir(exist_ok=True)
        if store.is_best_k:
            store._leave_format_1()
            store._reserve_best()
        return store

    def _leave_format_1(self) -> None:
        """Hide the candidates from Dask. A kill at any step leaves a folder that reads whole."""
        path, manifest = self.folder / MANIFEST, manifest_bytes(self.job)
        if self.job.first_digest and path.read_bytes() != manifest:
            _write(path, manifest)
        for old in list(self.chunk_folder.glob(f"chunk-*{_RESULT}")):
            with contextlib.suppress(FileNotFoundError):  # Another run was quicker.
                old.replace(old.with_suffix(_CANDIDATES))

    def _reserve_best(self) -> None:
        """Until the best are known, readers find their columns and no rows."""
        if not (self.folder / _BEST).exists():
            empty = chunk_bytes(
                rows_to_keep(self.job.spec, []), Tally(), self.job.label("unfinished")
            )
            with contextlib.suppress(FileExistsError, FileNotFoundError):  # Another run's stays.
                write_whole(self.folder / _BEST, empty, replace=False)

    def path(self, chunk: int, ending: str) -> Path:
        return self.chunk_folder / f"chunk-{chunk:0{len(str(self.job.chunks - 1))}}{ending}"

    def read(self, chunk: int) -> tuple[bytes, Tally] | None:
        """None if the chunk is missing or damaged."""
        for ending in self.endings:
            with contextlib.suppress(FileNotFoundError):
                data = self.path(chunk, ending).read_bytes()
                if (tally := tally_of(data, self.job.label(chunk))) is not None:
                    return data, tally
        return None

    def present(self) -> list[int]:
        """The chunks that have a file, intact or not."""
        paths = (path for end in self.endings for path in self.chunk_folder.glob(f"chunk-*{end}"))
        numbers = (path.stem.removeprefix("chunk-") for path in paths)
        return sorted({int(n) for n in numbers if n.isdecimal() and int(n) < self.job.chunks})

    def intact(self) -> Iterator[tuple[int, bytes, Tally]]:
        return ((chunk, *found) for chunk in self.present() if (found := self.read(chunk)))

    def write(self, chunk: int, data: bytes) -> None:
        _write(self.path(chunk, self.endings[-1]), data)

    def kept(self) -> tuple["pa.Table", Tally]:
        """The rows that the intact chunks keep, and their tally."""
        spec, parts, total, waiting = self.job.spec, [], Tally(), 0
        for _, data, tally in self.intact():
            parts.append(rows_of(data))
            total.add(tally, spec)
            waiting += len(parts[-1])
            if spec.selection.best and waiting > _MERGED_AT_ONCE + spec.selection.best:
                parts, waiting = [rows_to_keep(spec, parts)], 0
        return rows_to_keep(spec, parts), total

    def finish(self, checked: range) -> bool:
        """If every chunk is intact, merge the best rows and clear what killed runs left."""
        present = self.present()
        if len(present) < self.job.chunks or not all(c in checked or self.read(c) for c in present):
            return False
        path, label = self.folder / _BEST, self.job.label("best")
        if self.is_best_k and not (path.exists() and tally_of(path.read_bytes(), label)):
            _write(path, chunk_bytes(*self.kept(), label))
        for draft in {*self.folder.glob(DRAFTS), *self.chunk_folder.glob(DRAFTS)}:
            draft.unlink(missing_ok=True)
        return True


def _write(path: Path, data: bytes) -> None:
    try:
        write_whole(path, data)
    except FileNotFoundError:  # Another run has finished, and has taken this draft for litter.
        write_whole(path, data)
