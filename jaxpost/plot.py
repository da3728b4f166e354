"""Pictures. Each function draws on the Axes that it is given, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost._arrays import ArrayLike
from jaxpost.expectation import Curve
from jaxpost.families import AbstractFamily
from jaxpost.priors import AbstractPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 100


def psi(
    family: AbstractFamily,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n_max: int,
    *,
    ax: "Axes | None" = None,
    log: bool = False,
    **line: Any,
) -> "Axes":
    """Draw ψ(0), …, ψ(n_max) for one problem, with its maxima and minima marked.

    Parameters
    ----------
    family, prior, theta0, theta1, n_max
        As for `jaxpost.modes`.
    log
        Draw log ψ, which stays visible where ψ is too small to see.
    line
        Passed to `Axes.plot` for the curve, such as `label` or `color`.
    """
    return curve(Curve.of(family, prior, theta0, theta1, n_max), ax=ax, log=log, **line)


def curve(curve: Curve, *, ax: "Axes | None" = None, log: bool = False, **line: Any) -> "Axes":
    """The same for a curve that is already computed."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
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
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    ax.set_xlabel("observations $n$")
    ax.set_ylabel(
        r"$\log\psi(n)$"
        if log
        else rf"$\psi(n)$, expected posterior {curve.quantity} of $\theta_0$"
    )
    return ax
