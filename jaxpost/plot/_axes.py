"""What the pictures share."""

from collections.abc import Sized
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 100  # More would run together at a figure's usual width.


def new_axes() -> "Axes":
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def dots_for(points: Sized) -> dict[str, Any]:
    return {"marker": "."} if len(points) <= _MOST_DOTS else {}


def label_sizes(ax: "Axes") -> None:
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    ax.set_xlabel("observations $n$")
