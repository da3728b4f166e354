"""Observations in a text or CSV file. A row that may have been misread is an error."""

import re
import statistics
from pathlib import Path

import numpy as np

from jaxpost.files._rows import DECIMAL_COMMA, TRUTH_VALUES, Row, is_value, split_rows
from jaxpost.files._summaries import check_no_summary
from jaxpost.files._table import number
from jaxpost.files._titles import (
    check_first_row,
    check_title,
    choose_column,
    find_titles,
    is_decoration,
    titles_over,
)

# The whole table is held as Python strings, which take some tens of times the file's size.
_MAX_BYTES = 2**27
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[,.]\d{3}")


def _without_comments(rows: list[Row], width: int, delimiter: str) -> list[Row]:
    """A line that starts with # is kept if it may be a row, such as "#2 shaft,100"."""

    def may_be_row(row: Row) -> bool:
        has_value = any(map(is_value, row.cells[1:]))
        if row.is_prose_comment:
            return delimiter != " " and len(row.cells) == width and has_value
        # Above the data, a line such as "#x,y" holds titles.
        has_gap = delimiter != " " and len(row.cells) == width and row is not rows[0]
        return width > 1 and (has_value or has_gap)

    kept = [row for row in rows if not row.may_be_comment or may_be_row(row)]
    # Spreadsheets save empty rows around the data. One amid the data is a missing value.
    filled = [i for i, row in enumerate(kept) if not is_decoration(row)]
    return kept[filled[0] : filled[-1] + 1] if filled else []


def _check_hashes(body: list[Row]) -> None:
    """Refuse a row that may have been made a comment on purpose."""
    labels = [row.cells[0] for row in body if not row.may_be_comment]
    has_numbers_for_labels = bool(labels) and all(map(is_value, labels))
    for row in body:
        hides_number = has_numbers_for_labels and is_value(row.cells[0].lstrip("#"))
        if row.may_be_comment and (row.is_prose_comment or hides_number):
            raise ValueError(
                f"{row} may be a comment or a row. Delete it, or put its first cell in quotes"
            )


def _check_widths(body: list[Row], width: int, delimiter: str) -> None:
    """Refuse a row with too many cells or too few, since they may lie in the wrong columns."""
    if all(len(row.cells) == width for row in body):
        return
    usual = statistics.mode(len(row.cells) for row in body)
    last_value = max((i for row in body for i, x in enumerate(row.cells) if is_value(x)), default=0)
    for row in body:
        size = len(row.cells)
        is_padded = size == usual > width and not any(row.cells[width:])
        # Only notes can be missing from a row whose last number is in its usual column.
        lacks_notes = size < width and delimiter != " " and is_value(row.cell(last_value))
        if not (size == width or is_padded or lacks_notes):
            advice = "a value may be missing"
            if size > width:
                advice = "if a comma marks decimals, use points, and quote text that is one cell"
            raise ValueError(
                f"{row} has {size} cell{'s' * (size != 1)}, but the table has {width} "
                f"column{'s' * (width != 1)}; {advice}"
            )


def _check_alignment(top: Row, body: list[Row]) -> None:
    """In a table aligned by spaces, a label of two words can make up the width that a gap takes."""
    spans = [word.span() for word in re.finditer(r"\S+", top.text.expandtabs())]
    for row in body:
        text = row.text.expandtabs()
        if re.search(r"\S \S", text) and any(
            gap.start() < start and end < gap.end()
            for gap in re.finditer(r" +(?=\S)", text)
            for start, end in spans
        ):
            raise ValueError(f"{row} has a gap below line {top.line}; a value may be missing")


def _with_points(cells: list[str], rows: list[Row], delimiter: str) -> list[str]:
    """The cells with points for their decimal commas, unless a mark may separate thousands."""
    places = [(cell, f"{cell} on line {row.line}") for cell, row in zip(cells, rows, strict=True)]
    commas = [(cell, place) for cell, place in places if DECIMAL_COMMA.fullmatch(cell)]
    points = [(cell, place) for cell, place in places if "." in cell and is_value(cell)]
    if commas and points:
        raise ValueError(
            f"{points[0][1]} has a point, and {commas[0][1]} has a comma; use points for "
            "decimals, and no mark for thousands"
        )
    marked = commas or points
    if marked and all(_THOUSANDS.fullmatch(cell) for cell, _ in marked):
        by_line = {row.line: row.cells for row in rows}
        others = [x for line in by_line.values() for x in line if not _THOUSANDS.fullmatch(x)]
        if commas and (delimiter != ";" or any("." in x and is_value(x) for x in others)):
            raise ValueError(
                f"the comma in {commas[0][1]} may mark decimals or thousands; use a point for "
                "decimals, and no mark for thousands"
            )
        if points and delimiter != "," and any(map(DECIMAL_COMMA.fullmatch, others)):
            raise ValueError(
                f"the point in {points[0][1]} may mark decimals or thousands, since other columns "
                "have decimal commas; use one mark for decimals and none for thousands"
            )
    return [cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def _value(cell: str, row: Row) -> float:
    name = f"the observation on line {row.line}"
    value = number(name, TRUTH_VALUES.get(cell.lower(), cell))
    if not abs(value) < 1e308:
        raise ValueError(f"{name} must be finite, but it is {cell!r:.80}")
    if value and not float(value):
        raise ValueError(f"{name} is too small for a float: {cell:.80}")
    return float(value)


def _column(rows: list[Row], delimiter: str, column: str | None) -> tuple[list[Row], list[str]]:
    """Each observation's row and cell."""
    place = find_titles(rows, column)
    header, below = (None, rows) if place is None else (rows[place], rows[place + 1 :])
    plain = [row for row in below if not row.may_be_comment and not is_decoration(row)]
    width = statistics.mode([len(row.cells) for row in plain or below] or [1])
    body = _without_comments(below, width, delimiter)
    if not body:
        raise ValueError("the file holds no observations")
    _check_hashes(body)
    if header is None and column is None and len(body) == 1:
        cells = body[0].cells
        cells = cells[: max(i for i, cell in enumerate(cells) if cell) + 1]
        return body * len(cells), cells

    titles = titles_over(header, body, delimiter) if header else []
    _check_widths(body, len(titles) or width, delimiter)
    if delimiter == " ":
        _check_alignment(header if header and not header.may_be_comment else body[0], body)
    index = choose_column(titles, body, column)
    if header is None:
        check_first_row(body, index)
    else:
        check_title(header, "".join(titles[index : index + 1]), column)
        for row in rows[:place]:
            if not row.may_be_comment and len(row.cells) == width and is_value(row.cell(index)):
                raise ValueError(
                    f"{row} has a number above the titles on line {header.line}. If it is no "
                    "observation, start it with #"
                )
    return body, [row.cell(index) for row in body]


def _read(path: Path, column: str | None) -> np.ndarray:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"a file of observations may hold at most {_MAX_BYTES >> 20} MiB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text; save it as UTF-8") from None
    rows, delimiter = split_rows(text, column, is_csv=path.suffix.lower() == ".csv")
    if not rows:
        raise ValueError("the file holds no observations")
    rows, cells = _column(rows, delimiter, column)
    is_one_line = rows[0] is rows[-1]
    cells = _with_points(cells, rows, delimiter)
    values = np.array([*map(_value, cells, rows)])
    if not is_one_line:
        check_no_summary(rows, cells, values)
    return values


def read_observations(path: str | Path, column: str | None = None) -> np.ndarray:
    """One line of numbers, or one column of a table: the only one, or by its title or number."""
    try:
        return _read(Path(path), column)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
