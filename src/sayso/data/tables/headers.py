"""Finds the header among a file's first rows."""

import re
from collections.abc import Collection, Sequence

from sayso.data.tables.table import Cells, cell_text, is_blank, plain_name

MARK = "state: "
"""A column whose name starts with this needs no --state. The review file's do."""

DEFAULT_NAMES = ("state", "messages")
ROWS_SEARCHED = 50

_NUMBER_OR_DATE = re.compile(r"[-+#]?[^\s\d]{0,8}\d[\d\s:.,/+TZ-]*")


def is_marked(heading: str) -> bool:
    return heading.casefold().startswith(MARK)


def is_number_like(cell: object) -> bool:
    """A number, a date, or an id such as T-104."""
    return _NUMBER_OR_DATE.fullmatch(cell_text(cell).strip()) is not None


def named_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The index of the row that has every wanted name. With none wanted, it has a name that is read by default."""
    counts = [sum(not is_blank(cell) for cell in row) for row in rows]
    names, found, in_data = set(map(plain_name, wanted)), [], False
    for index, row in enumerate(rows):
        own = {name for cell in row for name in _column_names(cell_text(cell))}
        has_names = names <= own if names else counts[index] > 1 and not own.isdisjoint([*DEFAULT_NAMES, MARK])
        if has_names and (not in_data or _heads_the_rest(row, rows[index + 1 :], names or DEFAULT_NAMES)):
            found.append(index)
        # Below a full row come data, whose cells may hold any word. An empty row starts afresh.
        in_data = counts[index] > 0 and (in_data or counts[index] == max(counts))
    # A title may be the very word that names a column.
    return min(found, key=lambda index: counts[index] < 2, default=None)


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int:
    """If no row has the names, it is the first that is as wide as most."""
    if (named := named_header(rows, wanted)) is not None:
        return named
    widths = sorted(filter(None, map(filled_width, rows)))
    usual_width = widths[len(widths) // 2] if widths else 0
    first = next((index for index, row in enumerate(rows) if filled_width(row) >= usual_width), 0)
    # Lines of details may be as wide. Then the header is the last line of words above a column of numbers.
    numbers = next((index for index, row in enumerate(rows) if index > first and any(map(is_number_like, row))), 0)
    is_numbered = numbers and all(row and is_number_like(row[0]) for row in rows[numbers:] if filled_width(row))
    return numbers - 1 if is_numbered and filled_width(rows[numbers - 1]) >= max(usual_width, 2) else first


def filled_width(cells: Cells) -> int:
    return next((width for width in range(len(cells), 0, -1) if not is_blank(cells[width - 1])), 0)


def _column_names(heading: str) -> set[str]:
    """What a caller may call the column, as plain names."""
    return {plain_name(heading), *([MARK, plain_name(heading[len(MARK) :])] if is_marked(heading) else [])}


def _heads_the_rest(row: Cells, rest: Sequence[Cells], names: Collection[str]) -> bool:
    """A line such as "Exported by, Ann" may be as wide as the table, so a header can follow a full row.

    Unlike a row of data, it has rows below it that do not repeat its word, and no number where they have numbers.
    """
    below = [cells for cells in rest if filled_width(cells)]
    for index, heading in enumerate(row):
        column = [cells[index] for cells in below if index < len(cells) and not is_blank(cells[index])]
        name = plain_name(cell_text(heading))
        if name in names and any(plain_name(cell_text(cell)) == name for cell in column):
            return False
        if name[:1].isdigit() and is_number_like(heading) and all(map(is_number_like, column)):
            return False
    return bool(below)
