"""Which rows a scan keeps, and how it ranks them."""

import operator
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxpost.files import Table, check_name, number, whole_number

if TYPE_CHECKING:
    import pyarrow as pa

MAX_BEST = 10**6
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"(.+?)\s*({'|'.join(_COMPARISONS)})\s*(.+)")
_TRUTHS = {"true": 1.0, "false": 0.0}


class Selection(NamedTuple):
    conditions: tuple[tuple[str, str, float], ...]
    best: int | None
    by: str
    """A column, after a minus sign if its least values are the best."""

    @staticmethod
    def of(table: Table, names: Collection[str]) -> "Selection":
        where, best, by = table.get("where"), table.get("best"), str(table.get("by", "modes"))
        parts = [] if where is None else re.split(r"\s+and\s+", str(where).strip(), flags=re.I)
        check_name(by.removeprefix("-"), "column to rank by", names)
        best = None if best is None else whole_number("best", best, 1, MAX_BEST)
        return Selection(tuple(_condition(part, names) for part in parts), best, by)

    @property
    def keeps_all(self) -> bool:
        return not self.conditions and self.best is None

    def describe(self) -> Table:
        where = " and ".join(f"{name} {sign} {value!r}" for name, sign, value in self.conditions)
        table = {"where": where, "best": self.best, "by": self.by}
        return {key: value for key, value in table.items() if value}

    def filter(self, rows: "pa.Table") -> "pa.Table":
        """The rows that meet every condition. A missing value meets none."""
        import pyarrow.compute as pc

        for name, sign, value in self.conditions:
            field = pc.field(name).cast("float64", safe=False)
            rows = rows.filter(_COMPARISONS[sign](field, value) & ~field.is_nan())
        return rows

    def top(self, rows: "pa.Table", count: int, axes: Collection[str]) -> "pa.Table":
        """The best rows in order. The axes break ties, so the order of work plays no part."""
        import pyarrow.compute as pc

        name = self.by.removeprefix("-")
        keys: list[Any] = [(pc.field(name), "descending" if name == self.by else "ascending")]
        keys += [(pc.field(axis), "ascending") for axis in axes]
        rows = rows.filter(~pc.field(name).is_null(nan_is_null=True))
        if len(rows) > count:
            rows = rows.take(
                pc.call_function("select_k_unstable", [rows], pc.SelectKOptions(count, keys))
            )
        return rows.sort_by(keys)


def _condition(text: str, names: Collection[str]) -> tuple[str, str, float]:
    match = _CONDITION.fullmatch(text)
    if match is None:
        raise ValueError(
            "where must be comparisons such as 'modes >= 8 and peak < 1/2', "
            f"but it has {text!r:.80}"
        )
    name, sign, value = match.groups()
    check_name(name, "column in where", names)
    limit = _TRUTHS.get(value.lower())
    return name, sign, float(number(f"the limit on {name}", value)) if limit is None else limit
