"""What a scan computes: a problem with axes in it, the columns, and the rows to keep."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from jaxpost.engine import Array
from jaxpost.expectation import MAX_N_MAX, as_n_max
from jaxpost.families import AbstractFamily, AbstractModel, registry
from jaxpost.files import (
    Table,
    check_name,
    describe,
    family_of,
    fold_name,
    intended,
    is_number,
    number,
    parse_problem,
)
from jaxpost.scanning._axes import MAX_POINTS, Axis, Listed, parse_axis
from jaxpost.scanning._columns import ALWAYS, Column, named_column
from jaxpost.scanning._selection import Selection

_OWN_KEYS = "name", "axes", "columns", "where", "best", "by"
_NAME = re.compile(r"[^\W\d][\w .'-]*")
_MAX_AXES = 32  # The results have a dimension for each, and much of NumPy allows no more.


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """Specs that say the same are equal, so a worker's caches serve each copy that it is sent."""

    problem: Table
    """A parsed problem in which a string, other than a kind, names an axis."""
    family_class: type[AbstractModel]
    """The class that had the family's kind when the scan was read. It goes with it to workers."""
    axes: dict[str, Axis]
    columns: tuple[str, ...]
    """The library's own, beyond those that every scan has."""
    functions: Table
    """A description of each column that is a user's function."""
    selection: Selection

    @staticmethod
    def of(table: Table, functions: Table | None = None) -> "Spec":
        if not isinstance(table.get("axes"), dict) or not 0 < len(table["axes"]) <= _MAX_AXES:
            raise ValueError(f"a scan needs a table [axes] with 1 to {_MAX_AXES} axes")
        axes = {_axis_name(name): parse_axis(name, axis) for name, axis in table["axes"].items()}
        if (points := math.prod(axis.size for axis in axes.values())) > MAX_POINTS:
            raise ValueError(f"a scan may have 10^12 points, but these axes make {points:,}")
        problem = _template(table, axes)

        listed = table.get("columns", [])
        listed = listed.split(",") if isinstance(listed, str) else listed
        if not isinstance(listed, list | tuple):
            raise ValueError(f"columns must be a list of names, but it is {listed!r:.80}")
        folded = dict.fromkeys(fold_name(str(name)) for name in listed)
        columns = tuple(name for name in folded if name not in (*ALWAYS, "status"))
        for name in columns:
            named_column(name, _largest_n(problem["n_max"], axes))

        functions = functions or {}
        if functions and isinstance(problem["n_max"], str):
            raise ValueError("functions need curves of one length, so n_max cannot be an axis")
        scalars = [*axes, *ALWAYS, *(name for name in columns if name != "curve"), *functions]
        taken = [*scalars, "status", "point", *(("curve", "n") if "curve" in columns else ())]
        if len(set(taken)) < len(taken):
            raise ValueError(f"the name {max(taken, key=taken.count)!r} is taken; choose another")
        family = registry[problem["family"]["kind"]]
        return Spec(problem, family, axes, columns, functions, Selection.of(table, scalars))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def n_max(self) -> int:
        """The largest, if it is an axis."""
        return _largest_n(self.problem["n_max"], self.axes)

    def named_columns(self) -> dict[str, Column]:
        return ALWAYS | {name: named_column(name, self.n_max) for name in self.columns}

    @property
    def dtypes(self) -> dict[str, str]:
        """Of every column but the axes and the status."""
        named = {name: column.dtype for name, column in self.named_columns().items()}
        return named | {name: own["dtype"] for name, own in self.functions.items()}

    def describe(self) -> Table:
        """The scan file in a standard form, as JSON reads it back."""
        axes = {name: axis.describe() for name, axis in self.axes.items()}
        table = self.problem | {"axes": axes, "columns": self.columns} | self.selection.describe()
        return json.loads(json.dumps(table, default=str))

    @functools.cached_property
    def _identity(self) -> tuple[str, type]:
        return json.dumps([self.describe(), self.functions]), self.family_class

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._identity == other._identity

    def problem_with(self, values: Mapping[str, Array]) -> Table:
        """The parsed problem at one value of each axis."""
        return _substitute(self.problem, values)

    def family_with(self, values: Mapping[str, Array]) -> Any:
        return family_of(self.family_class, _substitute(self.problem["family"], values))


def axes_in(value: Any) -> set[str]:
    """The axes that a part of a parsed problem names."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "kind"]
    if isinstance(value, list):
        return set().union(*map(axes_in, value))
    return {value} if isinstance(value, str) else set()


def _substitute(value: Any, values: Mapping[str, Array]) -> Any:
    if isinstance(value, dict):
        return {k: v if k == "kind" else _substitute(v, values) for k, v in value.items()}
    if isinstance(value, list):
        return [_substitute(item, values) for item in value]
    return values[value] if isinstance(value, str) else value


def _axis_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or is_number(name.strip()):
        raise ValueError(f"an axis must have a name that is not a number, but one is {name!r}")
    if name in ("family", "prior", "columns", "where", "best", "by"):
        raise ValueError(f"{name} is among the axes; in TOML, put it above the line [axes]")
    return name


def _template(table: Table, axes: dict[str, Axis]) -> Table:
    def read(name: str, value: Any) -> str | Fraction | float:
        if isinstance(value, float):
            return intended(float(value))
        if isinstance(value, str) and not is_number(value.strip()):
            text = value if value in axes else value.strip()
            if text in axes or _NAME.fullmatch(text):
                check_name(text, f"axis for {name},", axes)
                return text
        return number(name, value)

    if isinstance(table.get("family"), AbstractModel):
        table = table | {"family": describe("family", table["family"])}
    problem = parse_problem(table, read, _OWN_KEYS)
    family = problem["family"]
    kinds = [kind for kind, x in registry.items() if issubclass(x, AbstractFamily)]
    if not isinstance(family, dict) or family["kind"] not in kinds:
        raise ValueError(
            f"a scan needs one of the families {', '.join(kinds)}, or an exponential family of "
            "your own whose class is registered by families.register"
        )
    for name in axes:
        if name not in axes_in(problem):
            raise ValueError(f"the axis {name!r} is not used in the problem")
    return problem


def _largest_n(n_max: Any, axes: dict[str, Axis]) -> int:
    if not isinstance(n_max, str):
        return int(as_n_max(n_max))
    axis = axes[n_max]
    largest = axis.values.max() if isinstance(axis, Listed) else max(axis.start, axis.stop)
    if not 0 <= largest <= MAX_N_MAX:
        raise ValueError(
            f"n_max must be from 0 to {MAX_N_MAX:,}, but axis {n_max!r} ends at {largest}"
        )
    return int(np.floor(float(largest)))
