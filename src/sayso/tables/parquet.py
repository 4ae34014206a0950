"""Parquet, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from typing import IO, Any

from sayso.errors import InvalidRequestError
from sayso.tables.source import Source
from sayso.tables.table import Cells, Column, Row, Table, cell_text, distinct_names

try:
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]
except ImportError:
    raise InvalidRequestError("Parquet needs pyarrow. In sayso's folder, run: pip install '.[parquet]'") from None

_BATCH_ROWS = 4096
_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}
_LARGEST_EXACT = 2**53


class ParquetTable(Table):
    format = "parquet"

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._source = source
        with source.parsed_as("Parquet"), source.binary() as file:
            self._schema = pq.read_schema(file)
        self.columns = self._schema.names
        self._last_batch: Any = None

    def rows(self) -> Iterator[Row]:
        start = 1
        with self._source.parsed_as("Parquet"), self._source.binary() as file:
            # Buffered, so that a large row group is not read whole.
            reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for batch in reader.iter_batches(_BATCH_ROWS, use_threads=False):
                self._last_batch = batch
                columns = [column.to_pylist() for column in batch.columns]
                yield from (Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True), start))
                start += len(batch)

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """The original columns go through as Arrow holds them, so their types stay the same."""
        schema, rest = pa.schema([*self._schema, *_schema(columns)], self._schema.metadata), iter(rows)
        with pq.ParquetWriter(file, schema) as writer:
            for first in rest:
                batch = self._last_batch
                added = [cells for _, cells in chain([first], islice(rest, len(batch) - 1))]
                arrays = [*batch.slice(0, len(added)).columns, *_arrays(columns, added)]
                writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))


def typed_columns(table: Table) -> list[Column]:
    """A column keeps the type that its cells share. One of mixed types becomes text."""
    kinds: list[set[type]] = [set() for _ in table.columns]
    for row in table.rows():
        for seen, cell in zip(kinds, row.cells, strict=True):
            if cell is not None:
                seen.add(str if isinstance(cell, int) and abs(cell) > _LARGEST_EXACT else type(cell))
    shared = [float if seen == {int, float} else seen.pop() if len(seen) == 1 else str for seen in kinds]
    return [Column(name, kind if kind in _TYPES else str) for name, kind in zip(table.columns, shared, strict=True)]


def write_parquet(file: IO[bytes], columns: Sequence[Column], rows: Iterable[Cells]) -> None:
    schema, rest = _schema(columns), iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while batch := list(islice(rest, _BATCH_ROWS)):
            writer.write_batch(pa.RecordBatch.from_arrays(_arrays(columns, batch), schema=schema))


def _schema(columns: Sequence[Column]) -> Any:
    names = distinct_names(column.name for column in columns)
    return pa.schema([(name, _TYPES[column.kind]) for name, column in zip(names, columns, strict=True)])


def _arrays(columns: Sequence[Column], rows: Sequence[Cells]) -> list[Any]:
    return [
        pa.array(list(map(_encoded, cells)) if column.kind is str else cells, _TYPES[column.kind])
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True)
    ]


def _encoded(cell: object) -> bytes | None:
    return None if cell is None else cell_text(cell).encode(errors="backslashreplace")
