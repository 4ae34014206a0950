"""Finds the header of a sheet that may have a title, or details of its export, above it."""

from collections.abc import Collection, Sequence

from sayso.tables.states import column_names
from sayso.tables.table import Cells, cell_text, is_blank, plain_name

ROWS_SEARCHED = 50


def named_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The index of the row that has every wanted name."""
    counts = [sum(not is_blank(cell) for cell in row) for row in rows]
    names, found, in_data = set(map(plain_name, wanted)), [], False
    for index, row in enumerate(rows):
        if not in_data and names <= {name for cell in row for name in column_names(cell_text(cell))}:
            found.append(index)
        # Below a full row come data, whose cells may hold any word. An empty row starts afresh.
        in_data = counts[index] > 0 and (in_data or counts[index] == max(counts))
    # A title may be the very word that names a column.
    return min(found, key=lambda index: counts[index] < 2, default=None) if names else None


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int:
    """If no row has the names, it is the first that is as wide as most."""
    if (named := named_header(rows, wanted)) is not None:
        return named
    widths = sorted(filter(None, map(filled_width, rows)))
    return next(
        (index for index, row in enumerate(rows) if widths and filled_width(row) >= widths[len(widths) // 2]), 0
    )


def filled_width(cells: Cells) -> int:
    return next((width for width in range(len(cells), 0, -1) if not is_blank(cells[width - 1])), 0)
