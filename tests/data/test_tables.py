import csv
import datetime as dt
import io
import json
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font, PatternFill

from sayso import InvalidRequestError
from sayso.data.tables.formats import Destination, open_table
from sayso.data.tables.table import distinct_names
from tests.data.files import NEW, cells, extend, saved, states, workbook

FORMATS = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
TEXTS = ["Très bien, merci", 'A "fine" café;\nvery good']
PLAIN = 'id,review\n007,"Très bien, merci"\n8,"A ""fine"" café;\nvery good"\n'


AS_SAVED = {
    "plain": PLAIN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": PLAIN.encode("utf-16"),
    "semicolons": 'id;review;price\n007;Très bien, merci;1,5\n8;"A ""fine"" café;\nvery good";2,5\n',
    "tabs": PLAIN.replace(',"', '\t"').replace("id,", "id\t"),
    "excel's hint": "sep=,\n" + PLAIN,
    "title": "Reviews, by month; 2024\n\n" + PLAIN,
    "title like the column": "Review\n" + PLAIN,
    "export details": "Exported,today\nBy,the shop\n\n" + PLAIN,
    "details as wide as the table": "Exported by,Ann\nFrom,the shop\n" + PLAIN,
    "other case": PLAIN.replace("review", " REVIEW "),
    "padded": PLAIN.replace(',"', ', "').replace("id,", "id, "),
    "blank lines at the end": PLAIN + "\n\n",
    "decomposed and spaced": PLAIN.replace("è", "e\u0300").replace("merci", "merci ").replace(" bien", "\xa0bien"),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, content):
    assert states(saved(tmp_path / "in.CSV", content)) == TEXTS


CODE_PAGES = {
    "cp1252": "café for £5",
    "cp1251": "Очень хороший товар",
    "cp1250": "Przesyłka dotarła za późno, proszę o zwrot pieniędzy",
    "cp1253": "Η παραγγελία δεν έφτασε ποτέ",  # noqa: RUF001
    "cp1256": "لم يصل الطلب في الوقت المحدد",
    "cp932": "二重に請求されました",
    "cp949": "배송이 너무 늦었습니다",
    "gb18030": "这个产品的质量非常好",
}


@pytest.mark.parametrize(("encoding", "text"), CODE_PAGES.items(), ids=CODE_PAGES)
def test_a_code_page_is_found_far_down_and_is_reported(tmp_path, text, encoding):
    path = saved(tmp_path / "in.csv", ("review\n" + "plain\n" * 40_000 + f'"{text}"\n').encode(encoding))
    assert states(path)[-1] == text
    with open_table(path) as table:
        assert encoding[2:] in table.notes[0]


def test_an_encoding_can_be_given(tmp_path):
    path = saved(tmp_path / "in.csv", "review\nZażółć\n".encode("cp1250"))
    assert states(path, encoding="cp1250") == ["Zażółć"]
    for encoding, message in [("utf-8", "is not utf-8 text, at"), ("klingon", "--encoding: got 'klingon'")]:
        with pytest.raises(InvalidRequestError, match=message):
            states(path, encoding=encoding)


def test_empty_rows_keep_their_place(tmp_path):
    assert states(saved(tmp_path / "in.csv", "id,review\n1,a\n\n,\n2, \n3\n4,b\n")) == ["a", *[None] * 4, "b"]


def test_one_column_may_have_bare_commas_and_a_tsv_bare_quotes(tmp_path):
    assert states(saved(tmp_path / "a.csv", "review\nGood, but slow\nBad, very\n")) == ["Good, but slow", "Bad, very"]
    raw = saved(tmp_path / "b.tsv", 'id\treview\n1\t"Great" sound\n2\t"unclosed\n3\tfine\n')
    assert states(raw) == ['"Great" sound', '"unclosed', "fine"]


