"""Observations in a text or CSV file, as people save them."""

import csv
import re
from pathlib import Path

import numpy as np

from jaxpost.files._table import check_name, number

_MAX_BYTES = 2**27
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
# A spreadsheet's #N/A is no comment, and its sep=; line is no title.
_SKIPPED = re.compile(r"\s*(#(?![A-Z]+(/[A0])?[!?]?\s*([,;\t]|$)).*|sep=.)?")
_NO_TITLE = re.compile(r"[^a-z_]*\d.*|na|n/a|null|none|#.*", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _is_number(text: str) -> bool:
    try:
        number("", text.replace(",", "."))
    except ValueError:
        return False
    return True


def _rows(path: Path) -> tuple[list[tuple[int, list[str]]], str]:
    """Each line's number and cells, without blank lines and comments; and the delimiter."""
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"a file of observations may hold at most {_MAX_BYTES >> 20} MiB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text; save it as UTF-8") from None
    lines = [(i, x) for i, x in enumerate(text.splitlines(), 1) if not _SKIPPED.fullmatch(x)]
    bare = [re.sub(r'"[^"]*"', "text", line).strip(" ") for _, line in lines[:100]]
    delimiter = next((d for d in "\t;," if any(d in line for line in bare)), " ")
    # A title such as "wait in days" is one cell if the numbers below it are.
    if (
        delimiter == " "
        and len(bare) > 1
        and not any(" " in line for line in bare[1:])
        and not _is_number(bare[0].partition(" ")[0])
    ):
        delimiter = ","
    rows = (
        (i, next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)))
        for i, line in lines
    )
    table = [(i, [cell.strip() for cell in cells]) for i, cells in rows]
    # Spreadsheets save empty rows after the data. One amid the data is a missing value.
    while table and not any(table[-1][1]):
        table.pop()
    return table, delimiter


def _titles(rows: list[tuple[int, list[str]]], column: str | None) -> list[str]:
    """Take them off the rows, if the first row holds titles."""
    first = rows[0][1] if rows else []
    is_named = (
        column is not None
        and column in first
        and len(first) > 1
        and not (column.isdigit() and int(column) <= len(first))
    )
    if not (is_named or (first[:1] == [""] and len(first) > 1)):
        if any(map(_is_number, first)):
            return []
        if any(map(_NO_TITLE.fullmatch, first)):
            raise ValueError(
                f"its first line, {' '.join(first):.80}, is neither numbers nor titles"
            )
    return rows.pop(0)[1] if rows else []


def _choose(names: list[str], width: int, column: str | None) -> int:
    if column is None:
        # R and pandas save the row names under an empty title.
        usable = [i for i in range(width) if not names or (i < len(names) and names[i])]
        if len(usable) == 1 and len(names) in (0, width):
            return usable[0]
        listing = ", ".join(filter(None, names)) or f"1 to {width}"
        raise ValueError(
            f"the file has {width} columns, so choose one with --column: {listing:.200}. If a "
            "comma marks decimals, put the numbers in quotes or use points"
        )
    places = [str(i + 1) for i in range(width)]
    check_name(column, "column", [*filter(None, names), *places])
    if names.count(column) > 1:
        raise ValueError(f"two columns are called {column!r}; choose one by its number")
    return names.index(column) if column in names else places.index(column)


def _read(path: Path, column: str | None) -> np.ndarray:
    rows, delimiter = _rows(path)
    for _, cells in rows:
        while not cells[-1] and len(cells) > 1:
            cells.pop()
    names = _titles(rows, column)
    if not rows:
        raise ValueError("the file holds no observations")
    if len(rows) == 1 and not names and column is None:
        cells = [(rows[0][0], cell) for cell in rows[0][1]]
    else:
        widths = {len(cells) for _, cells in rows}
        if names and delimiter in " \t" and widths == {len(names) + 1}:
            names.insert(0, "")  # R gives its row names no title.
        if names and max(widths) > len(names):
            raise ValueError(
                f"its titles number {len(names)}, but a line has {max(widths)} cells; "
                "if a comma marks decimals, use points"
            )
        index = _choose(names, max(len(names), *widths), column)
        cells = [(line, row[index] if index < len(row) else "") for line, row in rows]
        first, *rest = (cell for _, cell in cells)
        has_text = not names and not all(map(_is_number, rows[0][1]))
        if has_text and first.isdigit() and rest and not any(map(str.isdigit, rest)):
            raise ValueError(
                f"{first} may be a title or an observation; if a title, choose it by name"
            )

    commas = [cell for _, cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    if commas and delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        raise ValueError(
            f"the comma in {commas[0]} may mark decimals or thousands; use neither or a point"
        )
    if commas and any("." in cell for _, cell in cells):
        raise ValueError(
            f"some numbers have a point, and {commas[0]} has a comma; use points alone"
        )
    values = [
        number(f"the observation on line {line}", cell.replace(",", ".", bool(commas)))
        for line, cell in cells
    ]
    for (line, cell), value in zip(cells, values, strict=True):
        if not abs(value) < 1e308:
            raise ValueError(
                f"the observation on line {line} must be finite, but it is {cell!r:.80}"
            )
    return np.array(values, float)


def read_observations(path: Path, column: str | None = None) -> np.ndarray:
    """One line of numbers, or one column of a table: the only one, or by its title or number."""
    try:
        return _read(path, column)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
