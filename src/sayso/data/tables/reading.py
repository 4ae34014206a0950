"""Opens a table in whichever format it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.data.tables.delimited import DelimitedTable
from sayso.data.tables.input_file import InputFile, open_input
from sayso.data.tables.json_lines import JsonLinesTable
from sayso.data.tables.states import StateNames, as_names
from sayso.data.tables.table import Format, Table
from sayso.errors import InvalidRequestError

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
    with open_input(path, encoding) as input_file:
        format = _format(input_file, path)
        if sheet is not None and format != "xlsx":
            raise InvalidRequestError(f"{input_file.name} is not a workbook, so it has no sheets. Leave --sheet out.")
        match format:
            case "xlsx":
                from sayso.data.tables.workbook import WorkbookTable

                yield WorkbookTable(input_file, sheet, as_names(state))
            case "parquet":
                from sayso.data.tables.parquet import ParquetTable

                yield ParquetTable(input_file)
            case "jsonl":
                yield JsonLinesTable(input_file)
            case _:
                yield DelimitedTable(input_file, format, as_names(state))


def _format(input_file: InputFile, path: Path) -> Format:
    with input_file.binary() as file:
        start = file.read(4)
    if not start:
        raise InvalidRequestError(f"{input_file.name} is empty. Check whatever wrote it.")
    for signature, problem in _UNREADABLE.items():
        if start.startswith(signature):
            raise InvalidRequestError(f"{input_file.name} {problem}")
    if known := SUFFIXES.get(path.suffix.lower()) or _SIGNATURES.get(start):
        return known
    first_line = next((line.strip() for line in input_file.lines() if line.strip()), "")
    return "jsonl" if first_line.startswith(("{", "[")) else "csv"
