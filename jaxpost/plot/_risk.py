"""The risk of an estimator against n."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.engine import ArrayLike, as_real
from jaxpost.estimators import Risk
from jaxpost.plot._axes import label_sizes, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def risk(
    n: ArrayLike,
    simulated: Risk,
    theory: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    **line: Any,
) -> "Axes":
    """Draw a result of `estimators.risk` with bars of two standard errors, on logarithmic axes.

    Parameters
    ----------
    n
        The sample sizes.
    simulated
        The risk at each of them.
    theory
        Its limiting value at each of them, which is drawn as a dashed line.
    ax, line
        As for `psi`.

    Returns
    -------
    The Axes.
    """
    sizes, errors = as_real("n", n), 2 * np.asarray(simulated.standard_error)
    ax, style = ax or new_axes(), {"fmt": "o", "markersize": 4, "label": "simulated"} | line
    (drawn, *_) = ax.errorbar(sizes, simulated.value, errors, **style)
    if theory is not None:
        limits = np.asarray(theory, float)
        ax.plot(sizes, limits, "--", color=drawn.get_color(), linewidth=1, label="theory")
    ax.set(xscale="log", yscale="log", ylabel="risk")
    label_sizes(ax)
    return ax
