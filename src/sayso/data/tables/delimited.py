"""CSV and TSV. Every cell is text, as it was typed."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any, Literal

from sayso.data.tables.input_file import InputFile
from sayso.data.tables.states import ROWS_SEARCHED, filled_width, find_header, named_header
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text
from sayso.errors import InvalidRequestError

DELIMITERS = {"csv": ",", "tsv": "\t"}

_CANDIDATES = ",;\t|"
_CHARACTERS_SNIFFED = 4096
_LINES_TRIED = 500
# What a spreadsheet would run. Apostrophes in front count too, so that escaping can be undone exactly.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*(?!-\d+(?:\.\d+)?\Z)[-=+@])")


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
        if self._dialect.delimiter == "\t" and not self._is_quoted_throughout():
            # Many programs write TSV with no quoting, and a quote is then a character like any other.
            self._dialect = replace(self._dialect, has_quotes=False)
        first = [cells for _, cells in islice(self._records(), ROWS_SEARCHED)]
        self._header_index = find_header(first, wanted)
        header = first[self._header_index] if first else []
        self._header_width = len(header)
        width = max((len(cells) for _, cells in islice(self._records(), self._header_index, None)), default=0)
        self.columns = header + [""] * (width - len(header))

    def rows(self) -> Iterator[Row]:
        width, empty_lines = len(self.columns), []
        for number, cells in islice(self._records(), self._header_index + 1, None):
            if not cells:
                empty_lines.append(number)  # They are rows only if another follows.
                continue
            if empty_lines:
                yield from (Row(empty, [""] * width) for empty in empty_lines)
                empty_lines.clear()
            problem = None
            if len(cells) > self._header_width and filled_width(cells) > self._header_width:
                problem = (
                    f"the row has {filled_width(cells)} cells, but the header has {self._header_width}. "
                    f"Put text that has a {self._dialect.delimiter!r} in quotes, or name every column."
                )
            yield Row(number, cells + [""] * (width - len(cells)), problem)

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        lines = ([*row.cells, *map(defused, added)] for row, added in rows)
        header = [*self.columns, *(defused(column.name) for column in columns)]
        # Where no delimiter was seen, none was learnt.
        delimiter = self._dialect.delimiter if len(self.columns) > 1 else DELIMITERS[self.format]
        write_delimited(file, header, lines, delimiter, with_mark=self._input.encoding != "utf-8")

    def as_added(self, cell: object) -> object:
        return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell

    def _is_quoted_throughout(self) -> bool:
        try:
            return all(True for _ in _reader(self._input.lines(), self._dialect, strict=True))
        except csv.Error:
            return False

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        # Not strictly, one stray quote would swallow the rows after it.
        reader, number = _reader(self._input.lines(), self._dialect, strict=True), 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequestError(
                f"{self.place(number)}: a quote is out of place ({error}). "
                'Put the whole cell in quotes, and write each quote inside it twice: "a ""b"" c".'
            ) from None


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
