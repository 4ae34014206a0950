"""Opens a table in whichever format it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.errors import InvalidRequestError
from sayso.tables.delimited import DelimitedTable
from sayso.tables.json_lines import JsonLinesTable
from sayso.tables.source import Source, open_source
from sayso.tables.states import StateNames, as_names
from sayso.tables.table import Format, Table

SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}

_SIGNATURES: dict[bytes, Format] = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old workbook, or one with a password. Save it as .xlsx, with no password.",
    b"\x1f\x8b": "is compressed. Unpack it first, or pipe it in through gunzip.",
}


@contextmanager
def open_table(
    path: Path, state: StateNames = None, sheet: str | None = None, encoding: str | None = None
) -> Iterator[Table]:
    """`-` is standard input. The header, and failing a `sheet` the sheet, is the one that has the `state` columns."""
    with open_source(path, encoding) as source:
        format = _format(source, path)
        if sheet is not None and format != "xlsx":
            raise InvalidRequestError(f"{source.name} is not a workbook, so it has no sheets. Leave --sheet out.")
        match format:
            case "xlsx":
                from sayso.tables.workbook import WorkbookTable

                yield WorkbookTable(source, sheet, as_names(state))
            case "parquet":
                from sayso.tables.parquet import ParquetTable

                yield ParquetTable(source)
            case "jsonl":
                yield JsonLinesTable(source)
            case _:
                yield DelimitedTable(source, format, as_names(state))


def _format(source: Source, path: Path) -> Format:
    with source.binary() as file:
        start = file.read(4)
    if not start:
        raise InvalidRequestError(f"{source.name} is empty. Check whatever wrote it.")
    for signature, problem in _UNREADABLE.items():
        if start.startswith(signature):
            raise InvalidRequestError(f"{source.name} {problem}")
    if known := SUFFIXES.get(path.suffix.lower()) or _SIGNATURES.get(start):
        return known
    first_line = next((line.strip() for line in source.lines() if line.strip()), "")
    return "jsonl" if first_line.startswith(("{", "[")) else "csv"
