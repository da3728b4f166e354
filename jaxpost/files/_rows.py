"""From text to rows of cells. The csv module splits them, and this module picks its delimiter."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from jaxpost.files._table import is_number

# A delimiter that comes earlier here is less likely to be a part of a cell.
_DELIMITERS = "\t;|, "
# This many rows are enough to show a table's shape, and are quick to split at every delimiter.
_SAMPLE_ROWS = 1000

TRUTH_VALUES = {"true": "1", "false": "0"}
DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][+-]?\d+)?")
_MAY_HOLD_VALUE = re.compile(r"\d|\b(true|false)\b", re.IGNORECASE)
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\n')
_PROSE_COMMENT = re.compile(r"\s*#+ ")
_SPREADSHEET_ERROR = re.compile(r"#(N/[ADV]|NV|DIV/0!|[A-Z]+[!?])")


def is_value(cell: str) -> bool:
    return is_number(cell) or bool(DECIMAL_COMMA.fullmatch(cell)) or cell.lower() in TRUTH_VALUES


class Row(NamedTuple):
    line: int
    """The number of its first line, from 1."""
    text: str
    """The row as it was typed. A quoted cell may hold line breaks."""
    cells: list[str]

    @property
    def has_value(self) -> bool:
        return any(map(is_value, self.cells))

    @property
    def may_be_comment(self) -> bool:
        text = self.text.lstrip()
        if text[:1] != "#" or _SPREADSHEET_ERROR.fullmatch(self.cells[0]):
            return False
        # A # that is a whole cell is a title, and no comment runs over several lines.
        return not text.startswith(("#,", "#;", "#|")) and "\n" not in text.rstrip()

    @property
    def is_prose_comment(self) -> bool:
        """Whether a space follows the #, as it seldom does in a label."""
        return bool(_PROSE_COMMENT.match(self.text))

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def __str__(self) -> str:
        return f"line {self.line}, {self.text.strip()!r:.80},"


def _is_whole_row(line: str, delimiter: str) -> bool:
    try:
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _split(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Every row but the blank lines."""
    start = 0

    def prepared() -> Iterator[str]:
        for index, line in enumerate(lines):
            # A quote in a comment must not open a cell that swallows the lines below it.
            is_comment = index == start and _PROSE_COMMENT.match(line)
            if is_comment and not _is_whole_row(line, delimiter):
                line = line.replace('"', "")
            yield line.expandtabs().strip() if delimiter == " " else line.rstrip(" \n") + "\n"

    reader = csv.reader(prepared(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if delimiter == " " and "#" in cells[1:]:
                cells = cells[: cells.index("#", 1)]
            text = "".join(lines[start : reader.line_num])
            if len(cells) > 1 or text.strip():
                yield Row(start + 1, text, [cell.strip() for cell in cells])
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"the row on line {start + 1} is not valid CSV ({error}); check its quotes"
        ) from None


class _Trial(NamedTuple):
    """How the first rows look when split at one delimiter."""

    delimiter: str
    rows: list[Row]
    """The rows of data and the row above them, without comments."""
    has_title: bool
    """Whether a cell holds the name of the wanted column."""
    is_valid: bool
    """Whether the quotes are where CSV allows them."""

    @staticmethod
    def of(lines: list[str], delimiter: str, column: str | None) -> "_Trial":
        rows: list[Row] = []
        try:
            rows.extend(itertools.islice(_split(lines, delimiter), _SAMPLE_ROWS))
            is_valid = True
        except ValueError:
            is_valid = False
        has_title = not is_value(column or "0") and any(column in row.cells for row in rows)
        rows = [row for row in rows if any(row.cells) and not row.is_prose_comment]
        plain = [row for row in rows if not row.may_be_comment]
        rows = plain if any(_MAY_HOLD_VALUE.search(row.text) for row in plain[1:]) else rows
        first = next((i for i, row in enumerate(rows) if _MAY_HOLD_VALUE.search(row.text)), 0)
        return _Trial(delimiter, rows[max(first - 1, 0) :], has_title, is_valid)

    @property
    def cells(self) -> list[str]:
        return [cell for row in self.rows for cell in row.cells]

    @property
    def width(self) -> int:
        # Of widths that are equally common the last counts, since the first may be a caption's.
        widths = [len(row.cells) for row in self.rows[::-1] if _MAY_HOLD_VALUE.search(row.text)]
        return statistics.mode(widths or [1])

    def misfits(self) -> int:
        width = self.width
        return sum(len(row.cells) != width for row in self.rows) + (not self.is_valid)

    def doubts(self) -> tuple[bool, bool, bool, bool, int]:
        """What tells against it, gravest first. The last is the count of digits left in text."""
        stray = sum(len(_MAY_HOLD_VALUE.findall(x)) for x in self.cells if not is_value(x))
        cuts_brackets = any(x.count("(") != x.count(")") for x in self.cells)
        return self.delimiter == " ", not self.has_title, not self.is_valid, cuts_brackets, stray


def _delimiter(lines: list[str], column: str | None, is_csv: bool) -> str:
    """The delimiter that gives the most even table.

    `csv.Sniffer` looks at characters alone, so it takes decimal commas for delimiters.
    """
    trials = [_Trial.of(lines, delimiter, column) for delimiter in _DELIMITERS]
    trials = [trial for trial in trials if trial.width > 1]
    if not trials:
        return ","
    fewest = min(trial.misfits() for trial in trials)
    best = [trial for trial in trials if trial.misfits() == fewest]
    if [trial.delimiter for trial in best] == [",", " "]:
        words = best[1].cells
        if all(map(is_value, words)):
            return " "
        if not is_csv and all(is_value(word) for word in words if "," in word):
            raise ValueError(
                f"{best[0].rows[0]} may be split at commas or at spaces; add a line of titles"
            )
    return min(best, key=_Trial.doubts).delimiter


def split_rows(text: str, column: str | None, is_csv: bool) -> tuple[list[Row], str]:
    """The rows and their delimiter. The column that is wanted may help to settle the latter."""
    lines = io.StringIO(text).readlines()
    if declared := _DECLARED_DELIMITER.match(text):
        lines[0] = ""
    delimiter = declared[1] if declared else _delimiter(lines, column, is_csv)
    return list(_split(lines, delimiter)), delimiter
