"""The XML files inside a workbook. Names match in any namespace, since the strict format has its own."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple, Self
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries

MOST_ROWS = 1_048_576
MOST_COLUMNS = 16_384

Element = Any


class Area(NamedTuple):
    """A range of cells, counted from 1, with both ends included."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, reference: str) -> Self:
        left, top, right, bottom = range_boundaries(reference)
        return cls(left or 1, top or 1, right or MOST_COLUMNS, bottom or MOST_ROWS)

    def __str__(self) -> str:
        return f"{cell_reference(self.left, self.top)}:{cell_reference(self.right, self.bottom)}"

    def overlaps(self, other: Self) -> bool:
        shares_columns = self.left <= other.right and other.left <= self.right
        return shares_columns and self.top <= other.bottom and other.top <= self.bottom


class Sheet(NamedTuple):
    title: str
    part: str
    is_visible: bool
    position: int


class Parts:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        [self.workbook_part] = self.related("", "officeDocument").values()
        self.workbook = self.parse(self.workbook_part)

    def parse(self, part: str) -> Element:
        return etree.fromstring(self._archive.read(part), etree.XMLParser(resolve_entities=False))

    def stream(self, part: str, tag: str) -> ElementStream:
        return ElementStream(self._archive, part, tag)

    def related(self, part: str, kind: str) -> dict[str, str]:
        """The parts of that kind to which `part` refers, by the id of the reference."""
        folder, name = posixpath.split(part)
        listing = self._names.get(posixpath.join(folder, "_rels", f"{name}.rels").lower())
        found = {}
        for relationship in self.stream(listing, "Relationship") if listing else ():
            if relationship.get("Type").endswith(f"/{kind}"):
                target = posixpath.normpath(posixpath.join("/", folder, unquote(relationship.get("Target"))))
                if stored := self._names.get(target.lstrip("/").lower()):
                    found[relationship.get("Id")] = stored
        return found

    def sheets(self) -> list[Sheet]:
        """Those with cells: a chart may be a sheet too."""
        parts, sheets = self.related(self.workbook_part, "worksheet"), []
        for position, sheet in enumerate(self.workbook.iterfind("{*}sheets/{*}sheet")):
            reference = next(value for name, value in sheet.attrib.items() if name.endswith("}id"))
            if reference in parts:
                is_visible = sheet.get("state", "visible") == "visible"
                sheets.append(Sheet(sheet.get("name"), parts[reference], is_visible, position))
        return sheets

    def has_setting(self, element: str, name: str) -> bool:
        return any(each.get(name) in ("1", "true") for each in self.workbook.iterfind(f"{{*}}{element}"))


class ElementStream:
    """Gives each element with a tag, and then drops it. Afterwards, `outline` is the part without them."""

    outline: Element

    def __init__(self, archive: ZipFile, part: str, tag: str) -> None:
        self._archive, self._part, self._tag = archive, part, f"{{*}}{tag}"

    def __iter__(self) -> Iterator[Element]:
        with self._archive.open(self._part) as file:
            parser: Any = etree.iterparse(file, tag=self._tag, resolve_entities=False)
            for _, element in parser:
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        self.outline = parser.root
        etree.strip_elements(self.outline, self._tag)


def numbered_rows(stream: ElementStream) -> Iterator[tuple[int, Element]]:
    """A row that gives no number follows the one before it."""
    number = 0
    for row in stream:
        number = int(row.get("r") or number + 1)
        yield number, row


def numbered_cells(row: Element) -> Iterator[tuple[int, Element]]:
    column = 0
    for cell in row.iterchildren("{*}c"):
        reference = cell.get("r")
        column = column_index_from_string(reference.rstrip("0123456789")) if reference else column + 1
        yield column, cell


def cell_reference(column: int, row: int) -> str:
    return f"{get_column_letter(column)}{row}"
