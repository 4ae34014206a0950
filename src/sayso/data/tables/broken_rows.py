"""Lines of a CSV or TSV that are not one row each: a line break outside quotes, or a stray pair of quotes."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sayso.data.tables.headers import is_number_like
from sayso.data.tables.table import Cells, Row, is_blank


class ShortRows:
    """Tells a row that only leaves out its last, empty cells from a piece of a row.

    `width` is the header's, and `read` has the columns that matter. `rows` are all of them, as they were split.
    """

    def __init__(self, width: int, read: Collection[int], rows: Iterable[Cells]) -> None:
        self._width, self._read = width, read
        ids = words = short = padded = 0
        for cells in rows:
            if len(cells) < width:
                short += bool(cells)
            elif cells and not all(map(is_blank, cells)):
                ids += is_number_like(cells[0])
                words += not is_number_like(cells[0]) and not is_blank(cells[0])
                padded += is_blank(cells[width - 1])
        self._starts_with_id = ids > 10 * words
        self._leaves_out_empty_cells = short > 1 and not padded

    def flagged(self, rows: Iterable[Row]) -> Iterator[Row]:
        """`rows` have their cells as they were split, and none is an empty line."""
        previous = None
        for row in rows:
            if self._is_short(row) and self._may_lack_text(row):
                row = self._with_problem(row, row)
            if previous is not None:
                if self._continues(previous, row):
                    short = row if self._is_short(row) else previous
                    previous, row = self._with_problem(previous, short), self._with_problem(row, short)
                yield previous
            previous = row
        if previous is not None:
            yield previous

    def _is_short(self, row: Row) -> bool:
        return len(row.cells) < self._width and not all(map(is_blank, row.cells))

    def _may_lack_text(self, row: Row) -> bool:
        """It ends before a column that matters, or in one, in a file where other rows do not end early."""
        last_read = max(self._read, default=0)
        return len(row.cells) <= last_read + (0 if self._leaves_out_empty_cells else 1)

    def _continues(self, previous: Row, row: Row) -> bool:
        """Whether a line break in a cell may have made these two of one row, and cut a cell that matters."""
        if self._starts_with_id and (is_blank(row.cells[0]) or is_number_like(row.cells[0])):
            return False
        if not self._is_short(previous):
            is_piece = self._is_short(row) and (self._starts_with_id or len(row.cells) == 1)
            return is_piece and self._matters(self._width - 1)
        if not self._is_short(row):
            return self._starts_with_id or (len(previous.cells) == 1 and self._matters(0))
        return True

    def _matters(self, column: int) -> bool:
        return not self._read or column in self._read

    def _with_problem(self, row: Row, short: Row) -> Row:
        subject, count = (
            ("the row", len(row.cells)) if self._is_short(row) else (f"line {short.number}", len(short.cells))
        )
        problem = (
            f"{subject} has {count} of the header's {self._width} cells, so this row's text may be cut. "
            "Put text that has a line break in quotes, or give every row all its cells."
        )
        return row if row.problem else row._replace(problem=problem)


def swallowed_lines(cells: Sequence[str], delimiter: str, width: int) -> int:
    """How many lines a row has, if without its quotes they would be rows of their own. Otherwise 0.

    That happens where one cell starts with a quote and a later one ends with one, as 5" does.
    """
    if width < 2 or not any("\n" in cell or "\r" in cell for cell in cells):
        return 0
    first, *others = (line.split(delimiter) for line in delimiter.join(cells).splitlines())
    rest = [line for line in others if not all(map(is_blank, line))]
    whole = [line for line in rest if len(line) == width and not is_blank(line[0])]
    if len(first) != width or 2 * len(whole) <= len(rest):
        return 0
    # Sentences have commas, so there it also takes a column of numbers that carries on from line to line.
    has_numbers = any(all(is_number_like(line[index]) for line in [first, *whole]) for index in range(width))
    return 1 + len(rest) if delimiter == "\t" or has_numbers else 0
