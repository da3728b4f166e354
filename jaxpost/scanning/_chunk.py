"""A chunk as the bytes of a Parquet file, whose footer holds its tally and a checksum."""

import dataclasses
import hashlib
import json
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.scanning._spec import Spec

if TYPE_CHECKING:
    import pyarrow as pa

BEST_SHOWN = 5  # The rows in a tally's `best`. Stored chunks list this many, so it cannot grow.
_KEY = b"jaxpost"
_BLANK = b'"checksum": "' + b"0" * 32


@dataclasses.dataclass
class Tally:
    """A summary of some points, whether or not their rows are kept."""

    histogram: Counter[int] = dataclasses.field(default_factory=Counter)
    """How many valid points have each number of modes."""
    statuses: Counter[str] = dataclasses.field(default_factory=Counter)
    undecided: int = 0
    """How many points have an undecided step."""
    matched: int = 0
    """How many points meet the filter."""
    best: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    """The best few rows that meet it."""

    @property
    def points(self) -> int:
        return self.statuses.total()

    def add(self, other: "Tally", spec: Spec) -> None:
        self.histogram.update(other.histogram)
        self.statuses.update(other.statuses)
        self.undecided += other.undecided
        self.matched += other.matched
        by = spec.selection.by
        name, sign = by.removeprefix("-"), 1 if by.startswith("-") else -1
        rows = self.best + other.best
        self.best = sorted(rows, key=lambda row: (sign * row[name], *map(row.get, spec.axes)))[
            :BEST_SHOWN
        ]


def schema(spec: Spec) -> "pa.Schema":
    import pyarrow as pa

    types = {name: pa.from_numpy_dtype(np.dtype(dtype)) for name, dtype in spec.dtypes.items()}
    if "curve" in spec.columns:
        types["curve"] = pa.list_(pa.float64(), spec.n_max + 1)
    first = {name: types[name] for name in ("modes", "undecided")} | {"status": pa.string()}
    return pa.schema(dict.fromkeys(spec.axes, pa.float64()) | first | types)


def _checksum(data: bytes | bytearray) -> bytes:
    return hashlib.sha256(data).hexdigest()[:32].encode()


def chunk_bytes(rows: "pa.Table", tally: Tally, label: str) -> bytes:
    """The checksum covers every byte of the file, with zeros in its own place."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    footer = json.dumps({"label": label, **vars(tally), "checksum": "0" * 32})
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, rows.schema, compression="zstd") as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({_KEY: footer})
    data = bytearray(sink.getvalue())
    end = data.rindex(_BLANK) + len(_BLANK)
    data[end - 32 : end] = _checksum(data)
    return bytes(data)


def tally_of(data: bytes, label: str) -> Tally | None:
    """None if the file is damaged, or is not the one that `label` names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    start = data.rfind(_BLANK[:-32])
    end = start + len(_BLANK)
    if start < 0 or data[end - 32 : end] != _checksum(data[:start] + _BLANK + data[end:]):
        return None
    footer = json.loads(pq.read_metadata(pa.BufferReader(data)).metadata[_KEY])
    if footer["label"] != label:
        return None
    histogram = Counter({int(modes): count for modes, count in footer["histogram"].items()})
    others = (footer[key] for key in ("undecided", "matched", "best"))
    return Tally(histogram, Counter(footer["statuses"]), *others)


def rows_of(data: bytes) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(data)).read()
