import datetime as dt
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
from lxml import etree
from openpyxl.worksheet.table import Table

from sayso import InvalidRequestError, Review, label
from sayso.data.tables.formats import Destination, open_table
from tests.data.files import NEW, cells, extend, problems, rewritten, saved, states, workbook
from tests.support.labelling import STATES, read_csv, write_states

ROWS = [["id", "review"], [1, "late"], [2, "fine"], [3, "broken"]]
TEXTS = ["late", "fine", "broken"]
HEADINGS = ["answer", "sure", "share"]


def as_table(sheet):
    sheet.add_table(Table(displayName="Reviews", ref="A1:B4"))


def with_totals(sheet):
    sheet.append(["=SUBTOTAL(109,Reviews[id])", "Total"])
    sheet.add_table(Table(displayName="Reviews", ref="A1:B5", totalsRowCount=1))


def with_a_note_beside(sheet):
    as_table(sheet)
    sheet["D3"] = "Ask Ann"


def with_a_note_far_off(sheet):
    as_table(sheet)
    sheet["H3"] = "Ask Ann"


def filtered(sheet):
    sheet.auto_filter.ref = "A1:B4"
    sheet.append(["=SUM(A2:A4)", "Total"])


def merged(sheet):
    for row in range(1, 5):
        sheet.merge_cells(f"B{row}:D{row}")


def hidden(sheet):
    sheet.column_dimensions.group("C", "XFD", hidden=True, outline_level=0)


def with_stray_cells(sheet):
    sheet["XFD2"] = "x"


# How the sheet is laid out, the first column of answers, and the range that is then sorted as one.
LAYOUTS = [
    (as_table, 3, "A1:E4"),
    (with_totals, 3, "A1:E5"),
    (with_a_note_beside, 5, "A1:G4"),
    (with_a_note_far_off, 3, "A1:E4"),
    (filtered, 3, "A1:E4"),
    (merged, 5, None),
    (hidden, 3, None),
]


def laid_out(path, arrange):
    book = openpyxl.load_workbook(workbook(path, data=ROWS))
    arrange(book.active)
    book.save(path)
    return path


@pytest.mark.parametrize(("arrange", "first", "area"), [*LAYOUTS, (with_stray_cells, 3, None)])
def test_answers_are_visible_and_inside_the_range(tmp_path, arrange, first, area):
    source = laid_out(tmp_path / "in.xlsx", arrange)
    assert states(source) == TEXTS
    sheet = openpyxl.load_workbook(extend(source, tmp_path / "out.xlsx", state="review")).active
    written = sheet.iter_rows(min_col=first, max_col=first + 2, max_row=5, values_only=True)
    assert list(map(list, written)) == [HEADINGS, *[["x", True, 0.5]] * 3, [None] * 3]
    assert not any(each.hidden and each.min < first + 3 for each in sheet.column_dimensions.values())
    assert next((table.ref for table in sheet.tables.values()), sheet.auto_filter.ref) == area
    for table in sheet.tables.values():
        assert table.column_names == [cell.value for cell in sheet[table.ref][0]]
    for row in openpyxl.load_workbook(source).active.iter_rows():
        assert all(sheet[cell.coordinate].value == cell.value for cell in row if cell.value)


def test_a_table_that_cannot_grow_is_refused_before_the_work(tmp_path):
    def side_by_side(sheet):
        as_table(sheet)
        sheet["D1"], sheet["D2"] = "city", "Rome"
        sheet.add_table(Table(displayName="Cities", ref="D1:D2"))

    refused = pytest.raises(InvalidRequestError, match=r"D1:D2 is in the way\. Insert 3 empty columns")
    with open_table(laid_out(tmp_path / "in.xlsx", side_by_side), "review") as table, refused:
        Destination.of(tmp_path / "out.xlsx", None, []).check_capacity(table, None, NEW)


def test_a_cell_without_a_value_fails_its_row_and_is_not_lost(words_fit, tmp_path):
    rows = [["review", "total"], ["=) Great", 1], ["#N/A", 2], [STATES[0], "=1+1"], [STATES[1], "#DIV/0!"]]
    source = workbook(tmp_path / "in.xlsx", only=rows)
    result = label(source, None, tmp_path / "out.csv", state="review", fitted=words_fit)
    written = read_csv(tmp_path / "out.csv")
    assert [[row["review"], row["total"]] for row in written] == [list(map(str, row)) for row in rows[1:]]
    assert (result.failed, result.answered, result.state_columns) == (2, 2, ["review"])
    assert written[0]["error"].startswith("the cell A2 holds the formula '=) Great', which was never computed")
    assert written[1]["error"].startswith("the cell A3 holds the spreadsheet error #N/A")


