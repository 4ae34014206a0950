"""Parquet, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby, islice
from typing import IO, Any, NamedTuple

from sayso.data.tables.input_file import InputFile
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text, distinct_names
from sayso.errors import InvalidRequestError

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


class _InBatch(NamedTuple):
    batch: Any
    position: int


class ParquetTable(Table):
    format = "parquet"

    def __init__(self, input_file: InputFile) -> None:
        self.name = input_file.name
        self._input = input_file
        with input_file.parsed_as("Parquet"), input_file.binary() as file:
            self._schema = pq.read_schema(file)
        self.columns = self._schema.names

    def rows(self) -> Iterator[Row]:
        start = 1
        with self._input.parsed_as("Parquet"), self._input.binary() as file:
            # Buffered, so that a large row group is not read whole.
            reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for batch in reader.iter_batches(_BATCH_ROWS, use_threads=False):
                columns = [column.to_pylist() for column in batch.columns]
                for index, cells in enumerate(zip(*columns, strict=True)):
                    yield Row(start + index, cells, original=_InBatch(batch, index))
                start += len(batch)

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """The original columns go through as Arrow holds them, so their types stay the same."""
        schema = pa.schema([*self._schema, *_schema(columns)], self._schema.metadata)
        with pq.ParquetWriter(file, schema) as writer:
            for _, group in groupby(rows, key=lambda pair: id(pair[0].original.batch)):
                originals, added = zip(*((row.original, cells) for row, cells in group), strict=True)
                batch = originals[0].batch
                if len(originals) < len(batch):
                    batch = pa.concat_batches([batch.slice(each.position, 1) for each in originals])
                arrays = [*batch.columns, *_arrays(columns, added)]
                writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))


def typed_columns(table: Table) -> list[Column]:
    """A column keeps the type that its cells share. One of mixed types becomes text."""
    kinds: list[set[type]] = [set() for _ in table.columns]
    for row in table.rows():
        for seen, cell in zip(kinds, row.cells, strict=True):
            if cell is not None:
                seen.add(str if isinstance(cell, int) and abs(cell) > _LARGEST_EXACT else type(cell))
    return [Column(name, _shared_type(seen)) for name, seen in zip(table.columns, kinds, strict=True)]


def _shared_type(seen: set[type]) -> type:
    if seen == {int, float}:
        return float
    return seen.pop() if len(seen) == 1 and seen <= _TYPES.keys() else str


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
