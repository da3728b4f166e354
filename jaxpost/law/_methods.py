"""Which methods suit the law of the posterior, or a design. Each registers here."""

from collections.abc import Callable
from typing import Any

from jaxpost.engine import Array, Batch, Derivative, Method, bound, each_cell
from jaxpost.law._enumeration import FEW_COUNTS, MANY_COUNTS
from jaxpost.law._experiment import Case
from jaxpost.priors import with_closed_forms

type Formula = Callable[[Case, int], Array]
"""A quantity for one case, right in its derivatives up to a given order, or NaN."""

type Enumeration = Callable[..., Array]
"""A formula that is also told the `most` counts to list."""

# A job of so few cells takes the long list, because its time is mostly compilation. On an interval
# the crossings take the longest to compile, so there more cells count as few.
_SMALL_JOB, _SMALL_JOB_ON_INTERVAL = 16, 1024


def _cells(
    problems: Any, n: Array, formula: Formula, derivative: Derivative, is_closed: bool
) -> Array:
    def cell(problem: Any, n: Array) -> Array:
        case = problem.case(n)
        return formula(with_closed_forms(case) if is_closed else case, derivative.order)

    return derivative.of(lambda problems, n: each_cell(problems, n, cell), problems, n)


def choose_methods(
    batch: Batch,
    derivative: Derivative,
    by_crossings: Formula,
    by_enumeration: Enumeration | None = None,
) -> list[Method]:
    """The methods for a batch of cases or designs, the smallest program first."""

    def method(name: str, formula: Formula, is_closed: bool) -> Method:
        compute = bound(_cells, formula=formula, derivative=derivative, is_closed=is_closed)
        return Method(name, compute)

    experiment, methods = batch.problem.experiment, [method("crossings", by_crossings, False)]
    family, needs_quadrature = experiment.family, experiment.needs_quadrature
    # A closed form has no slope in an end of an interval that is also an end of the prior's range.
    has_closed_forms = experiment.has_incomplete_forms and not derivative.order
    if needs_quadrature and has_closed_forms:
        methods.insert(0, method("crossings, closed form", by_crossings, True))
    is_countable = family.lattice and not family.is_checked
    if by_enumeration and is_countable and (has_closed_forms or not needs_quadrature):
        cells = max(batch.job_size, 1) * batch.length
        is_small = cells <= (_SMALL_JOB_ON_INTERVAL if needs_quadrature else _SMALL_JOB)
        formula = bound(by_enumeration, most=MANY_COUNTS if is_small else FEW_COUNTS)
        methods.insert(0, method("enumeration", formula, needs_quadrature))
    return methods
