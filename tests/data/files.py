"""Making tables, and reading them as a job does."""

import zipfile

import openpyxl

from sayso.data.tables.formats import Destination, open_table
from sayso.data.tables.states import StateColumns
from sayso.data.tables.table import Column

NEW = [Column("answer", str), Column("sure", bool), Column("share", float)]


def states(path, state="review", **options):
    with open_table(path, state, **options) as table:
        return list(map(StateColumns(table, state).state, table.rows()))


def cells(path):
    with open_table(path) as table:
        return [table.columns, *(list(row.cells) for row in table.rows())]


def extend(source, target, added=("x", True, 0.5), state=None, **options):
    with open_table(source, state, **options) as table:
        Destination.of(target, None, [source]).write_extended(table, NEW, ((row, added) for row in table.rows()))
    return target


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def problems(path, state="review"):
    with open_table(path, state) as table:
        return list(map(StateColumns(table, state).problem, table.rows()))


def rewritten(path, *replacements):
    """Edits a workbook's XML, for what openpyxl does not write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in content for content in parts.values()), old
        parts = {name: content.replace(old, new) for name, content in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path
