"""Pictures. Each function draws on the Axes that it is given, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost import theory
from jaxpost._arrays import ArrayLike
from jaxpost.expectation import Curve, as_n_max
from jaxpost.families import AbstractModel
from jaxpost.files import check_name
from jaxpost.priors import AbstractPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

_MOST_DOTS = 100
_MOST_COLOURS = 64


def _new_axes() -> "Axes":
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def psi(
    family: AbstractModel,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n_max: int,
    *,
    ax: "Axes | None" = None,
    log: bool = False,
    asymptote: bool = False,
    **line: Any,
) -> "Axes":
    """Draw ψ(0), …, ψ(n_max) for one problem, with its maxima and minima marked.

    Parameters
    ----------
    family, prior, theta0, theta1, n_max
        As for `jaxpost.modes`.
    log
        Draw log ψ, which stays visible where ψ is too small to see.
    asymptote
        Draw Theorem 9's asymptote too.
    line
        Passed to `Axes.plot` for the curve, such as `label` or `color`.
    """
    problem = family, prior, theta0, theta1
    computed = Curve.of(*problem, n_max)
    limit = theory.log_psi_asymptotic(*problem, range(len(computed.log_psi))) if asymptote else None
    return curve(computed, ax=ax, log=log, log_asymptote=limit, **line)


def curve(
    curve: Curve,
    *,
    ax: "Axes | None" = None,
    log: bool = False,
    log_asymptote: ArrayLike = None,
    **line: Any,
) -> "Axes":
    """The same for a curve, and perhaps its asymptote, that is already computed."""
    ax = ax or _new_axes()
    values = curve.log_psi if log else np.exp(curve.log_psi)
    dots = {"marker": "."} if len(values) <= _MOST_DOTS else {}
    (drawn,) = ax.plot(np.arange(len(values)), values, **{**dots, **line})
    colour = drawn.get_color()
    for name, places, marker, face in (
        ("maxima", curve.maxima, "^", colour),
        ("minima", curve.minima, "v", "white"),
    ):
        if len(places):
            style = {"marker": marker, "facecolors": face, "edgecolors": colour, "zorder": 3}
            ax.scatter(places, values[places], s=32, label=name, **style)
    if log_asymptote is not None:
        ax.get_ylim()  # The frame settles on ψ first, since the asymptote may be far off early on.
        limit = log_asymptote if log else np.exp(np.minimum(log_asymptote, 700))
        ax.plot(limit, "--", color=colour, linewidth=1, label="asymptote", scaley=False)
    _label_sizes(ax)
    ax.set_ylabel(
        r"$\log\psi(n)$"
        if log
        else rf"$\psi(n)$, expected posterior {curve.quantity} of $\theta_0$"
    )
    return ax


def _label_sizes(ax: "Axes") -> None:
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    ax.set_xlabel("observations $n$")


def curvature(
    family: AbstractModel,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n_max: int,
    *,
    ax: "Axes | None" = None,
    **line: Any,
) -> "Axes":
    """Draw the curvature of log ψ at 1 ≤ n < n_max for one problem, with the arguments of `psi`."""
    sizes = np.arange(1, as_n_max(n_max))
    return bends(theory.bounded_curvature(family, prior, theta0, theta1, sizes), ax=ax, **line)


def bends(curvature: theory.Curvature, *, ax: "Axes | None" = None, **line: Any) -> "Axes":
    """The same for a curvature that is already computed, from n = 1 on.

    The scale is logarithmic on both sides of 0. A value within its error of 0 is marked undecided.
    """
    values, errors = map(np.asarray, curvature)
    if values.ndim != 1:
        raise ValueError(f"a curve is for one problem, but this is a batch of {values.shape[:-1]}")
    ax, sizes, is_known = ax or _new_axes(), np.arange(1, len(values) + 1), abs(values) > errors
    dots = {"marker": "."} if len(values) <= _MOST_DOTS else {}
    (drawn,) = ax.plot(sizes, np.where(is_known, values, np.nan), **{**dots, **line})
    if not is_known.all():
        style = {"marker": "x", "color": drawn.get_color(), "label": "undecided"}
        ax.scatter(sizes[~is_known], 0 * sizes[~is_known], s=16, **style)
    ax.axhline(0, color="grey", linewidth=0.8)
    least = abs(values[is_known]).min(initial=1.0)
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    ax.locator_params(axis="y", numticks=7)
    _label_sizes(ax)
    ax.set_ylabel(r"curvature of $\log\psi$")
    return ax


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
    x, y
        By default the first two axes that have more than one value.
    style
        Passed to `Axes.pcolormesh` or `Axes.scatter`, such as `cmap` or `vmax`.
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

    ax = ax or _new_axes()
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
