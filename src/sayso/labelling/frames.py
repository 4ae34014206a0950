"""`label_frame`: a pandas or polars frame in, and the same kind out."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, Unpack

from sayso.errors import InvalidRequestError
from sayso.labelling.job import JobOptions, open_job
from sayso.questions import QuestionsInput
from sayso.tables.states import StateColumns, StateNames
from sayso.tables.table import Column, Row, Table

Frame = TypeVar("Frame")


def label_frame(
    frame: Frame, questions: QuestionsInput | None = None, *, state: StateNames = None, **options: Unpack[JobOptions]
) -> Frame:
    """As `label`, for a pandas or polars DataFrame. It gives a new frame, and warns if a row has an error."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(frame).__mro__}
    readers = [reader for library, reader in _READERS.items() if (library, "DataFrame") in kinds]
    if not readers:
        raise InvalidRequestError(f"got a {type(frame).__name__}. Give a pandas or polars DataFrame.", ("frame",))
    table = readers[0](frame, state)
    with open_job(table, questions, state, **options) as job:
        job.run()
        rows = [cells for _, cells in job.labelled_rows()]
        result = job.result()
    if result.failed:
        warnings.warn(f"{result.failed} of {result.rows} rows failed. The first: {result.errors[0]}", stacklevel=2)
    columns = {column: [cells[index] for cells in rows] for index, column in enumerate(job.columns.columns)}
    labelled: Frame = table.extended(len(rows), columns)
    return labelled


class _FrameTable(Table):
    """Only the state's columns are converted. Rows count from 0, as in the frame."""

    name = "the frame"

    def __init__(self, frame: Any, state: StateNames) -> None:
        self.frame = frame
        self.columns = list(map(str, frame.columns))
        self._read = {index: self.values(index) for index in StateColumns(self, state).indices}

    def rows(self) -> Iterator[Row]:
        for number in range(len(self.frame)):
            cells: list[object] = [None] * len(self.columns)
            for index, values in self._read.items():
                cells[index] = values[number]
            yield Row(number, cells)

    def values(self, index: int) -> Sequence[object]:
        raise NotImplementedError

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        raise NotImplementedError


class _Pandas(_FrameTable):
    def values(self, index: int) -> Sequence[object]:
        column = self.frame.iloc[:, index]
        # A list that came from Parquet is a numpy array here.
        values = (value.tolist() if hasattr(value, "tolist") else value for value in column)
        return [None if is_missing else value for value, is_missing in zip(values, column.isna(), strict=True)]

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        import pandas as pd  # type: ignore[import-untyped]

        types, start = {str: "string", bool: "boolean", float: "float64"}, self.frame.iloc[:rows]
        new = pd.DataFrame({name: pd.array(cells, types[kind]) for (name, kind), cells in columns.items()}, start.index)
        return pd.concat([start, new], axis=1)


class _Polars(_FrameTable):
    def values(self, index: int) -> Sequence[object]:
        return list(self.frame.to_series(index).to_list())

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        import polars as pl

        types = {str: pl.String, bool: pl.Boolean, float: pl.Float64}
        return self.frame.head(rows).hstack(
            [pl.Series(name, cells, types[kind]) for (name, kind), cells in columns.items()]
        )


_READERS = {"pandas": _Pandas, "polars": _Polars}
