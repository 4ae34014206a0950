"""Where a sheet's data lie, and where new columns can go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple

from sayso.data.tables.table import cell_text, distinct_names, plain_name
from sayso.data.tables.workbook.parts import MOST_COLUMNS, Area, Element, Parts, Sheet
from sayso.data.tables.workbook.values import SheetRow
from sayso.data.tables.workbook.writing import OTHER_FORMATS
from sayso.errors import InvalidRequestError

LONGEST_GAP = 50
"""So many empty rows or columns keep their place. More lead only to a stray cell, which may be a million rows away."""


class _DefinedTable(NamedTuple):
    """What Excel calls a table: a range with a name, which is sorted and filtered as one."""

    part: str
    area: Area
    totals_rows: int


@dataclass(frozen=True)
class Placement:
    """The new columns run from `first` to `last`. `headings` has the header's new cells, by column.

    If the rows are a defined table, `table_part` holds its definition, and `table_columns` are those that it gains.
    """

    header_row: int
    first: int
    last: int
    headings: Mapping[int, str]
    table_part: str | None = None
    table_columns: Sequence[str] = ()


class Layout:
    """`outline` is the sheet's XML without its rows, and `last_rows` has the last row that each column fills."""

    def __init__(
        self,
        parts: Parts,
        sheet: Sheet,
        outline: Element,
        header: SheetRow,
        last_rows: Mapping[int, int],
        wanted: Collection[str],
    ) -> None:
        self.sheet, self.outline, self.header = sheet, outline, header
        self.extent = Area(1, 1, max(last_rows, default=1), max(last_rows.values(), default=1))
        self._filled = sorted(column for column, last in last_rows.items() if last >= header.number)
        self.columns: list[int] = []
        for previous, column in pairwise([0, *self._filled]):
            self.columns += range(previous + 1, column + 1) if column - previous <= LONGEST_GAP else [column]
        tables = [_defined_table(parts, part) for part in parts.related(sheet.part, "table").values()]
        names = set(map(plain_name, wanted))
        read = [column for column, cell in header.cells.items() if plain_name(cell_text(cell)) in names]
        self._table = min(
            (table for table in tables if table.area.top == header.number),
            key=lambda table: (not any(table.area.left <= each <= table.area.right for each in read), table.area.left),
            default=None,
        )
        self._other_tables = [table.area for table in tables if table is not self._table]

    def is_data(self, row: SheetRow) -> bool:
        """A row of totals is not, and nor is another table further down."""
        if self._table is None:
            return not row.is_total
        area = self._table.area
        if area.bottom - self._table.totals_rows < row.number <= area.bottom:
            return False
        is_elsewhere = any(area.bottom < other.top <= row.number <= other.bottom for other in self._other_tables)
        return not (row.is_total or is_elsewhere)

    def place(self, names: Sequence[str]) -> Placement:
        """In the first columns beside the data that no cell, merged cell or other table reaches into."""
        merged = [Area.of(each.get("ref")) for each in self.outline.iterfind("{*}mergeCells/{*}mergeCell")]
        obstacles = [area for area in [*merged, *self._other_tables] if area.bottom >= self.header.number]
        taken = set(self._filled)
        for left, right in {(area.left, area.right) for area in obstacles}:
            taken.update(range(left, right + 1))
        first = next(each for each in count(self._right_edge() + 1) if taken.isdisjoint(range(each, each + len(names))))
        last = first + len(names) - 1
        if last > MOST_COLUMNS:
            raise InvalidRequestError(f"the sheet has no room for {len(names)} more columns. {OTHER_FORMATS}")
        headings = dict(enumerate(names, first))
        if self._table is None:
            return Placement(self.header.number, first, last, headings)
        gained = self._table.area._replace(left=self._table.area.right + 1, right=last)
        for area in filter(gained.overlaps, obstacles):
            raise InvalidRequestError(
                f"the answers belong inside the table {self._table.area}, but {area} is in the way. "
                f"Insert {len(names)} empty columns to the right of the table, or write CSV."
            )
        headings = self._table_headings(gained, headings)
        return Placement(self.header.number, first, last, headings, self._table.part, list(headings.values()))

    def _right_edge(self) -> int:
        if self._table:
            return self._table.area.right
        before_gaps = (column for column, following in pairwise(self.columns) if following > column + 1)
        return next(before_gaps, max(self.columns, default=0))

    def _table_headings(self, gained: Area, new: Mapping[int, str]) -> dict[int, str]:
        """A table has no gaps, so it takes in any columns between it and the answers. Each needs a name of its own."""
        between = range(gained.left, min(new))
        own = [cell_text(cell) for column, cell in self.header.cells.items() if column < gained.left]
        names = (cell_text(self.header.cells.get(column)).strip() or f"Column{column}" for column in between)
        return dict(zip(between, distinct_names(names, own), strict=True)) | dict(new)


def _defined_table(parts: Parts, part: str) -> _DefinedTable:
    table = parts.parse(part)
    return _DefinedTable(part, Area.of(table.get("ref")), int(table.get("totalsRowCount") or 0))
