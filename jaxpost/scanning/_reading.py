"""A scan's results, for xarray and for `certify`."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.files import ProblemFile, Table, any_number, build_parsed, check_name
from jaxpost.scanning._chunk import Tally, rows_of
from jaxpost.scanning._manifest import stored_job
from jaxpost.scanning._scan import as_table
from jaxpost.scanning._spec import Spec
from jaxpost.scanning._store import Store

if TYPE_CHECKING:
    import pyarrow as pa
    import xarray

MAX_VALUES = 10**9  # They take 8 GB.
UNFINISHED = "unfinished"


def open_scan(path: str | Path) -> "xarray.Dataset":
    """A scan's folder as a dataset in memory, with one dimension for each axis.

    Parameters
    ----------
    path
        The folder, which may be unfinished. A family of your own must be registered first.

    Returns
    -------
    xarray.Dataset
        Every column is a float, which is NaN where there is no value; `status` says why. A scan
        that keeps only some rows has the one dimension `point`. The attributes hold the tally.

    Examples
    --------
    >>> from jaxpost import scan
    >>> import tempfile
    >>> problem = {"family": "bernoulli", "prior": "beta:1,1", "theta0": 0.4, "theta1": "truth"}
    >>> spec = problem | {"n_max": 40, "axes": {"truth": [0.4, 0.6]}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = scan(spec, folder, progress=False)
    ...     open_scan(folder).modes.sel(truth=0.6).item()
    1.0
    """
    import xarray

    store = Store(Path(path), stored_job(Path(path)))
    spec = store.job.spec
    if spec.selection.keeps_all:
        arrays, tally = _whole_grid(store)
        dimensions = tuple(spec.axes)
        coordinates: dict[str, Any] = {
            name: axis.at(np.arange(axis.size)) for name, axis in spec.axes.items()
        }
    else:
        rows, tally = store.kept()
        arrays, dimensions = _arrays(spec, rows), ("point",)
        coordinates = {name: ("point", rows[name].to_numpy()) for name in spec.axes}
        if tally.points < spec.size:
            warnings.warn(
                f"{path} is unfinished: its rows are kept from {tally.points:,} of {spec.size:,} "
                "points; run the scan again for the rest",
                stacklevel=2,
            )
    if "curve" in spec.columns:
        coordinates["n"] = np.arange(spec.n_max + 1)
    variables = {name: ((*dimensions, "n")[: x.ndim], x) for name, x in arrays.items()}
    attributes = {
        "points": spec.size,
        "unfinished": spec.size - tally.points,
        "histogram": [tally.histogram[k] for k in range(max(tally.histogram, default=0) + 1)],
        "statuses": json.dumps(tally.statuses),
        "spec": json.dumps(spec.describe()),
    }
    return xarray.Dataset(variables, coordinates, attributes)


def _arrays(spec: Spec, rows: "pa.Table") -> dict[str, np.ndarray]:
    def floats(name: str) -> np.ndarray:
        if name == "curve" and name in spec.columns:
            return rows[name].combine_chunks().flatten().to_numpy().reshape(-1, spec.n_max + 1)
        return rows[name].cast("float64", safe=False).to_numpy()

    # Through a dictionary, equal statuses share one string.
    status = rows["status"].combine_chunks().dictionary_encode()
    texts = np.array(status.dictionary.to_pylist(), object)[status.indices.to_numpy()]
    return {name: floats(name) for name in spec.dtypes} | {"status": texts}


def _whole_grid(store: Store) -> tuple[dict[str, np.ndarray], Tally]:
    spec, layout, total = store.job.spec, store.job.layout, Tally()
    tails = dict.fromkeys(spec.dtypes, ())
    tails |= {"curve": (spec.n_max + 1,)} if "curve" in spec.columns else {}
    values = spec.size * (1 + sum(int(np.prod(tail)) for tail in tails.values()))
    if values > MAX_VALUES:
        raise ValueError(
            f"open_scan holds at most {MAX_VALUES:,} values in memory, but {store.folder} has "
            f"{values:,}; read a part with pandas.read_parquet(path, filters=...) or with Dask"
        )
    arrays = {name: np.full(spec.shape + tail, np.nan) for name, tail in tails.items()}
    arrays["status"] = np.empty(spec.shape, object)
    arrays["status"].fill(UNFINISHED)
    for chunk, data, tally in store.intact():
        total.add(tally, spec)
        places = np.hstack([layout.places(spec, block) for block in layout.blocks(spec, chunk)])
        for name, found in _arrays(spec, rows_of(data)).items():
            arrays[name][tuple(places)] = found
    return arrays, total


def table_at(scan: str | Path | Table, row: Any, *, only_axes: bool = False) -> Table:
    """`problem_at` as an exact table. With `only_axes`, any other name in `row` is an error."""
    if isinstance(scan, str | Path) and Path(scan).is_dir():
        spec = stored_job(Path(scan)).spec
    else:
        spec = Spec.of(as_table(scan))
    for name in row if only_axes else ():
        check_name(name, "axis", spec.axes)

    def value(name: str) -> Any:
        try:
            return any_number(name, row[name])
        except KeyError:
            raise ValueError(f"the row lacks a value for the axis {name!r}") from None

    return spec.problem_with({name: value(name) for name in spec.axes})


def problem_at(scan: str | Path | Table, row: Any) -> ProblemFile:
    """The problem at one point, ready for `certify(*problem)` or `modes(*problem)`.

    Parameters
    ----------
    scan
        The scan's folder, or its file or dict.
    row
        Gives each axis's value by name: a dict, a pandas row, or one point of `open_scan`.

    Returns
    -------
    The named tuple (family, prior, theta0, theta1, n_max).

    Examples
    --------
    >>> problem = {"family": "bernoulli", "prior": "beta:1,1", "theta0": 0.4, "theta1": "truth"}
    >>> spec = problem | {"n_max": 40, "axes": {"truth": [0.4, 0.6]}}
    >>> problem_at(spec, {"truth": 0.6}).theta1
    Fraction(3, 5)
    """
    return build_parsed(table_at(scan, row))
