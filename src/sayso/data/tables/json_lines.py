"""JSON Lines. The columns are the keys of its objects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from sayso.data.documents import unique_keys
from sayso.data.tables.input_file import InputFile
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text, distinct_names
from sayso.errors import InvalidRequestError, quote

_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=cell_text)


class JsonLinesTable(Table):
    format = "jsonl"
    unit = "line"

    def __init__(self, input_file: InputFile) -> None:
        self.name, self.notes = input_file.name, input_file.encoding_notes()
        self._input = input_file
        self.columns = list({key: None for _, _, record in self._lines() for key in record})

    def records(self) -> Iterator[dict[str, Any]]:
        return (record for _, _, record in self._lines())

    def rows(self) -> Iterator[Row]:
        for number, line, record in self._lines():
            yield Row(number, list(map(record.get, self.columns)), original=line)

    def _lines(self) -> Iterator[tuple[int, str, dict[str, Any]]]:
        for number, line in enumerate(self._input.lines(), 1):
            if line := line.strip():
                try:
                    record = _parse(line)
                except InvalidRequestError as error:
                    error.source = self.place(number)
                    raise
                yield number, line, record

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """Adds to the text of each line, so that its numbers, escapes and absent keys stay as they were."""
        names = [column.name for column in columns]
        for row, added in rows:
            start = row.original[:-1].rstrip()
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
