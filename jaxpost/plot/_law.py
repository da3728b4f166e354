"""The law of the posterior, and power, against n."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost import design, law
from jaxpost.engine import ArrayLike, as_real
from jaxpost.expectation import as_n_max
from jaxpost.families import AbstractFamily, AbstractTrials
from jaxpost.files import whole_number
from jaxpost.plot._axes import dots_for, label_sizes, new_axes
from jaxpost.priors import AbstractPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough points for a smooth line. Quantiles cost more than power, so a fan has fewer.
_FAN_SIZES, _POWER_SIZES = 61, 200
_MOST_TRIALS = 2000  # Up to here every n is drawn, so that the teeth of the saw show.


def _some_sizes(first: int, last: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(first, last, min(most, max(last - first + 1, 0))).round())


def _one(shape: tuple[int, ...]) -> None:
    if shape:
        raise ValueError(f"a picture is for one problem, but this is a batch of shape {shape}")


def fan(
    family: AbstractFamily,
    prior: AbstractPrior,
    hypothesis: ArrayLike | law.Interval | law.Atoms,
    truth: ArrayLike | AbstractPrior,
    n_max: int,
    *,
    bands: Sequence[float] = (0.5, 0.9),
    paths: int = 3,
    seed: int = 0,
    ax: "Axes | None" = None,
    color: Any = "C0",
) -> "Axes":
    """Draw quantiles of the posterior against n, with its median, its mean and a few paths.

    Parameters
    ----------
    family, prior, hypothesis, truth
        As for `jaxpost.posterior_law`.
    n_max
        The last n. The law is computed at up to 61 sizes, and the paths at all of them.
    bands
        The probability of each central band.
    paths, seed
        How many simulated paths of the posterior to draw, and the seed that fixes them.
    ax, color
        Where to draw, by default in a new figure, and in which colour.

    Returns
    -------
    The Axes.
    """
    last, shares = int(as_n_max(n_max)), np.sort(as_real("bands", bands).ravel())[::-1]
    _one(law.posterior_law(family, prior, hypothesis, truth, 1).shape)
    sizes = _some_sizes(int(not prior.is_proper), last, _FAN_SIZES)
    found = law.posterior_law(family, prior, hypothesis, truth, sizes)
    levels = np.append(0.5, 0.5 + np.outer(shares, [-0.5, 0.5]))
    median, *edges = np.asarray(found.quantile(levels[:, None]))

    ax = ax or new_axes()
    for share, low, high in zip(shares, edges[::2], edges[1::2], strict=True):
        style = {"color": color, "alpha": 0.45 - 0.3 * share, "linewidth": 0}
        ax.fill_between(sizes, low, high, label=f"central {100 * share:g}%", **style)
    ax.plot(sizes, median, "--", color=color, linewidth=1, label="median")
    ax.plot(sizes, found.mean(), color=color, linewidth=2, label=r"mean, $\psi(n)$")
    if paths:
        drawn = law.posterior_paths(seed, family, prior, hypothesis, truth, last, paths)
        ax.plot(np.asarray(drawn).T, color="0.25", linewidth=0.6)[0].set_label("paths")
    label_sizes(ax)
    ax.set_ylabel("posterior of the hypothesis")
    return ax


def power(
    family: AbstractFamily,
    hypothesis: ArrayLike | AbstractPrior,
    alternative: ArrayLike | AbstractPrior,
    truth: ArrayLike | AbstractPrior,
    factor: ArrayLike,
    n_max: int,
    *,
    ax: "Axes | None" = None,
    **line: Any,
) -> "Axes":
    """Draw `jaxpost.evidence_probability` for one design, from n = 1 to n_max.

    Every n is drawn for up to 2,000 Bernoulli or binomial trials, and otherwise 200 of them.

    Parameters
    ----------
    family, hypothesis, alternative, truth, factor
        As for `jaxpost.evidence_probability`.
    n_max
        The last n.
    ax, line
        As for `psi`.

    Returns
    -------
    The Axes.
    """
    last = whole_number("n_max", n_max, 1, 10**9)
    is_cheap = isinstance(family, AbstractTrials) and np.all(family.base(last) <= _MOST_TRIALS)
    sizes = _some_sizes(1, last, last if is_cheap else _POWER_SIZES)
    chances = design.evidence_probability(family, hypothesis, alternative, truth, sizes, factor)
    _one(chances.shape[:-1])
    ax = ax or new_axes()
    ax.plot(sizes, chances, **(dots_for(sizes) | line))
    label_sizes(ax)
    ax.set_ylabel(f"P(Bayes factor ≥ {as_real('factor', factor).item():g})")
    return ax
