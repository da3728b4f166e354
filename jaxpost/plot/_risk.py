"""The risk of an estimator against n."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.engine import ArrayLike
from jaxpost.estimators import Risk
from jaxpost.plot._axes import label_sizes, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def risk(
    n: ArrayLike,
    simulated: Risk,
    theory: ArrayLike = None,
    *,
    ax: "Axes | None" = None,
    **line: Any,
) -> "Axes":
    """Draw a result of `estimators.risk` with bars of two standard errors, on logarithmic axes."""
    ax, style = ax or new_axes(), {"fmt": "o", "markersize": 4, "label": "simulated"} | line
    (drawn, *_) = ax.errorbar(n, simulated.value, 2 * np.asarray(simulated.standard_error), **style)
    if theory is not None:
        ax.plot(n, theory, "--", color=drawn.get_color(), linewidth=1, label="theory")
    ax.set(xscale="log", yscale="log", ylabel="risk")
    label_sizes(ax)
    return ax
