"""JSON Lines. The columns are the keys of its objects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from sayso.documents import unique_keys
from sayso.errors import InvalidRequestError, quote
from sayso.tables.source import Source
from sayso.tables.table import Cells, Column, Row, Table, cell_text, distinct_names

_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=cell_text)


class JsonLinesTable(Table):
    format = "jsonl"
    unit = "line"

    def __init__(self, source: Source) -> None:
        self.name, self.notes = source.name, source.encoding_notes()
        self._source = source
        self.columns = list({key: None for _, record in self.records() for key in record})
        self._last_line = ""

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._source.lines(), 1):
            if line := line.strip():
                self._last_line = line
                try:
                    record = _parse(line)
                except InvalidRequestError as error:
                    error.source = self.place(number)
                    raise
                yield number, record

    def rows(self) -> Iterator[Row]:
        return (Row(number, list(map(record.get, self.columns))) for number, record in self.records())

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """Adds to the text of each line, so that its numbers, escapes and absent keys stay as they were."""
        names = [column.name for column in columns]
        for _, added in rows:
            start = self._last_line[:-1].rstrip()
            rest = _ENCODER.encode(dict(zip(names, added, strict=True)))[1:]
            _write_line(file, f"{start}{'' if start == '{' else ', '}{rest}")


def write_json_lines(file: IO[bytes], names: Sequence[str], rows: Iterable[Cells]) -> None:
    keys = distinct_names(names)
    for cells in rows:
        record = dict(zip(keys, cells, strict=True))
        text = _ENCODER.encode(record)
        if "NaN" in text or "Infinity" in text:  # JSON has neither.
            text = _ENCODER.encode(json.loads(text, parse_constant=lambda name: None if name == "NaN" else name))
        _write_line(file, text)


def _write_line(file: IO[bytes], text: str) -> None:
    file.write(text.encode(errors="backslashreplace") + b"\n")


def _parse(line: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        reason = f"column {error.colno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidRequestError(f"{quote(line)} is not JSON ({reason}). Write one whole object a line.") from None
    if not isinstance(record, dict):
        raise InvalidRequestError(f"{quote(line)} is not an object. Write one whole object a line.")
    return record
