"""CSV and TSV. Every cell is text, as it was typed."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any, Literal

from sayso.data.tables.broken_rows import ShortRows, swallowed_lines
from sayso.data.tables.headers import DEFAULT_NAMES, ROWS_SEARCHED, filled_width, find_header, named_header
from sayso.data.tables.input_file import InputFile
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text, error_value_problem
from sayso.errors import InvalidRequestError, quote

DELIMITERS = {"csv": ",", "tsv": "\t"}

_CANDIDATES = ",;\t|"
_CHARACTERS_SNIFFED = 4096
_LINES_TRIED = 500
_QUOTING = 'Put the whole cell in quotes, and write each quote inside it twice: "a ""b"" c".'
# What a spreadsheet would run. Apostrophes in front count too, so that escaping can be undone exactly.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*(?!-\d+(?:\.\d+)?\Z)[-=+@])")
# What a spreadsheet exports for a formula that failed.
_ERROR_VALUE = re.compile(r"#N/A|#NAME\?|#(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!|Err:5\d\d")


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    has_quotes: bool = True
    is_padded: bool = False


class DelimitedTable(Table):
    unit = "line"
    format: Literal["csv", "tsv"]

    def __init__(self, input_file: InputFile, format: Literal["csv", "tsv"], wanted: Collection[str]) -> None:
        csv.field_size_limit(2**31 - 1)
        self.name, self.format, self.notes = input_file.name, format, input_file.encoding_notes()
        self._input = input_file
        self._dialect = _sniff(list(islice(input_file.lines(), _LINES_TRIED)), DELIMITERS[format], wanted)
        if self._dialect.delimiter == "\t" and not self._is_quoted_throughout(wanted):
            # Many programs write TSV with no quoting, and a quote is then a character like any other.
            self._dialect = replace(self._dialect, has_quotes=False)
        first = [cells for _, cells in islice(self._records(), ROWS_SEARCHED)]
        self._header_index = find_header(first, wanted)
        header = first[self._header_index] if first else []
        self._header_width = len(header)
        width = max((len(cells) for _, cells in islice(self._records(), self._header_index, None)), default=0)
        self.columns = header + [""] * (width - len(header))
        read = [index for name in wanted or DEFAULT_NAMES for index in self.matches(name)]
        body = (cells for _, cells in islice(self._records(), self._header_index + 1, None))
        self._short_rows = ShortRows(filled_width(header), read, body)

    def rows(self) -> Iterator[Row]:
        width = len(self.columns)
        for row in self._short_rows.flagged(self._split_rows()):
            # Empty lines are rows only if another follows.
            yield from (Row(number, [""] * width) for number in row.original)
            yield Row(row.number, [*row.cells, *[""] * (width - len(row.cells))], row.problem)

    def cell_problem(self, row: Row, index: int) -> str | None:
        if not _ERROR_VALUE.fullmatch(text := cell_text(row.cells[index])):
            return None
        return error_value_problem(f"the column {quote(self.columns[index])}", text)

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        lines = ([*row.cells, *map(defused, added)] for row, added in rows)
        header = [*self.columns, *(defused(column.name) for column in columns)]
        # Where no delimiter was seen, none was learnt.
        delimiter = self._dialect.delimiter if len(self.columns) > 1 else DELIMITERS[self.format]
        write_delimited(file, header, lines, delimiter, with_mark=self._input.encoding != "utf-8")

    def as_added(self, cell: object) -> object:
        return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell

    def _split_rows(self) -> Iterator[Row]:
        """With as many cells as each has. Its `original` is the numbers of the empty lines before it."""
        first_empty = None
        for number, cells in islice(self._records(), self._header_index + 1, None):
            if cells:
                yield Row(number, cells, self._row_problem(cells), range(first_empty or number, number))
            first_empty = None if cells else first_empty or number

    def _row_problem(self, cells: list[str]) -> str | None:
        delimiter, width = self._dialect.delimiter, self._header_width
        if len(cells) > width and filled_width(cells) > width:
            return (
                f"the row has {filled_width(cells)} cells, but the header has {width}. "
                f"Put text that has a {delimiter!r} in quotes, or name every column."
            )
        if lines := swallowed_lines(cells, delimiter, width):
            return f"a quote joins {lines} lines that look like rows of their own. {_QUOTING}"
        return None

    def _is_quoted_throughout(self, wanted: Collection[str]) -> bool:
        """It is not if a quote is out of place, or if all that quotes do across lines is to swallow rows."""
        swallows = protects = False
        try:
            reader = _reader(self._input.lines(), self._dialect, strict=True)
            first = list(islice(reader, ROWS_SEARCHED))
            width = len(first[find_header(first, wanted)]) if first else 0
            for cells in chain(first, reader):
                if swallowed_lines(cells, "\t", width):
                    swallows = True
                elif any("\n" in cell or "\t" in cell for cell in cells):
                    protects = True
        except csv.Error:
            return False
        return protects or not swallows

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        # Not strictly, one stray quote would swallow the rows after it.
        reader, number = _reader(self._input.lines(), self._dialect, strict=True), 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequestError(f"{self.place(number)}: a quote is out of place ({error}). {_QUOTING}") from None


def defused(cell: object) -> object:
    """An apostrophe in front keeps a spreadsheet from running text as a formula."""
    text = cell_text(cell) if isinstance(cell, (dict, list)) else cell
    return f"'{text}" if isinstance(text, str) and _FORMULA.match(text) else text


def write_delimited(file: IO[bytes], header: Cells, rows: Iterable[Cells], delimiter: str, with_mark: bool) -> None:
    """Excel reads UTF-8 as such only after a byte-order mark."""
    text = io.TextIOWrapper(file, "utf-8-sig" if with_mark else "utf-8", errors="backslashreplace", newline="")
    try:
        csv.writer(text, delimiter=delimiter).writerows(map(cell_text, cells) for cells in chain([header], rows))
    finally:
        text.detach()


def _reader(lines: Iterable[str], dialect: _Dialect, strict: bool) -> Any:
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE,
        skipinitialspace=dialect.is_padded,
        strict=strict,
    )


def _sniff(lines: list[str], usual: str, wanted: Collection[str]) -> _Dialect:
    """The sniffer's choice stands unless another delimiter shows the wanted columns, or fits the rows better."""
    sniffed = usual
    with suppress(csv.Error):  # With one column there is nothing to find.
        sniffed = csv.Sniffer().sniff("".join(lines)[:_CHARACTERS_SNIFFED], _CANDIDATES).delimiter

    def tried(delimiter: str) -> tuple[tuple[bool, int], _Dialect]:
        rows = list(islice(_reader(lines, _Dialect(delimiter), strict=False), ROWS_SEARCHED)) or [[]]
        named = named_header(rows, wanted)
        header, *body = rows[find_header(rows, wanted) :]
        is_padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
        misfits = len(header) < 2 if named is None else sum(filled_width(cells) > len(header) for cells in body)
        return (named is None, misfits), _Dialect(delimiter, is_padded=is_padded)

    return min(map(tried, dict.fromkeys(sniffed + usual + _CANDIDATES)), key=lambda trial: trial[0])[1]