@pytest.mark.parametrize(
    ("stored", "state", "is_problem"),
    [
        ('<c r="A3"><f>A2</f><v>0</v></c>', "=A2", True),
        ('<c r="A3"><f t="shared" si="0"/></c>', "=B3", True),
        ('<c r="A3" t="str"><f>A2</f><v></v></c>', None, False),
        ('<c r="A3" t="str"><f>A2</f><v>late</v></c>', "late", False),
    ],
)
def test_a_placeholder_is_told_from_a_computed_value(tmp_path, stored, state, is_problem):
    path = workbook(tmp_path / "in.xlsx", only=[["review", "id"], ["=B2", 1], ["=A2", 2]])
    first = "<f>B2</f>", '<f t="shared" si="0" ref="A2:A3">B2</f>'
    rewritten(path, ('<c r="A3"><f>A2</f><v></v></c>', stored), first)
    assert (states(path)[1], bool(problems(path)[1])) == (state, is_problem)


STRICT = [
    ("schemas.openxmlformats.org/spreadsheetml/2006/main", "purl.oclc.org/ooxml/spreadsheetml/main"),
    (
        "schemas.openxmlformats.org/officeDocument/2006/relationships",
        "purl.oclc.org/ooxml/officeDocument/relationships",
    ),
]
RUNS = '<is><r><t>la</t></r><r><t>te</t></r><rPh sb="0" eb="1"><t>reading</t></rPh></is>'


@pytest.mark.parametrize(
    "replacements",
    [
        STRICT,
        [('<c r="A2"', '<c s="" r="A2"')],
        [('<c r="A2"', '<c s="99" r="A2"')],
        [(' r="A2"', ""), (' r="B2"', ""), ('<row r="2"', "<row")],
        [("<is><t>late</t></is>", RUNS)],
        [('ref="A1:B4"', 'ref="A1"')],
    ],
)
def test_a_workbook_is_read_and_extended_whatever_wrote_it(tmp_path, replacements):
    source = rewritten(workbook(tmp_path / "in.xlsx", only=ROWS), *replacements)
    assert cells(extend(source, tmp_path / "out.xlsx")) == [
        ROWS[0] + HEADINGS,
        *([*row, "x", True, 0.5] for row in ROWS[1:]),
    ]


def test_a_stray_cell_at_the_sheets_end_adds_one_row(tmp_path):
    source = laid_out(tmp_path / "in.xlsx", lambda sheet: sheet.cell(1_048_576, 1, "x"))
    assert states(source) == states(extend(source, tmp_path / "out.xlsx")) == [*TEXTS, None]


def test_dates_and_times_survive_a_new_workbook(tmp_path):
    row = [dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5), dt.time(6, 7), dt.timedelta(hours=30), "<a & b>"]
    Destination.of(path := tmp_path / "out.xlsx", None, []).write([NEW[0]] * 5, [((), row)])
    assert cells(path)[1] == row
    assert [cell.value for cell in openpyxl.load_workbook(path).active[2]][1:] == row[1:]


KILLED_WHILE_WRITING = """
import os, pathlib, sys
from sayso.data.tables.formats import Destination, open_table
from sayso.data.tables.table import Column

def rows(table):
    yield from ((row, ["x"]) for row in table.rows())
    os.kill(os.getpid(), 9)

with open_table(pathlib.Path(sys.argv[1])) as table:
    Destination.of(pathlib.Path(sys.argv[2]), None, []).write_extended(table, [Column("answer", str)], rows(table))
"""


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
def test_a_killed_writer_leaves_no_rows_in_the_temporary_folder(tmp_path, name):
    extend(write_states(tmp_path / "in.csv", STATES * 10), tmp_path / "in.xlsx")
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / name, tmp_path / "out.xlsx"]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}).returncode == -signal.SIGKILL
    assert list(temporary.iterdir()) == []


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize("room", [100, 3000, 20_000])
def test_a_full_disk_keeps_the_earlier_workbook(tmp_path, name, room):
    extend(write_states(tmp_path / "in.csv", STATES), tmp_path / "in.xlsx")
    output, limits = saved(tmp_path / "out.xlsx", "earlier"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InvalidRequestError, match=r"^cannot write .*out\.xlsx: File too large\. Make room"):
            extend(tmp_path / name, output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (output.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 3)


def test_what_a_job_writes_is_as_private_as_its_input(words_fit, tmp_path):
    (source := write_states(tmp_path / "in.csv", STATES[:5])).chmod(0o600)
    output, review = tmp_path / "out.csv", tmp_path / "review.xlsx"
    label(source, None, output, fitted=words_fit, review=Review(review))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (output, review)] == [0o600] * 2


