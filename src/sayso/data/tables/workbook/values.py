"""What a sheet's cells hold, as Python values."""

import re
import sqlite3
from collections.abc import Iterator
from datetime import datetime, time
from typing import NamedTuple

from openpyxl.formula.translate import Translator
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_datetime, is_timedelta_format
from openpyxl.utils.cell import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from sayso.data.tables.workbook.parts import Element, Parts, Sheet, cell_reference, numbered_cells, numbered_rows

# The formats that East Asian editions of Excel have built in for dates.
_LOCAL_DATE_FORMATS = dict.fromkeys([*range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd")
# Both ends are anchored alike: a range that grows from a fixed start is a running count, which rows of data have.
_TOTAL = re.compile(r"(?:SUM|AVERAGE|SUBTOTAL)\((?:\d+, ?)?\$?(?P<column>[A-Z]+)(\$?)\d+:\$?(?P=column)\2\d+\)")


class UncomputedFormula(str):
    """The text of a formula for which the workbook holds no value."""


class ErrorValue(str):
    """Such as #N/A."""


class SheetRow(NamedTuple):
    """`cells` has those that are not empty, by column. A row `is_total` if it sums up one of its own columns."""

    number: int
    cells: dict[int, object]
    is_total: bool = False


class _NumberFormat(NamedTuple):
    is_date: bool = False
    is_day: bool = False
    is_duration: bool = False
    padded_digits: int = 0

    @classmethod
    def of(cls, code: str) -> _NumberFormat:
        padded_digits = len(code) if re.fullmatch("00+", code) else 0
        return cls(is_date_format(code), is_datetime(code.lower()) == "date", is_timedelta_format(code), padded_digits)


class CellReader:
    """The texts that a workbook's cells share go to `scratch`, so that memory does not grow with them."""

    outline: Element

    def __init__(self, parts: Parts, scratch: sqlite3.Connection) -> None:
        self._parts, self._scratch = parts, scratch
        self._epoch = MAC_EPOCH if parts.has_setting("workbookPr", "date1904") else WINDOWS_EPOCH
        # XlsxWriter, and so pandas, stores 0 for every formula, and asks the spreadsheet to compute them on opening.
        self._placeholders = ("", "0") if parts.has_setting("calcPr", "fullCalcOnLoad") else ("",)
        self._formats = _number_formats(parts)
        self._shared_formulas: dict[str, tuple[str, str]] = {}
        scratch.execute("CREATE TABLE texts (position INTEGER PRIMARY KEY, text TEXT)")
        for part in parts.related(parts.workbook_part, "sharedStrings").values():
            scratch.executemany("INSERT INTO texts VALUES (?, ?)", enumerate(map(_text, parts.stream(part, "si"))))

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """Those that are not empty. After the last, `outline` is the sheet's XML without its rows."""
        stream = self._parts.stream(sheet.part, "row")
        for number, row in numbered_rows(stream):
            cells, is_total = dict[int, object](), False
            for column, cell in numbered_cells(row):
                children = {child.tag.rpartition("}")[2]: child for child in cell.iterchildren("{*}*")}
                if (formula := children.get("f")) is not None:
                    text = self._formula_text(formula, cell_reference(column, number))
                    total = _TOTAL.fullmatch(text[1:])
                    is_total |= total is not None and total["column"] == get_column_letter(column)
                    cells[column] = self._value(cell, children) if self._is_computed(cell) else UncomputedFormula(text)
                elif (value := self._value(cell, children)) != "":
                    cells[column] = value
            if cells:
                yield SheetRow(number, cells, is_total)
        self.outline = stream.outline

    def _is_computed(self, cell: Element) -> bool:
        stored = cell.findtext("{*}v")
        if cell.get("t") == "str":  # A formula may well give empty text.
            return stored is not None
        return cell.get("t") == "inlineStr" or (stored or "") not in self._placeholders

    def _formula_text(self, formula: Element, reference: str) -> str:
        """Of a formula that was filled down, only the first cell has the text."""
        text, group = f"={formula.text or ''}", formula.get("si")
        if group is not None and formula.text:
            self._shared_formulas[group] = text, reference
        elif group in self._shared_formulas and not self._is_computed(formula.getparent()):
            return str(Translator(*self._shared_formulas[group]).translate_formula(reference))
        return text

    def _value(self, cell: Element, children: dict[str, Element]) -> object:
        if "is" in children:
            return unescape(_text(children["is"]))
        if not (stored := children["v"].text if "v" in children else None):
            return ""
        number_format = self._formats.get(cell.get("s") or "0", _NumberFormat())
        match cell.get("t"):
            case "s":
                [text] = self._scratch.execute("SELECT text FROM texts WHERE position = ?", (int(stored),)).fetchone()
                return unescape(text)
            case "str" | "inlineStr":
                return unescape(stored)
            case "e":
                return ErrorValue(stored)
            case "b":
                return stored in ("1", "true")
            case "d":
                return _as_shown(from_ISO8601(stored), number_format)
        return self._number(stored, number_format)

    def _number(self, stored: str, number_format: _NumberFormat) -> object:
        number = int(stored) if stored.lstrip("-").isdigit() else float(stored)
        if number_format.is_date:
            try:
                return _as_shown(from_excel(number, self._epoch, number_format.is_duration), number_format)
            except OverflowError, ValueError:
                return number
        if number_format.padded_digits and isinstance(number, int):
            return str(number).zfill(number_format.padded_digits)  # A postcode or an id, shown as 007.
        return number


def _as_shown(moment: object, number_format: _NumberFormat) -> object:
    if number_format.is_day and isinstance(moment, datetime) and moment.time() == time():
        return moment.date()
    return moment


def _text(element: Element) -> str:
    """Joins the runs of a text in several fonts, and leaves out its guide to pronunciation."""
    return "".join(run.text or "" for run in element.iter("{*}t") if not run.getparent().tag.endswith("rPh"))


def _number_formats(parts: Parts) -> dict[str, _NumberFormat]:
    """By the number of a cell's style."""
    formats = {}
    for part in parts.related(parts.workbook_part, "styles").values():
        styles = parts.parse(part)
        codes = _LOCAL_DATE_FORMATS | dict(BUILTIN_FORMATS)
        for own in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(own.get("numFmtId"))] = own.get("formatCode", "")
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            formats[str(index)] = _NumberFormat.of(codes.get(int(style.get("numFmtId") or 0), "General"))
    return formats
