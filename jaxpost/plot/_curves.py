"""ψ and its curvature."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxpost import theory
from jaxpost.engine import ArrayLike
from jaxpost.expectation import Curve, as_n_max
from jaxpost.families import AbstractModel
from jaxpost.plot._axes import dots_for, label_sizes, new_axes
from jaxpost.priors import AbstractPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    ax
        Where to draw. By default a new figure is made.
    log
        Draw log ψ, which stays visible where ψ is too small to see.
    asymptote
        Draw Theorem 9's asymptote too.
    line
        Passed to `Axes.plot` for the curve, such as `label` or `color`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from jaxpost import families, priors
    >>> ax = psi(families.Bernoulli(), priors.Beta(1, 1), 0.4, 0.6, 40, ax=Figure().add_subplot())
    >>> len(ax.lines[0].get_xdata())
    41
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
    log_asymptote: np.ndarray | jax.Array | None = None,
    **line: Any,
) -> "Axes":
    """Draw a `Curve` that is already computed, and perhaps its asymptote, as `psi` does."""
    ax = ax or new_axes()
    values = curve.log_psi if log else np.exp(curve.log_psi)
    (drawn,) = ax.plot(np.arange(len(values)), values, **(dots_for(values) | line))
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
    label_sizes(ax)
    ax.set_ylabel(
        r"$\log\psi(n)$"
        if log
        else rf"$\psi(n)$, expected posterior {curve.quantity} of $\theta_0$"
    )
    return ax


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
    """Draw the curvature of log ψ at 1 ≤ n < n_max for one problem.

    It is log ψ(n + 1) − 2 log ψ(n) + log ψ(n − 1), so ψ is log-concave where it is negative.

    Parameters
    ----------
    family, prior, theta0, theta1, n_max, ax, line
        As for `psi`.

    Returns
    -------
    The Axes.
    """
    sizes = np.arange(1, as_n_max(n_max))
    return bends(theory.bounded_curvature(family, prior, theta0, theta1, sizes), ax=ax, **line)


def bends(curvature: theory.Curvature, *, ax: "Axes | None" = None, **line: Any) -> "Axes":
    """Draw a result of `bounded_curvature` for n = 1, 2, …, as `curvature` does.

    The scale is logarithmic on both sides of 0. A value within its error of 0 is marked undecided.
    """
    values, errors = map(np.asarray, curvature)
    if values.ndim != 1:
        raise ValueError(f"a curve is for one problem, but this is a batch of {values.shape[:-1]}")
    ax, sizes, is_known = ax or new_axes(), np.arange(1, len(values) + 1), abs(values) > errors
    (drawn,) = ax.plot(sizes, np.where(is_known, values, np.nan), **(dots_for(values) | line))
    if not is_known.all():
        style = {"marker": "x", "color": drawn.get_color(), "label": "undecided"}
        ax.scatter(sizes[~is_known], 0 * sizes[~is_known], s=16, **style)
    ax.axhline(0, color="grey", linewidth=0.8)
    least = abs(values[is_known]).min(initial=1.0)
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    ax.locator_params(axis="y", numticks=7)
    label_sizes(ax)
    ax.set_ylabel(r"curvature of $\log\psi$")
    return ax