PEAK_MEMORY = """
import pathlib, re, sys
from tests.data.files import extend

extend(pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), state="review")
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def peak_memory(source, output):
    command = [sys.executable, "-c", PEAK_MEMORY, source, output]
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


@pytest.fixture(scope="module")
def libreoffice(tmp_path_factory):
    """Opens files in LibreOffice, and saves them in another folder in some format."""
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice's soffice on the PATH")
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('profile').as_uri()}"

    def save_as(suffix, *paths):
        folder = tmp_path_factory.mktemp("saved")
        command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", folder, *paths]
        subprocess.run(command, check=True, capture_output=True, timeout=300)
        return [folder / f"{path.stem}.{suffix}" for path in paths]

    return save_as


def seen_in(path):
    """The text of the cells that are in view, by row, and the ranges that are sorted as one, in an .ods file."""
    with zipfile.ZipFile(path) as archive:
        root = etree.fromstring(archive.read("content.xml"))

    def attribute(element, name):
        return element.get(f"{{{root.nsmap['table']}}}{name}")

    def repeated(elements):
        return [each for each in elements for _ in range(int(attribute(each, "number-columns-repeated") or 1))]

    is_shown = [attribute(column, "visibility") is None for column in repeated(root.iter("{*}table-column"))]
    rows = [
        [
            text
            for cell, shown in zip(repeated(row), is_shown, strict=False)
            if shown and "covered" not in cell.tag and (text := "".join(cell.itertext()))
        ]
        for row in root.iter("{*}table-row")
    ]
    ranges = [attribute(each, "target-range-address") for each in root.iter("{*}database-range")]
    return rows, [each.replace("data.", "") for each in ranges]


@pytest.mark.slow
@pytest.mark.parametrize("saved_by_libreoffice", [False, True])
def test_libreoffice_shows_the_answers_inside_the_range(libreoffice, tmp_path, saved_by_libreoffice):
    sources = [laid_out(tmp_path / f"{arrange.__name__}.xlsx", arrange) for arrange, _, _ in LAYOUTS]
    if saved_by_libreoffice:
        sources = libreoffice("xlsx", *sources)
    assert list(map(states, sources)) == [TEXTS] * len(LAYOUTS)
    outputs = [extend(source, tmp_path / f"out_{source.name}", state="review") for source in sources]
    for opened, (_, _, area) in zip(libreoffice("ods", *outputs), LAYOUTS, strict=True):
        rows, ranges = seen_in(opened)
        assert rows[0][-3:] == HEADINGS, opened.name
        assert [row for row in rows if "x" in row][2] == ["3", "broken", "x", "TRUE", "0.5"], opened.name
        assert ranges == ([area] if area else []), opened.name


@pytest.mark.slow
def test_what_libreoffice_saves_is_read(libreoffice, tmp_path):
    row = ["007", "=1+1", " Très\nbien ", dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5), True, 1.5]
    columns = [NEW[0]._replace(name=name) for name in "abcdefg"]
    Destination.of(new := tmp_path / "new.xlsx", None, []).write(columns, [((), row)])
    formulas = workbook(tmp_path / "formulas.xlsx", only=[["review"], ['="la"&"te"'], ["=1-1"], ["=NA()"]])
    new, computed = libreoffice("xlsx", new, formulas)
    assert cells(new) == [list("abcdefg"), row]
    assert (states(computed)[:2], list(map(bool, problems(computed)))) == (["late", "0"], [False, False, True])
    for suffix in ("ods", "xls"):
        with pytest.raises(InvalidRequestError, match=r"ave it as \.xlsx"):
            states(*libreoffice(suffix, formulas))


@pytest.mark.slow
def test_ten_times_the_rows_take_little_more_memory(libreoffice, tmp_path):
    peaks = []
    for count in (10_000, 100_000):
        lines = (f"{number},Review {number} {'of some length ' * 20}\n" for number in range(count))
        source = saved(tmp_path / "in.csv", "id,review\n" + "".join(lines))
        [with_shared_texts] = libreoffice("xlsx", source)
        peaks.append([peak_memory(each, tmp_path / "out.xlsx") for each in (source, with_shared_texts)])
    assert all(large < 1.25 * small for small, large in zip(*peaks, strict=True))
