"""A map of a scan."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.files import check_name
from jaxpost.plot._axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

_MOST_COLOURS = 64  # Whole numbers within this span get a colour each. More would blur.


def scan_map(
    results: "Dataset",
    column: str = "modes",
    x: str | None = None,
    y: str | None = None,
    *,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw one column of a scan over two of its axes. A point with no value is left blank.

    Parameters
    ----------
    results
        From `jaxpost.open_scan`. Along any other axis the largest value is drawn, so select from
        it first to see one slice. A scan that keeps only some rows is drawn as dots.
    column
        The one to draw.
    x, y
        By default the first two axes that have more than one value.
    style
        Passed to `Axes.pcolormesh` or `Axes.scatter`, such as `cmap` or `vmax`.

    Returns
    -------
    The Axes.
    """
    from matplotlib import colormaps, ticker

    numeric = [str(name) for name in results.variables if name != "status"]
    check_name(column, "column", numeric)
    axes = [str(name) for name, values in results.coords.items() if values.ndim]
    for name in filter(None, (x, y)):
        check_name(name, "axis", axes)
    spare = sorted(
        (a for a in axes if a not in (x, y)), key=lambda a: np.unique(results[a]).size < 2
    )
    if x == y is not None or len(spare) < [x, y].count(None):
        raise ValueError(f"a map needs two different axes, out of {', '.join(axes) or 'none'}")
    x = x or spare.pop(0)
    y = y or spare.pop(0)

    for name in x, y:  # An infinite end, say, has no place on a map.
        results = results.isel({results[name].dims[0]: np.isfinite(results[name].values)})
    values, is_dots = results[column].broadcast_like(results["status"]), "point" in results.dims
    shown = ("point",) if is_dots else (y, x)
    others = [name for name in values.dims if name not in shown]
    hidden = ", ".join(str(name) for name in others if values.sizes[name] > 1)
    values = values.reduce(np.fmax.reduce, others) if others else values
    known = values.values[np.isfinite(values.values)]
    is_count = known.size and (known == known.round()).all() and np.ptp(known) < _MOST_COLOURS
    if is_count and not {"cmap", "norm", "vmin", "vmax"} & set(style):
        colours = colormaps["viridis"].resampled(int(np.ptp(known)) + 1)
        style |= {"cmap": colours, "vmin": known.min() - 0.5, "vmax": known.max() + 0.5}

    ax = ax or new_axes()
    if is_dots:
        dots = values.sortby(values)  # The largest go on top.
        drawn = ax.scatter(dots[x], dots[y], c=dots, **{"s": 12, **style})
    else:
        grid = values.sortby([x, y]).transpose(y, x)
        edges = _edges(grid[x].values), _edges(grid[y].values)
        drawn = ax.pcolormesh(*edges, grid.values, **{"rasterized": True, **style})
    for axis, name, set_scale in (ax.xaxis, x, ax.set_xscale), (ax.yaxis, y, ax.set_yscale):
        set_scale("log" if _is_geometric(np.unique(results[name])) else "linear")
        axis.set_label_text(name, parse_math=False)
    ticks = ticker.MaxNLocator(integer=True, min_n_ticks=1) if is_count else None
    bar = ax.figure.colorbar(drawn, ax=ax, ticks=ticks)
    bar.set_label(f"{column}, the largest over {hidden}" if hidden else column, parse_math=False)
    return ax


def _is_geometric(values: np.ndarray) -> bool:
    """Whether rising values are spaced more evenly on a log scale."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 10 * values[0]:
        return False
    plain, logs = np.diff(values), np.diff(np.log(values))
    return logs.max() / logs.min() < plain.max() / plain.min()


def _edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between rising values, on the scale that they will be drawn on."""
    if _is_geometric(centres):
        return np.exp(_edges(np.log(centres) - np.log(centres[-1])) + np.log(centres[-1]))
    halves = np.diff(centres) / 2 if len(centres) > 1 else np.maximum(abs(centres), 1) / 100
    return np.concatenate(
        [centres[:1] - halves[0], centres + np.append(halves, halves[-1])[: len(centres)]]
    )
