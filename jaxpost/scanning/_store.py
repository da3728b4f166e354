"""A scan's folder. Readers of Parquet pass over names that start with a dot or an underscore."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpost.files import DRAFTS, Table, as_json, write_whole
from jaxpost.scanning._chunk import Tally, rows_of, seal, tally_of
from jaxpost.scanning._job import FORMAT_VERSION, Job, gathered
from jaxpost.scanning._layout import Layout
from jaxpost.scanning._spec import Spec

if TYPE_CHECKING:
    import pyarrow as pa

_MANIFEST = "_manifest.json"
_MERGED_AT_ONCE = 2**18


def stored_job(folder: Path) -> Job:
    """The job that a folder's manifest describes, without any user's functions."""
    path = folder / _MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} holds no scan: there is no {path}")
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format_version"]
        if version == FORMAT_VERSION:
            shared, block, blocks = (manifest["layout"][key] for key in Layout._fields)
            spec = Spec.of(manifest["spec"], manifest["functions"])
            job = Job(spec, Layout(shared, tuple(block), blocks), {})
            if job.digest != manifest["digest"]:
                raise ValueError("it does not match its digest")
            return job
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    raise ValueError(f"{path} has format {version}, but this jaxpost reads only {FORMAT_VERSION}")


def _difference(stored: Table, given: Table) -> str:
    for key in {**stored, **given}:
        old, new = stored.get(key), given.get(key)
        if json.dumps(old) != json.dumps(new):
            if key == "axes" and old and new and list(old) == list(new):
                return f"axis {_difference(old, new)}"
            return f"{key} is {json.dumps(old):.200} there, and {json.dumps(new):.200} here"
    return ""


def resumed(job: Job, folder: Path) -> Job:
    """The job as the folder cuts it up, if the folder is new or holds the same scan."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, but a scan needs a folder")
    # Listed first, because another run may be making the manifest, which precedes its chunks.
    is_used = folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir())
    if not (folder / _MANIFEST).exists():
        if is_used:
            raise ValueError(f"{folder} holds other files and no scan; choose an empty folder")
        return job
    stored = stored_job(folder)
    old, new = ({**j.spec.describe(), "functions": j.spec.functions} for j in (stored, job))
    if difference := _difference(old, new):
        raise ValueError(f"{folder} holds a different scan, and is left as it is: {difference}")
    return Job(job.spec, stored.layout, job.functions)


class Store:
    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self.job = folder, job
        # Each chunk of a best-k scan has k rows of its own, which are not all among the best.
        self.chunk_folder = folder if job.spec.selection.best is None else folder / "_chunks"

    @staticmethod
    def claim(folder: Path, job: Job) -> "Store":
        """Begin a scan, or join the one that is there."""
        job = resumed(job, folder)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _MANIFEST).exists():
            text = as_json(job.manifest() | {"digest": job.digest})
            try:
                write_whole(folder / _MANIFEST, f"{text}\n".encode(), replace=False)
            except (FileExistsError, FileNotFoundError):  # Another run was quicker.
                job = resumed(job, folder)
        store = Store(folder, job)
        store.chunk_folder.mkdir(exist_ok=True)
        return store

    def path(self, chunk: int) -> Path:
        return self.chunk_folder / f"chunk-{chunk:0{len(str(self.job.chunks - 1))}}.parquet"

    def read(self, chunk: int) -> tuple[bytes, Tally] | None:
        """None if the chunk is missing or damaged."""
        try:
            data = self.path(chunk).read_bytes()
        except FileNotFoundError:
            return None
        tally = tally_of(data, self.job.label(chunk))
        return None if tally is None else (data, tally)

    def present(self) -> list[int]:
        """The chunks that have a file, sound or not."""
        numbers = (path.stem[6:] for path in self.chunk_folder.glob("chunk-*.parquet"))
        return sorted({int(n) for n in numbers if n.isdecimal() and int(n) < self.job.chunks})

    def sound(self) -> Iterator[tuple[int, bytes, Tally]]:
        return ((chunk, *found) for chunk in self.present() if (found := self.read(chunk)))

    def write(self, chunk: int, data: bytes) -> None:
        _write(self.path(chunk), data)

    def kept(self) -> tuple["pa.Table", Tally]:
        """The rows that the sound chunks keep, and their tally."""
        spec, parts, total, waiting = self.job.spec, [], Tally(), 0
        for _, data, tally in self.sound():
            parts.append(rows_of(data))
            total.add(tally, spec)
            waiting += len(parts[-1])
            if spec.selection.best and waiting > _MERGED_AT_ONCE + spec.selection.best:
                parts, waiting = [gathered(spec, parts)], 0
        return gathered(spec, parts), total

    def finish(self, checked: range) -> bool:
        """If every chunk is sound, merge the best rows and clear what killed runs left."""
        present = self.present()
        if len(present) < self.job.chunks or not all(c in checked or self.read(c) for c in present):
            return False
        path, label = self.folder / "best.parquet", self.job.label("best")
        if self.job.spec.selection.best and not (
            path.exists() and tally_of(path.read_bytes(), label)
        ):
            _write(path, seal(*self.kept(), label))
        for draft in {*self.folder.glob(DRAFTS), *self.chunk_folder.glob(DRAFTS)}:
            draft.unlink(missing_ok=True)
        return True


def _write(path: Path, data: bytes) -> None:
    try:
        write_whole(path, data)
    except FileNotFoundError:  # Another run has finished, and has taken this draft for litter.
        write_whole(path, data)
