"""How many observations a study needs."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpost.design._design import Design
from jaxpost.design._evidence import region
from jaxpost.design._search import DEFAULT_N_MAX, NONE, Goal, Progress, search
from jaxpost.engine import (
    AbstractParameters,
    AbstractPrinted,
    Array,
    ArrayLike,
    Batch,
    Requirement,
    as_real,
    as_result,
    broadcast_batch_shapes,
    broadcasting,
    gathered,
    namespace,
    run,
    whole,
    with_problem,
)
from jaxpost.families import AbstractFamily
from jaxpost.law._experiment import MAX_N, PointOrPrior, refuse_failures

_MAX_N_MAX = MAX_N // 2  # A run is followed up to twice n_max.
_MAX_LOOKAHEAD = 1000  # Every size within it is read, and a search reads at most 24,000.


class SampleSize(AbstractPrinted):
    """The result of `sample_size`. Each array has the broadcast shape of its arguments.

    Attributes
    ----------
    n
        The least size that reaches the power and keeps it, or −1 if there is none.
    first_crossing
        The least size that reaches the power at all, or −1 if there is none.
    reachable
        Whether there is such an `n`.
    probability
        The power at `n`, or the highest power found if the target cannot be reached.
    best_n
        The size that has that power.
    searched_to
        The last size that was ruled out.
    valid
        False where traced input was bad. The sizes are then −1.
    """

    n: jax.Array
    first_crossing: jax.Array
    reachable: jax.Array
    probability: jax.Array
    best_n: jax.Array
    searched_to: jax.Array
    valid: jax.Array
    design: Design = eqx.field(repr=False)

    @property
    def critical(self) -> Any:
        """The `evidence_region` at n, or None where there is no n. A batch gives nested lists."""
        design, regions = jax.tree.map(np.asarray, self.design), np.full(self.n.shape, None)
        design = Design(design.experiment, np.broadcast_to(design.factor, regions.shape))
        for index, n in enumerate(np.ravel(self.n).tolist()):
            if n > 0:
                found = region(gathered(design, np.array(index)), n)
                regions[np.unravel_index(index, regions.shape)] = found
        return regions.tolist()


_FIELDS = {
    **dict.fromkeys(("n", "first_crossing", "best_n", "searched_to"), np.int64),
    **dict.fromkeys(("reachable", "valid"), np.bool_),
    "probability": np.float64,
}


class _Question(AbstractParameters):
    design: Design
    power: Array
    lookahead: Array | None
    n_min: Array
    n_max: Array

    def requirements(self) -> Iterator[Requirement]:
        yield from self.design.requirements()
        is_inside = (self.power > 0) & (self.power < 1)
        yield Requirement("power", self.power, is_inside, "be between 0 and 1")
        yield whole("n_min", self.n_min, 1, _MAX_N_MAX)
        yield whole("n_max", self.n_max, 1, _MAX_N_MAX)
        yield Requirement("n_max", self.n_max, self.n_max >= self.n_min, "be at least n_min")
        if self.lookahead is not None:
            yield whole("lookahead", self.lookahead, 0, _MAX_LOOKAHEAD)


def _answer(questions: Batch, _: Any) -> dict[str, Array]:
    """The job, which gives the `_FIELDS`."""
    xp, asked = namespace(questions), questions.problem
    power = asked.power * (1 - asked.design.experiment.family.accuracy)
    goal = Goal(power, asked.lookahead, asked.n_min, asked.n_max)
    goal, factor, valid = jax.tree.map(
        lambda x: xp.broadcast_to(x, questions.shape).ravel(),
        (goal, asked.design.factor, questions.wanted_cells[..., 0]),
    )
    wanted = valid.reshape(*questions.shape, 1)  # It gives the designs the questions' shape.
    designs = with_problem(questions, asked.design).replace(wanted=wanted)
    start = Progress.at(goal.n_min, xp.where(valid, NONE, np.nan), lowest=factor <= 1)
    found = search(designs, goal, start)

    valid = found.best == found.best
    reachable = valid & (found.n != NONE)
    ruled_out = xp.minimum(found.start - found.run - 1, goal.n_max)
    sizes = {
        "n": found.n,
        "first_crossing": found.first_crossing,
        "best_n": xp.where(reachable, found.n, found.best_n),
        "searched_to": xp.where(reachable, found.n - 1, ruled_out),
    }
    sizes = {name: xp.where(valid, x, NONE).astype(np.int64) for name, x in sizes.items()}
    probability = xp.where(reachable, found.at_run, found.best)
    return sizes | {"reachable": reachable, "valid": valid, "probability": probability}


@broadcasting
def sample_size(
    family: AbstractFamily,
    hypothesis: PointOrPrior,
    alternative: PointOrPrior,
    truth: PointOrPrior,
    factor: ArrayLike,
    power: ArrayLike,
    n_min: ArrayLike = 1,
    lookahead: ArrayLike | None = None,
    *,
    n_max: ArrayLike = DEFAULT_N_MAX,
) -> SampleSize:
    """The least n at which P(Bayes factor ≥ `factor`) is at least `power`, and stays so.

    For counts that probability is a saw-tooth in n, so a larger study can fall short again.

    Parameters
    ----------
    family, hypothesis, alternative, truth, factor
        As for `evidence_probability`.
    power
        The probability to reach, strictly between 0 and 1.
    n_min, n_max
        The range of the answer.
    lookahead
        How many further sizes must reach the power too. By default it is as many as it takes for
        the saw's teeth to clear the power, so that the answer does not depend on the unit of n.

    Returns
    -------
    SampleSize
        Its arrays have the broadcast shape of all the arguments, and no derivatives.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> uniform = priors.Beta(1, 1)
    >>> found = sample_size(families.Bernoulli(), uniform, 0.5, uniform, factor=10, power=0.8)
    >>> int(found.n), int(found.first_crossing), found.critical
    (243, 229, [(0, 97), (146, 243)])
    """
    question = _Question(
        Design.of(family, hypothesis, alternative, truth, factor),
        as_real("power", power),
        None if lookahead is None else as_real("lookahead", lookahead),
        as_real("n_min", n_min),
        as_real("n_max", n_max),
    )
    results = {name: jax.ShapeDtypeStruct((), kind) for name, kind in _FIELDS.items()}
    found = run(_answer, Batch.of(question, np.zeros(()), _Question.requirements), results)
    shape = broadcast_batch_shapes(question)
    found = {name: x.reshape(shape) for name, x in found.items()}
    refuse_failures(family, found["probability"], "the probability")
    return as_result(SampleSize(**found, design=question.design))
