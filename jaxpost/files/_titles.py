"""Which row holds a table's titles, and which column is wanted."""

import re

from jaxpost.files._rows import Row, is_value
from jaxpost.files._table import check_name

# What stands for a missing or mistyped number, and so must not be dropped as a title.
_NO_TITLE = re.compile(
    r"[^a-z_]*\d.*|[-.?*]*|#\S+|n[./]?[ad]\.?|null|none|missing", re.IGNORECASE | re.ASCII
)
_RULE = re.compile(r"[-=+|:\s]*(---|===)[-=+|:\s]*")
_YEAR = re.compile(r"(19|20)\d\d")


def is_decoration(row: Row) -> bool:
    """Whether it is a spreadsheet's empty row, or a rule of dashes."""
    return (len(row.cells) > 1 and not any(row.cells)) or bool(_RULE.fullmatch(row.text))


def _folded(title: str) -> str:
    return " ".join(title.lstrip("#").split()).casefold()


def _is_numbered(row: Row) -> bool:
    """Whether it holds the titles 0, 1, … that pandas gives to columns without names."""
    cells = row.cells[1:] if not row.cells[0] else row.cells
    return len(row.cells) > 1 and cells == [str(i) for i in range(len(cells))]


def _place_of_name(rows: list[Row], column: str) -> int | None:
    """The row that has this title. Text above the titles may use the same word."""
    if is_value(column):
        place = next((i for i, row in enumerate(rows) if not row.may_be_comment), 0)
        row = rows[place]
        # A small number gives the place of a column, even if the first row happens to hold it.
        is_place = column.isdigit() and int(column) <= max(len(row.cells), 9)
        is_title = not is_place or (column == "0" and _is_numbered(row))
        return place if is_title and column in row.cells else None
    place = None
    for i, row in enumerate(rows):
        if place is not None and row.has_value and not row.may_be_comment:
            break
        if _folded(column) in map(_folded, filter(None, row.cells)) and (
            place is None or rows[place].may_be_comment or not row.may_be_comment
        ):
            place = i
    return place


def _place_by_shape(rows: list[Row]) -> int | None:
    """The last row above the numbers, if the rows above it cannot be a part of the table."""
    above = []
    for i, row in enumerate(rows):
        if row.may_be_comment or (is_decoration(row) and not above):
            continue
        if not row.cells[0] and _is_numbered(row):
            return i
        if row.has_value:
            break
        above.append(i)
    texts = [i for i in above if not is_decoration(rows[i])]
    if not texts:
        return None
    *captions, titles = (rows[i] for i in texts)
    is_underlined = _RULE.fullmatch(rows[above[-1]].text)
    for caption in () if is_underlined else captions:
        filled, titled = (sum(map(bool, row.cells)) for row in (caption, titles))
        if len(caption.cells) == len(titles.cells) and not filled == 1 < titled:
            raise ValueError(
                f"{titles} holds no number, and nor does line {caption.line} above it. If the "
                "header has several lines, name the column with --column, or start all but the "
                "titles with #"
            )
    return texts[-1]


def find_titles(rows: list[Row], column: str | None) -> int | None:
    """The index of the row of titles, if there is one."""
    place = None if column is None else _place_of_name(rows, column)
    return _place_by_shape(rows) if place is None else place


def titles_over(header: Row, body: list[Row], delimiter: str) -> list[str]:
    """One title for each column, with an empty one for R's row names."""
    titles, widths = header.cells, {len(row.cells) for row in body}
    if delimiter == " " and titles[0] == "#" and len(titles) not in widths:
        return titles[1:]
    labels = [row.cells[0] for row in body]
    if widths != {len(titles) + 1} or len(set(labels)) < len(labels):
        return titles
    # A last column that lacks its title looks the same, so there must be a sign of R or pandas.
    is_quoted = all(row.text.startswith('"') for row in (header, *body))
    is_printed = delimiter == " " and header.text[0] == " " and body[0].text[0] != " "
    is_counted = delimiter != "," and labels == [str(i + 1) for i in range(len(body))]
    is_named = (delimiter == "\t" or len(titles) == 1) and not any(map(is_value, labels))
    has_names = is_quoted or is_printed or is_counted or (is_named and delimiter in " \t")
    return ["", *titles] if has_names and any(row.cells[-1] for row in body) else titles


def choose_column(titles: list[str], body: list[Row], column: str | None) -> int:
    width = max(len(titles), *(len(row.cells) for row in body))
    if column is None:
        # R and pandas save the row names under an empty title.
        first = int(titles[:1] == [""])
        usable = [
            i
            for i in range(first, width)
            if any(titles[i : i + 1]) or any(row.cell(i) for row in body)
        ]
        if len(usable) == 1:
            return usable[0]
        listing = ", ".join(filter(None, titles)) or f"1 to {width}"
        raise ValueError(
            f"the file has {width} columns, so choose one with --column: {listing:.200}. If a "
            "comma marks decimals, put the numbers in quotes or use points"
        )
    found = [i for i, title in enumerate(titles) if title == column]
    found = found or [i for i, title in enumerate(titles) if _folded(title) == _folded(column)]
    if len(found) > 1:
        raise ValueError(f"two columns are called {column!r}; choose one by its number")
    places = [str(i + 1) for i in range(width)]
    if not found:
        check_name(column, "column", [*filter(None, titles), *places])
    return found[0] if found else places.index(column)


def check_title(header: Row, title: str, column: str | None) -> None:
    """Refuse to drop, as the titles, what may be a row whose observation is missing."""
    is_named = column is not None and _folded(column) == _folded(title)
    if not is_named and not _is_numbered(header) and _NO_TITLE.fullmatch(title):
        raise ValueError(
            f"its first line, {header.text.strip():.80}, is neither numbers nor titles. If line "
            f"{header.line} holds titles, name the column with --column"
        )


def check_first_row(body: list[Row], index: int) -> None:
    """Refuse to read, as an observation, what may be a title such as 2020."""
    first, *rest = body
    cell, below = first.cell(index), [row.cell(index) for row in rest]
    has_text = not all(map(is_value, filter(None, first.cells)))
    heads_numbers = any(
        text and not is_value(text) and all(is_value(row.cell(i)) for row in rest)
        for i, text in enumerate(first.cells)
    )
    stands_out = (cell.isdigit() and not any(map(str.isdigit, below))) or (
        _YEAR.fullmatch(cell) and all(len(x) != len(cell) for x in below)
    )
    may_be_titles = has_text or not first.cells[0] or _is_numbered(first)
    if rest and is_value(cell) and (heads_numbers or (may_be_titles and stands_out)):
        raise ValueError(
            f"{cell} on line {first.line} may be a title or an observation. If a title, choose "
            "the column by it; if not, add a line of titles"
        )
