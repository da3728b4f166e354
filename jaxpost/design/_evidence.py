"""The chance that a study gives enough evidence, and the data that do."""

import math
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxpost.design import _from_table
from jaxpost.design._design import MOST_CUTS, Design
from jaxpost.engine import (
    ArrayLike,
    as_sizes,
    broadcasting,
    enforce,
    gathered,
    is_traced,
    nan_where_invalid,
    per_problem,
    with_trailing_axes,
    without_slope,
)
from jaxpost.families import AbstractFamily, Normal
from jaxpost.law._experiment import MAX_N, refuse_failures
from jaxpost.law._predictive import ANY_THETA

Region: TypeAlias = list[tuple[float, float]]


def probabilities(
    design: Design, chosen: np.ndarray, n: np.ndarray, has_floors: bool = False
) -> np.ndarray:
    """For concrete designs at some flat indices, at distinct n that rise.

    The first axis holds the probability and, with `has_floors`, `OperatingCharacteristics.floor`.
    """
    out = np.full((len(chosen), 1 + has_floors, len(n)), np.nan)
    is_tuned = (n >= 1) & (n <= _from_table.largest_n(design))
    if is_tuned.any():
        out[..., is_tuned] = _from_table.probabilities(design, chosen, n[is_tuned], has_floors)
    out = out.swapaxes(0, 1)
    out[..., n == 0] = np.broadcast_to(design.factor, design.shape).flat[chosen][:, None] <= 1
    if (left := np.isnan(out[0])).any():
        rows, columns = np.nonzero(left)
        found = gathered(design, chosen[rows]).characteristics(n[columns])
        out[:, left] = (found.probability, found.floor)[: len(out)]
    return out


@broadcasting
def evidence_probability(
    family: AbstractFamily,
    hypothesis: Any,
    alternative: Any,
    truth: Any,
    n: ArrayLike,
    factor: ArrayLike,
) -> jax.Array:
    """P(the Bayes factor of `hypothesis` over `alternative` ≥ `factor`), after n observations.

    It is the power if `truth` is a point of the hypothesis, and the assurance if it is a prior
    there. If `truth` lies in the alternative it is the type I error, or the chance of misleading
    evidence. A Bayes factor that is on the threshold counts, whatever the rounding.

    Parameters
    ----------
    hypothesis, alternative, truth
        Each a point or a proper prior.
    n
        Sample sizes, up to 10⁹. Their shape follows that of all the other arguments.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> uniform = priors.Beta(1, 1)
    >>> print(f"{evidence_probability(families.Bernoulli(), uniform, 0.5, uniform, 150, 10):.4f}")
    0.7550
    """
    design, n = Design.of(family, hypothesis, alternative, truth, factor), as_sizes(n)
    shape = design.shape
    valid = per_problem(enforce(design.requirements()), n)
    valid = valid & enforce([family.size_requirement(n, 0, MAX_N)])
    if is_traced(design, n):
        values = (
            with_trailing_axes(design, n.ndim).characteristics(without_slope("n", n)).probability
        )
    else:
        sizes, places = np.unique(n, return_inverse=True)
        values = probabilities(design, np.arange(math.prod(shape)), sizes)[0]
        values = (values if np.array_equal(sizes, n) else values[:, places]).reshape(
            shape + n.shape
        )
    enforce([refuse_failures(values, "the probability")])
    return nan_where_invalid(values, valid)


def region(design: Design, index: int, n: float) -> Region:
    """For one concrete design."""
    one = gathered(design, np.array(index))
    family, is_enough = one.experiment.family, None
    if n <= _from_table.largest_n(design):
        is_enough = _from_table.enough_counts(design, index, int(n))
    if is_enough is not None:
        starts_enough, cuts = is_enough[0], np.flatnonzero(np.diff(is_enough)) + 1.0
    else:
        found = one.characteristics(np.array(float(n)))
        enforce([refuse_failures(found.probability, "the evidence")])
        starts_enough, cuts = found.starts_enough, found.cuts[found.cuts < np.inf]
        if len(cuts) == MOST_CUTS:
            raise ValueError(f"the evidence crosses the factor {MOST_CUTS} times or more")
    low, high = map(float, family.statistic(ANY_THETA, n)[:2])
    edges = [low, *cuts.tolist(), high + family.lattice][0 if starts_enough else 1 :]
    number = (lambda x: int(x) if x < math.inf else x) if family.lattice else float
    return [
        (number(a), number(b - family.lattice))
        for a, b in zip(edges[::2], edges[1::2], strict=False)
    ]


def evidence_region(
    family: AbstractFamily, hypothesis: Any, alternative: Any, n: ArrayLike, factor: ArrayLike
) -> Region:
    """The data whose Bayes factor is at least `factor`, for one design.

    Returns
    -------
    Closed intervals of the sum of the n observations, or for normal data of their mean.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> evidence_region(families.Bernoulli(), priors.Beta(1, 1), 0.5, n=150, factor=10)
    [(0, 56), (94, 150)]
    """
    # Normal data are centred on the truth, and the ends of a region are wanted as plain floats.
    truth = 0.0 if isinstance(family, Normal) else ANY_THETA
    design, n = Design.of(family, hypothesis, alternative, truth, factor), as_sizes(n)
    if is_traced(design, n) or design.shape or n.ndim:
        raise ValueError("evidence_region takes one concrete design and one n")
    enforce([*design.requirements(), family.size_requirement(n, 1, MAX_N)])
    return region(design, 0, float(n))
