"""`label`: a file in, and a copy out with the answers beside each row."""

import os
from pathlib import Path
from typing import Unpack

from sayso.errors import InvalidRequestError
from sayso.labelling.job import JobOptions, open_job
from sayso.labelling.results import LabelResult
from sayso.labelling.review import Review, ReviewWriter
from sayso.questions import QuestionsInput
from sayso.tables.reading import open_table
from sayso.tables.states import StateNames
from sayso.tables.table import Format, Table
from sayso.tables.writing import STDOUT, Destination, refuse_overwriting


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
    with open_table(source, state, sheet, encoding) as table, open_job(table, questions, state, **options) as job:
        taken = [source, job.store.path]
        destination = Destination.of(target, format or _implied_format(table, source, target), taken)
        destination.check_capacity(table, job.limit, job.columns.columns)
        reviewer = ReviewWriter(review, job, [*taken, target]) if review else None
        job.run(compute=not partial)
        destination.write_extended(table, job.columns.columns, job.labelled_rows())
        return job.result(*([reviewer.write()] if reviewer else []))


def _implied_format(table: Table, source: Path, target: Path) -> Format | None:
    """None leaves it to the ending of the target's name."""
    endings = source.suffix.lower(), target.suffix.lower()
    if endings == (".xlsm", ".xlsx"):
        raise InvalidRequestError(f"{source.name} has macros, so Excel would not open {target.name}. End it in .xlsm.")
    if target == STDOUT:
        return "csv" if table.format in ("xlsx", "parquet") else table.format
    return table.format if endings[0] == endings[1] else None
