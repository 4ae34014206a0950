"""`label` and `label_frame`: a file or a data frame in, and a copy out with the answers beside each row."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

from sayso.core.questions import QuestionsInput
from sayso.data.tables.formats import STDOUT, Destination, open_table, refuse_overwriting
from sayso.data.tables.states import StateColumns, StateNames
from sayso.data.tables.table import Column, Format, Row, Table
from sayso.errors import InvalidRequestError
from sayso.labelling.job import LabellingJob
from sayso.labelling.options import JobOptions, Review
from sayso.labelling.results import LabelResult
from sayso.labelling.review import ReviewWriter


def label(
    data: str | os.PathLike[str],
    questions: QuestionsInput | None,
    output: str | os.PathLike[str],
    *,
    state: StateNames = None,
    sheet: str | None = None,
    encoding: str | None = None,
    format: Format | None = None,
    review: Review | None = None,
    partial: bool = False,
    **options: Unpack[JobOptions],
) -> LabelResult:
    """Answer `questions` about the `state` columns of each row, and write the table with the answers to `output`.

    A call that was interrupted carries on where it left off. With `partial`, nothing is computed: what is finished
    is written. docs/label.md has the rest.
    """
    source, target = Path(data).expanduser(), Path(output).expanduser()
    if partial and (review or options.get("fresh")):
        raise InvalidRequestError("it only writes what is finished. Leave out review and fresh.", ("partial",))
    if store := options.get("store"):
        refuse_overwriting(Path(store), [source])
    with open_table(source, state, sheet, encoding) as table, ExitStack() as resources:
        job = LabellingJob(table, questions, state, options, resources)
        taken = [source, job.runner.store.path, *job.correction_files]
        format = format or implied_format(table.format, source, target)
        destination = Destination.of(target, format, taken, table.permissions)
        destination.check_capacity(table, job.limit, job.columns.columns)
        reviewer = ReviewWriter(review, job, [*taken, target]) if review else None
        job.run(compute=not partial)
        destination.write_extended(table, job.columns.columns, job.labelled_rows())
        return job.result(reviewer.write()) if reviewer else job.result()


def implied_format(format: Format | None, source: Path, target: Path) -> Format | None:
    """For a copy of a table in that `format`. None leaves it to the ending of the target's name."""
    endings = source.suffix.lower(), target.suffix.lower()
    if endings == (".xlsm", ".xlsx"):
        raise InvalidRequestError(f"{source.name} has macros, so Excel would not open {target.name}. End it in .xlsm.")
    if target == STDOUT:
        return "csv" if format in ("xlsx", "parquet") else format
    return format if endings[0] == endings[1] else None


def label_frame[Frame](
    frame: Frame, questions: QuestionsInput | None = None, *, state: StateNames = None, **options: Unpack[JobOptions]
) -> Frame:
    """As `label`, for a pandas or polars DataFrame. It gives a new frame, and warns if a row has an error."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(frame).__mro__}
    readers = [reader for library, reader in _READERS.items() if (library, "DataFrame") in kinds]
    if not readers:
        raise InvalidRequestError(f"got a {type(frame).__name__}. Give a pandas or polars DataFrame.", ("frame",))
    table = readers[0](frame, state)
    with ExitStack() as resources:
        job = LabellingJob(table, questions, state, options, resources)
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

    def first_rows(self, count: int) -> list[Row]:
        columns = [self.values(index, count) for index in range(len(self.columns))]
        return [Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True))]

    def values(self, index: int, count: int | None = None) -> Sequence[object]:
        raise NotImplementedError

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        raise NotImplementedError


class _Pandas(_FrameTable):
    def values(self, index: int, count: int | None = None) -> Sequence[object]:
        column = self.frame.iloc[:count, index]
        # A list that came from Parquet is a numpy array here.
        values = (value.tolist() if hasattr(value, "tolist") else value for value in column)
        return [None if is_missing else value for value, is_missing in zip(values, column.isna(), strict=True)]

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        import pandas as pd  # type: ignore[import-untyped]

        types, start = {str: "string", bool: "boolean", float: "float64"}, self.frame.iloc[:rows]
        new = pd.DataFrame({name: pd.array(cells, types[kind]) for (name, kind), cells in columns.items()}, start.index)
        return pd.concat([start, new], axis=1)


class _Polars(_FrameTable):
    def values(self, index: int, count: int | None = None) -> Sequence[object]:
        return list(self.frame.to_series(index)[:count].to_list())

    def extended(self, rows: int, columns: dict[Column, list[object]]) -> Any:
        import polars as pl

        types = {str: pl.String, bool: pl.Boolean, float: pl.Float64}
        return self.frame.head(rows).hstack(
            [pl.Series(name, cells, types[kind]) for (name, kind), cells in columns.items()]
        )


_READERS = {"pandas": _Pandas, "polars": _Polars}
