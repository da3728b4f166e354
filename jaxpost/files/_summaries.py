"""Rows that sum up a table's other rows, and so are not observations."""

import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from jaxpost.files._rows import Row, is_value

_TOTAL = "(?:sub)?totals?|totale|totaal|sum|summe|summa|gesamt|somme|suma|soma|σ|итого|合计|合計"
_MEAN = "means?|average|avg|mittelwert|durchschnitt|moyenne|promedio|gemiddelde|平均"
_STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    f"{_TOTAL}|all|overall": np.sum,
    f"{_MEAN}|media|all|overall": np.mean,
    "median": np.median,
    "min|minimum": np.min,
    "max|maximum": np.max,
    "sd|std|stdev|deviation": lambda x: np.std(x, ddof=1),
    "var|variance": lambda x: np.var(x, ddof=1),
    "n|count": len,
}
_MENTION = re.compile(rf"\b({'|'.join(_STATISTICS)})\b")
# These labels need no arithmetic to bear them out. Max or SD may be a person or a state.
_PLAIN_LABEL = re.compile(
    rf"\W*(grand |overall )?({_TOTAL}|{_MEAN}|median|variance|std\.? ?dev|standard deviation)"
    r"\W*(\(.*\)\W*)?"
)
# Each suspect costs a pass over the column, and summaries gather at the foot of a table.
_MOST_SUSPECTS = 100
# Small counts often add up to the next one by chance. A sum of this many units seldom does.
_LEAST_TELLING_SUM = 30


def _agrees(cell: str, value: float, statistic: float) -> bool:
    """Whether the cell is the statistic, rounded to the digits that it shows."""
    exponent = Decimal(cell).as_tuple().exponent if re.fullmatch(r"[-+]?\d*\.?\d+", cell) else -20
    # Floats that were added in another order may differ in their last few digits.
    return abs(value - statistic) <= 10.0 ** int(exponent) / 2 + 1e-12 * abs(value)


def _labelled_summary(rows: list[Row], cells: list[str], values: np.ndarray) -> Row | None:
    labels = [next(filter(None, row.cells)).casefold() for row in rows]
    counts = Counter(labels)
    for row, label in zip(rows, labels, strict=True):
        if counts[label] == 1 and _PLAIN_LABEL.fullmatch(label):
            return row
    mentions = [_MENTION.findall(" ".join(row.cells).casefold()) for row in rows]
    suspects = np.flatnonzero([bool(words) for words in mentions])
    ordinary = np.delete(values, suspects)
    for previous, i in [*zip([-1, *suspects], suspects, strict=False)][-_MOST_SUSPECTS:]:
        groups = [x for x in (ordinary, values[previous + 1 : i]) if len(x) > 1]
        for words, statistic in _STATISTICS.items():
            if any(re.fullmatch(words, word) for word in mentions[i]) and any(
                _agrees(cells[i], values[i], statistic(x)) for x in groups
            ):
                return rows[i]
    return None


def _ends_in_summary(rows: list[Row], cells: list[str], values: np.ndarray) -> bool:
    """Whether the last row is a summary, though no word that is known here says so."""
    above, last = values[:-1], values[-1]

    def kind(row: Row) -> tuple[bool, bool]:
        return bool(row.cells[0]), is_value(row.cells[0])

    if all(kind(row) != kind(rows[-1]) for row in rows[:-1]):
        return any(_agrees(cells[-1], last, x) for x in (above.sum(), above.mean()))
    if np.count_nonzero(above) < 3 or not np.isclose(last, above.sum(), rtol=1e-12, atol=0):
        return False
    # The data's unit is the largest step that they are all multiples of, to nine digits.
    multiples = np.round(values / 10 ** np.floor(np.log10(abs(values).max())) * 1e9).astype(int)
    return abs(multiples[-1]) >= _LEAST_TELLING_SUM * np.gcd.reduce(multiples)


def check_no_summary(rows: list[Row], cells: list[str], values: np.ndarray) -> None:
    """`cells` are the rows' observations as typed, with decimal points."""
    # A statistic that overflows agrees with no cell.
    with np.errstate(all="ignore"):
        if len(rows) > 1 and (row := _labelled_summary(rows, cells, values)):
            cure = "change its label"
        elif len(rows) > 2 and _ends_in_summary(rows, cells, values):
            row, cure = rows[-1], "move it above another row"
        else:
            return
    raise ValueError(
        f"{row} looks like a total or another summary of the rows. Delete it, or if it is an "
        f"observation, {cure}"
    )