def test_a_row_with_too_many_cells_is_flagged_and_kept_whole(tmp_path):
    path = saved(tmp_path / "in.csv", "id,review\n1,Good, but slow\n2,fine\n")
    with open_table(path, "review") as table:
        assert [bool(row.problem) for row in table.rows()] == [True, False]
    written = extend(path, tmp_path / "out.csv", state="review").read_text().splitlines()
    assert written[1:] == ["1,Good, but slow,x,true,0.5", "2,fine,,x,true,0.5"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,review\n", "no column 'review'. Its columns are 'id', 'text'"),
        ("a.csv", "Title\n\nid;text\n1;a\n2;b\n", "Its columns are 'id', 'text'"),
        ("a.csv", "Review,REVIEW\na,b\n", "2 columns named 'review'"),
        ("a.csv", 'id,review\n1,a\n2,"open\n3,c\n', "a.csv line 3: a quote is out of place"),
        ("a.csv", "", "a.csv is empty"),
        ("a.jsonl", '{"review": "a"}\n\n[1]\n', "a.jsonl line 3: .* not an object"),
        ("a.jsonl", '{"review": "a", "review": "b"}', "line 1: the key 'review' appears twice"),
        ("a.xlsx", "id,review\n", "cannot be read as a workbook"),
        ("a.parquet", "id,review\n", "cannot be read as Parquet"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, content, message):
    with pytest.raises(InvalidRequestError, match=message):
        states(saved(tmp_path / name, content))


def test_several_columns_give_an_object_that_is_the_same_in_every_format(tmp_path):
    book = workbook(tmp_path / "in.xlsx", only=[["Stars", "day", "review"], [5, dt.date(2024, 1, 2), None]])
    for suffix in FORMATS:
        found = states(extend(book, tmp_path / f"out.{suffix}"), ["review", "stars", "day"])
        assert [list(state.items()) for state in found] == [[("review", ""), ("Stars", "5"), ("day", "2024-01-02")]]


@settings(max_examples=12)
@given(st.lists(st.text(st.sampled_from("a7é請 \t\r\n,;\"'=_x0\x00\x1b"), min_size=1), min_size=1, max_size=4))
def test_text_survives_every_format(tmp_path_factory, texts):
    folder, texts = tmp_path_factory.mktemp("tables"), [*texts, "=1+1", "007", "_x0041_"]
    path = saved(folder / "in.jsonl", "".join(json.dumps({"id": "1", "review": text}) + "\n" for text in texts))
    for suffix in FORMATS:
        with open_table(extend(path, folder / f"out.{suffix}"), "review") as table:
            assert [row.cells[1] for row in table.rows()] == texts


def test_a_csv_keeps_its_delimiter_and_excel_can_read_its_accents(tmp_path):
    source = saved(tmp_path / "in.csv", "id;review;day\r\n007;Très bien;01/02/24\r\n".encode("cp1252"))
    expected = "id;review;day;answer;sure;share\r\n007;Très bien;01/02/24;x;true;0.5\r\n"
    assert extend(source, tmp_path / "out.csv").read_bytes() == expected.encode("utf-8-sig")


def test_json_lines_are_added_to_and_never_rewritten(tmp_path):
    source = saved(tmp_path / "in.jsonl", '{"n":1.10,"big":1e400,"s":"\\u00e9"}\n{ }\n')
    added = '"answer": "x", "sure": true, "share": 0.5}'
    lines = extend(source, tmp_path / "out.jsonl").read_text().splitlines()
    assert lines == ['{"n":1.10,"big":1e400,"s":"\\u00e9", ' + added, "{" + added]


def test_parquet_keeps_its_types_across_batches(tmp_path):
    count = 5000
    original = pa.table(
        {
            "id": pa.array(range(count), pa.int16()),
            "price": [Decimal("1.10")] * count,
            "at": pa.array([10**18 + 1] * count, pa.timestamp("ns", "UTC")),
            "tags": [["a"], None] * (count // 2),
            "kind": pa.array(["x"] * count).dictionary_encode(),
            "share of": [float("nan")] * count,
        }
    )
    pq.write_table(original, source := tmp_path / "in.parquet", row_group_size=3000)
    result, original = pq.read_table(extend(source, tmp_path / "out.parquet")), pq.read_table(source)
    assert result.select(range(5)).equals(original.select(range(5)))
    assert result.schema.types[-3:] == [pa.string(), pa.bool_(), pa.float64()]
    first = json.loads(extend(source, tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["price"], first["tags"], first["share of"]) == ("1.10", ["a"], None)


def test_a_workbook_gains_cells_and_loses_nothing(tmp_path):
    rows = [["Reviews"], [], ["id", "review", "day", "double"], [7, "a", dt.date(2024, 1, 2), "=A4*2"], [], [8, "b"]]
    book = openpyxl.load_workbook(workbook(tmp_path / "plain.xlsx", notes=[["=1+1"]], data=rows))
    book["data"]["A4"].number_format, book["data"]["D3"].font = "000", Font(bold=True)
    book["data"]["F4"].fill = book["data"]["Z4"].fill = PatternFill("solid", fgColor="FFFF00")
    book.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as plain, zipfile.ZipFile(source := tmp_path / "in.xlsx", "w") as computed:
        for name in plain.namelist():
            computed.writestr(name, plain.read(name).replace(b"A4*2</f><v></v>", b"A4*2</f><v>14</v>"))
        computed.writestr("xl/unknown.bin", b"a part that no library knows")
    output = extend(source, tmp_path / "out.xlsx", ("=1+1", False, 0.25), state="review")
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(output) as after:
        assert [name for name in before.namelist() if before.read(name) != after.read(name)] == [
            "xl/worksheets/sheet2.xml"
        ]
    sheet = openpyxl.load_workbook(output)["data"]
    assert [cell.value for cell in sheet[4][:7]] == [7, "a", dt.datetime(2024, 1, 2), "=A4*2", "=1+1", False, 0.25]
    assert (sheet["E4"].data_type, sheet["E3"].value, sheet["E3"].font.bold, sheet["G6"].value) == (
        "s",
        "answer",
        1,
        0.25,
    )
    as_csv = extend(source, tmp_path / "out.csv", state="review").read_text().splitlines()
    assert as_csv[1] == "007,a,2024-01-02,14,x,true,0.5"


def test_a_sheet_is_found_by_its_columns_or_chosen(tmp_path):
    path = workbook(tmp_path / "in.xlsx", notes=[["Read me"]], May=[["review"], ["a"]], June=[["review"], ["b"]])
    assert (states(path), states(path, sheet="june")) == (["a"], ["b"])
    with pytest.raises(InvalidRequestError, match=r"no sheet 'Jun'. Did you mean 'June'"):
        states(path, sheet="Jun")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "'=1"])
def test_no_text_becomes_a_formula(tmp_path, text):
    source = saved(tmp_path / "in.csv", f"id,review\n1,{text}\n")
    sheet = openpyxl.load_workbook(extend(source, tmp_path / "out.xlsx", (text, None, None))).active
    assert [(cell.value, cell.data_type) for cell in sheet[2][1:3]] == [(text, "s")] * 2
    output = extend(source, tmp_path / "out.csv", (text, None, None))
    assert list(csv.reader(output.read_text().splitlines()))[1][1:3] == [text, f"'{text}"]
    with open_table(output) as table:
        assert table.as_added(next(table.rows()).cells[2]) == text


def test_a_workbook_never_rounds_or_cuts_a_cell(tmp_path):
    source = saved(tmp_path / "in.jsonl", json.dumps({"id": 2**60 + 1, "more": {"a": [1]}}))
    assert cells(extend(source, tmp_path / "out.xlsx"))[1][:2] == [str(2**60 + 1), '{"a": [1]}']
    too_long = pytest.raises(InvalidRequestError, match="line 3: a cell has 200000 characters")
    with open_table(saved(tmp_path / "long.csv", "review\nshort\n" + "x" * 200_000)) as table, too_long:
        Destination.of(tmp_path / "out.xlsx", None, []).check_capacity(table, None, NEW)


def test_a_failed_write_leaves_the_earlier_output(tmp_path):
    def rows():
        yield (), ("a", True, 1.0)
        raise OSError(28, "No space left on device")

    for suffix in FORMATS:
        (folder := tmp_path / suffix).mkdir()
        output = saved(folder / f"out.{suffix}", "earlier")
        with pytest.raises(InvalidRequestError, match="No space left"):
            Destination.of(output, None, []).write(NEW, rows())
        assert (list(folder.iterdir()), output.read_text()) == ([output], "earlier")


def test_a_file_that_changes_between_passes_is_noticed(tmp_path):
    with open_table(path := saved(tmp_path / "in.csv", PLAIN)) as table:
        saved(path, "other,columns\n1,2\n")
        with pytest.raises(InvalidRequestError, match="changed while"):
            list(table.rows())


@given(st.lists(st.sampled_from(["a", "a_2", "b", ""])))
def test_distinct_names_keep_the_first_of_each(names):
    distinct = distinct_names(names)
    assert len(set(distinct)) == len(names)
    assert all(distinct[names.index(name)] == name for name in names)
