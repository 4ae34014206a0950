"""What a review file says of its labels: which a person has read, and which random rows they passed over."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sayso.data.answer_columns import DRAW, READ
from sayso.data.labels import means_no
from sayso.data.tables.table import Row, Table, distinct_names, is_blank, typed_text

UNMARKED = (
    "The review file has corrections, but no row is marked as read, so it cannot certify an error rate. Put yes in "
    f"the column '{READ}' of every row that a person has checked, and add that column if the file lacks it."
)


class ReviewMarks:
    """`suggestions` has, for each column of labels, the column of what the model suggested there."""

    def __init__(
        self, table: Table, rows: Sequence[Row], suggestions: Mapping[int, int], question_ids: Collection[str]
    ) -> None:
        self._suggestions = suggestions
        self._read, self._draw = (own_column(table, name, question_ids) for name in (READ, DRAW))
        self.any_read = any(map(self._is_marked, rows))
        self.any_changed = any(map(self._is_changed, rows))
        self._last_read: dict[str, int] = defaultdict(int)
        for row in filter(self.was_read, rows):
            sample, number = self._drawn(row)
            self._last_read[sample] = max(self._last_read[sample], number)

    def was_read(self, row: Row) -> bool:
        return self._is_marked(row) or self._is_changed(row)

    def was_reached(self, row: Row) -> bool:
        """Random rows are in the order of their draw, so whoever stops part of the way down has a random sample too."""
        sample, number = self._drawn(row)
        return number <= self._last_read[sample]

    def _is_marked(self, row: Row) -> bool:
        return self._read is not None and not (is_blank(mark := row.cells[self._read]) or means_no(mark))

    def _is_changed(self, row: Row) -> bool:
        return any(
            not is_blank(row.cells[own]) and typed_text(row.cells[own]).lower() != typed_text(row.cells[other]).lower()
            for own, other in self._suggestions.items()
        )

    def _drawn(self, row: Row) -> tuple[str, int]:
        """Its sample, and its place in that. A row that does not say counts as the first."""
        sample, _, number = ("" if self._draw is None else typed_text(row.cells[self._draw])).partition("-")
        return sample, int(number) if number.isdecimal() else 0


def draw_name(sample: str, number: int) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a date."""
    return f"s{sample}-{number}"


def own_column(table: Table, name: str, question_ids: Collection[str]) -> int | None:
    """A column that sayso wrote under `name`, or with a number after it if a question has that id."""
    [name] = distinct_names([name], taken=question_ids)
    return table.find(name) if table.matches(name) else None
