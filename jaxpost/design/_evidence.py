"""The chance that a study gives enough evidence, and the data that do."""

import math

import jax
import numpy as np

from jaxpost.design import _from_table
from jaxpost.design._design import (
    MOST_CUTS,
    VALUES,
    Design,
    OperatingCharacteristics,
    by_crossings,
    by_enumeration,
)
from jaxpost.engine import (
    Array,
    ArrayLike,
    Batch,
    BatchMethod,
    Derivative,
    Map,
    Method,
    as_result,
    as_sizes,
    bound,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    require_concrete,
    run,
    without_slope,
)
from jaxpost.families import AbstractFamily
from jaxpost.law._experiment import MAX_N, Case, PointOrPrior, as_family, refuse_failures
from jaxpost.law._methods import Enumeration, choose_methods

type Region = list[tuple[float, float]]


def _probability(case: Case, order: int, of: Enumeration, **options: int) -> Array:
    return of(case, order, **options)[0]


def _methods(designs: Batch, derivative: Derivative) -> list[Method | BatchMethod]:
    formulas = (bound(_probability, of=formula) for formula in (by_crossings, by_enumeration))
    tiled = choose_methods(designs, derivative, *formulas)
    if not derivative.order and _from_table.suits(designs):
        return [BatchMethod("table of marginals", _from_table.fill), *tiled]
    return [*tiled]


_PROBABILITY = Map(_methods, requirements=Design.requirements)
_WITH_EVERY_CUT = Map(bound(choose_methods, by_crossings=by_crossings), (VALUES,))


@broadcasting
def evidence_probability(
    family: AbstractFamily,
    hypothesis: PointOrPrior,
    alternative: PointOrPrior,
    truth: PointOrPrior,
    n: ArrayLike,
    factor: ArrayLike,
) -> jax.Array:
    """The probability that n observations give a Bayes factor of at least `factor`.

    It is P(m_hypothesis(x) / m_alternative(x) ≥ factor), where each m is a marginal likelihood and
    x is drawn under `truth`. That is the power if `truth` is a point of the hypothesis, and the
    assurance if it is a prior there. If `truth` lies in the alternative it is the type I error, or
    the chance of misleading evidence.

    Parameters
    ----------
    family
        The law of one observation given θ.
    hypothesis, alternative, truth
        Each a point or a proper prior.
    n
        Sample sizes, up to 10⁹.
    factor
        The Bayes factor that counts as enough. One that ties with it counts, whatever the rounding.

    Returns
    -------
    The broadcast shape of all the parameters and `factor`, followed by the shape of `n`.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> uniform = priors.Beta(1, 1)
    >>> print(f"{evidence_probability(families.Bernoulli(), uniform, 0.5, uniform, 150, 10):.4f}")
    0.7550
    """
    design, sizes = Design.of(family, hypothesis, alternative, truth, factor), as_sizes(n)
    valid_sizes = enforce([family.size_requirement(sizes, 0, MAX_N)])
    values = _PROBABILITY(design, without_slope("n", sizes), valid_sizes)
    refuse_failures(family, values, "the probability")
    return as_result(values)


def region(design: Design, n: float) -> Region:
    """The critical region of one concrete design."""
    family, size, is_enough = design.experiment.family, np.array(float(n)), np.array(np.nan)
    batch, widest = Batch.of(design, size), _from_table.WIDEST
    if _from_table.suits(batch) and n * _from_table.trials_per_observation(batch) < widest:
        shape = jax.ShapeDtypeStruct((widest,), float)
        is_enough = np.asarray(run(_from_table.decisions, batch, shape))[0]
    if (is_enough <= 1).all():
        starts_enough, cuts = is_enough[0], np.flatnonzero(np.diff(is_enough)) + 1.0
    else:
        found = OperatingCharacteristics.of(np.asarray(_WITH_EVERY_CUT(design, size)))
        refuse_failures(family, found.probability, "the evidence")
        starts_enough, cuts = found.starts_enough, found.cuts[found.cuts < np.inf]
        if len(cuts) == MOST_CUTS:
            raise ValueError(f"the evidence crosses the factor {MOST_CUTS} times or more")
    low, high = map(float, family.support(float(n)))
    edges = [low, *cuts.tolist(), high + family.lattice][0 if starts_enough else 1 :]
    number = (lambda x: int(x) if abs(x) < math.inf else x) if family.lattice else float
    return [
        (number(a), number(b - family.lattice))
        for a, b in zip(edges[::2], edges[1::2], strict=False)
    ]


def evidence_region(
    family: AbstractFamily,
    hypothesis: PointOrPrior,
    alternative: PointOrPrior,
    n: ArrayLike,
    factor: ArrayLike,
) -> Region:
    """The data whose Bayes factor is at least `factor`: the critical region of one design.

    Parameters
    ----------
    family, hypothesis, alternative, n, factor
        As for `evidence_probability`, but concrete and with no batch axes.

    Returns
    -------
    Closed intervals of the sufficient statistic, in rising order. That is the sum of the n
    observations, or for normal data their mean.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> evidence_region(families.Bernoulli(), priors.Beta(1, 1), 0.5, n=150, factor=10)
    [(0, 56), (94, 150)]
    """
    # Any truth will do. Normal data are measured from it, and for them this one is 0.
    truth = as_family(family).space.spread(0.5)
    design, size = Design.of(family, hypothesis, alternative, truth, factor), as_sizes(n)
    require_concrete(message := "evidence_region takes one concrete design and one n", design, size)
    if broadcast_batch_shapes(design) or size.ndim:
        raise ValueError(message)
    enforce([*design.requirements(), family.size_requirement(size, 1, MAX_N)])
    return region(design, float(size))
