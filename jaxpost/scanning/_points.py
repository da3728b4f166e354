"""From the values of the axes to problems, each with the first requirement that it fails."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, Batch, broadcasting, enforce, recording, whole
from jaxpost.expectation import MAX_N_MAX, Problem, crossed
from jaxpost.files import build_parsed
from jaxpost.scanning._spec import Spec

OK, NO_VALUE = 0, 1
_NO_VALUE = "psi has no value: the marginal is improper or beyond the range of floats"
_OR_BAD_LAW = ", or the family's formulas do not give a law to 1e-8"


class Point(NamedTuple):
    problem: Problem
    n_max: Array
    status: Array


@broadcasting
def _point(spec: Spec, values: Mapping[str, Array]) -> tuple[Point, list[str]]:
    """For traced values, so that an invalid point raises nothing. Also the text of each status."""
    with recording() as checks:
        table = spec.problem_with(values) | {"family": spec.family_with(values)}
        family, prior, theta0, theta1, n_max = build_parsed(table)
        problem = Problem.of(family, prior, theta0, theta1)
        enforce(problem.requirements())
        n_max = n_max if isinstance(spec.problem["n_max"], str) else np.float64(n_max)
        enforce([whole("n_max", n_max, 0, MAX_N_MAX)])
    no_value = _NO_VALUE + _OR_BAD_LAW * problem.family.is_checked
    texts = ["ok", no_value, *dict.fromkeys(text for text, _ in checks)]
    status = jnp.int32(OK)
    for text, holds in reversed(checks):
        status = jnp.where(holds, status, jnp.int32(texts.index(text)))
    return Point(problem, n_max, status), texts


class Prototype(NamedTuple):
    """What all the points of a scan have in common."""

    problem: Problem
    """A problem with the scan's family and prior, and with zeros for its numbers."""
    statuses: list[str]
    """The text for each status code."""


@functools.lru_cache(maxsize=8)
def prototype(spec: Spec) -> Prototype:
    """This raises if an argument that has no axis in it is bad."""
    point, statuses = eqx.filter_eval_shape(
        functools.partial(_point, spec), dict.fromkeys(spec.axes, jax.ShapeDtypeStruct((), float))
    )
    return Prototype(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), point.problem), statuses)


def block_of(spec: Spec, values: dict[str, Array], shared: str | None) -> tuple[Batch, Array]:
    """The problems of a block, each wanted up to its n_max if it is valid, and their statuses.

    The axes run in step along the block's rows, except for a `shared` one along its columns.
    """

    def at(values: dict[str, Array]) -> Point:
        return _point(spec, values)[0]

    def along_row(row: dict[str, Array]) -> Point:
        columns = {name: x for name, x in values.items() if name == shared}
        across = jax.vmap(lambda column: at(row | column))(columns)
        return across._replace(problem=jax.tree.map(lambda x: x[0], across.problem))

    rows = {name: x for name, x in values.items() if name != shared}
    points = jax.vmap(at if shared is None else along_row)(rows)
    batch = Batch.stacked(points.problem, spec.n_max + 1)
    batch = batch if shared is None else crossed(batch, values[shared])
    wanted = (points.status == OK)[..., None]
    if isinstance(spec.problem["n_max"], str):
        wanted &= np.arange(spec.n_max + 1) <= points.n_max[..., None]
    return batch.replace(wanted=wanted), points.status.ravel()
