"""How many observations a study needs."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpost.design import _from_table
from jaxpost.design._design import Design
from jaxpost.design._evidence import probabilities, region
from jaxpost.design._search import (
    DEFAULT_N_MAX,
    NONE,
    Goal,
    Progress,
    after_run,
    search,
    some,
    update,
)
from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    enforce,
    namespace,
    whole,
)
from jaxpost.families import AbstractFamily
from jaxpost.law._experiment import refuse_failures

_MAX_N_MAX = 5 * 10**8
_MAX_LOOKAHEAD = 1000
_FIRST_RUN = 127
_PAGE = 2**14


class SampleSize(eqx.Module):
    """Each array has the batch's shape."""

    n: Array
    """The least n that reaches the power and keeps it; −1 if there is none."""
    first_crossing: Array
    """The least n that reaches the power at all; −1 if there is none."""
    reachable: Array
    probability: Array
    """At n. Where the power is not `reachable`, the most that is."""
    best_n: Array
    """The size that has that `probability`."""
    searched_to: Array
    """Where the power is not `reachable`, the last n that was ruled out."""
    valid: Array
    """False where traced input was bad."""
    design: Design = eqx.field(repr=False)

    @property
    def critical(self) -> Any:
        """The `evidence_region` at n, or None where there is no n. A batch gives nested lists."""
        regions = np.full(self.n.shape, None)
        for index, n in enumerate(np.ravel(self.n).tolist()):
            if n > 0:
                regions[np.unravel_index(index, regions.shape)] = region(
                    jax.tree.map(np.asarray, self.design), index, n
                )
        return regions.tolist()


class _Question(eqx.Module):
    design: Design
    power: Array
    lookahead: Array | None
    n_min: Array
    n_max: Array


def _read_every_size(progress: Progress, design: Design, goal: Goal, last: int) -> Progress:
    """By the tuned kernel, in runs that double, so that a small answer is a quick one."""
    progress, low, high = jax.tree.map(np.array, progress), 1, _FIRST_RUN
    # Past n_max, only the runs that began before it are followed.
    pause = int((goal.n_max + (0 if goal.lookahead is None else goal.lookahead)).max(initial=0))
    while low <= last:
        high = min(high, last, pause if low <= pause else last)
        sizes = np.arange(float(low), high + 1)
        wanted = np.flatnonzero(progress.is_open(goal) & (goal.n_min <= high))
        for start in range(0, len(wanted), _PAGE):
            chosen = wanted[start : start + _PAGE]
            curves = probabilities(design, chosen, sizes, has_floors=goal.lookahead is None)
            parts = (
                some(progress, chosen),
                some(goal, chosen),
                np.broadcast_to(sizes, curves[0].shape),
            )
            update(progress, chosen, after_run(*parts, *curves))
        low, high = high + 1, 2 * high + 1
    return progress


@broadcasting
def sample_size(
    family: AbstractFamily,
    hypothesis: Any,
    alternative: Any,
    truth: Any,
    factor: ArrayLike,
    power: ArrayLike,
    n_min: ArrayLike = 1,
    lookahead: ArrayLike | None = None,
    *,
    n_max: ArrayLike = DEFAULT_N_MAX,
) -> SampleSize:
    """The least n at which `evidence_probability` is at least `power`, and stays so.

    For counts that probability is a saw-tooth in n, so a larger study can fall short again.

    Parameters
    ----------
    family, hypothesis, alternative, truth, factor
        As for `evidence_probability`.
    lookahead
        How many further sizes must reach the power too. By default it is as many as it takes for
        the saw's teeth to clear the power, so that the answer does not depend on the unit of n.
    n_min, n_max
        The range of the answer.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> uniform = priors.Beta(1, 1)
    >>> found = sample_size(families.Bernoulli(), uniform, 0.5, uniform, factor=10, power=0.8)
    >>> int(found.n), int(found.first_crossing), found.critical
    (243, 229, [(0, 97), (146, 243)])
    """
    design = Design.of(family, hypothesis, alternative, truth, factor)
    goal = Goal(
        as_real("power", power),
        None if lookahead is None else as_real("lookahead", lookahead),
        as_real("n_min", n_min),
        as_real("n_max", n_max),
    )
    shape, xp = broadcast_batch_shapes(_Question(design, *goal)), namespace(design, goal)
    limits = [
        Requirement("power", goal.power, (goal.power > 0) & (goal.power < 1), "be between 0 and 1"),
        whole("n_min", goal.n_min, 1, _MAX_N_MAX),
        whole("n_max", goal.n_max, 1, _MAX_N_MAX),
        Requirement("n_max", goal.n_max, goal.n_max >= goal.n_min, "be at least n_min"),
    ]
    if goal.lookahead is not None:
        limits.append(whole("lookahead", goal.lookahead, 0, _MAX_LOOKAHEAD))
    valid = xp.broadcast_to(enforce([*design.requirements(), *limits]), shape).ravel()
    design = Design(design.experiment, xp.broadcast_to(design.factor, shape))
    goal = jax.tree.map(lambda x: xp.broadcast_to(x, shape).ravel(), goal)
    design, goal = (design, goal) if xp is np else jax.lax.stop_gradient((design, goal))

    progress = Progress.at(goal.n_min, without_data=design.factor.ravel() <= 1)
    progress = progress._replace(best=xp.where(valid, progress.best, np.nan))
    exact_to = 0
    if xp is np and (exact_to := _from_table.largest_n(design)):
        progress = _read_every_size(progress, design, goal, exact_to)
    found = search(progress, design, goal, exact_to)
    valid = valid & enforce([refuse_failures(found.best.reshape(shape), "the probability")]).ravel()

    reachable = valid & (found.n != NONE)
    searched_to = xp.minimum(found.start - found.run - 1, goal.n_max)
    sizes = found.n, found.first_crossing, xp.where(reachable, found.n, found.best_n), searched_to
    n, first, best_n, searched_to = (xp.where(valid, x, NONE).astype(int) for x in sizes)
    probability = xp.where(valid, xp.where(reachable, found.at_run, found.best), np.nan)
    fields = (
        n,
        first,
        reachable,
        probability,
        best_n,
        xp.where(reachable, n - 1, searched_to),
        valid,
    )
    n, first, reachable, probability, best_n, searched_to, valid = (
        x.reshape(shape) for x in fields
    )
    return jax.device_put(
        SampleSize(n, first, reachable, probability, best_n, searched_to, valid, design)
    )
