"""Files in which a row, a header or a column is not what it seems."""

import json

import pandas as pd
import pytest

from sayso import InvalidRequestError, label_frame
from sayso.data.tables.formats import Destination, open_table
from sayso.data.tables.headers import MARK
from sayso.data.tables.states import marked_cell
from sayso.data.tables.table import Column
from tests.data.files import extend, problems, saved, states, workbook

STRAY_QUOTES = ['"Great sound', "fine", "too loud", 'the screen is 5"', "good"]
CONVERSATION = [{"role": "user", "content": "Where is\xa0it?"}, {"role": "assistant", "content": "On its way."}]


@pytest.mark.parametrize("line", ["{n}\t{text}", "{text}\t{n}", "Ann\t{text}\tParis"])
def test_two_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path, line):
    lines = [line.format(n="id", text="review"), *(line.format(n=n, text=text) for n, text in enumerate(STRAY_QUOTES))]
    assert states(saved(tmp_path / "in.tsv", "\n".join(lines))) == STRAY_QUOTES


def test_two_stray_quotes_in_a_csv_are_an_error(tmp_path):
    content = "id,review\n" + "".join(f"{n},{text}\n" for n, text in enumerate(STRAY_QUOTES))
    joined, whole = problems(saved(tmp_path / "in.csv", content))
    assert ("a quote joins 4 lines" in joined, whole) == (True, None)


@pytest.mark.parametrize(("name", "text"), [("in.csv", "Hello\nThanks, Bob"), ("in.tsv", "Crash:\n\tat a\n\tat b")])
def test_a_quoted_cell_may_have_lines_with_the_delimiter(tmp_path, name, text):
    delimiter = "," if name == "in.csv" else "\t"
    path = saved(tmp_path / name, f'id{delimiter}review\n1{delimiter}"{text}"\n')
    assert (states(path), problems(path)) == ([text], [None])


@pytest.mark.parametrize(
    ("content", "failed"),
    [
        ("id,name,review,city\n1,Ann,It came\nlate,Paris\n2,Bo,fine,Rome\n", [0, 1]),
        ("name,review,city\nAnn,It came\nvery\nlate,Paris\nBo,fine,Rome\n", [0, 1, 2]),
        ("id,review\n1,It came\nlate\n2,fine\n", [0, 1]),
        ("name;review\nAnn;It came\n\nlate\nBo;fine\n", [0, 2]),
        ("review,city\nfine,Rome\nIt came\nlate,Paris\n", [1, 2]),
        ("id,review,city\n1,fine,Rome\n2,It ca", [1]),
        ("id,review,note\n1,fine\n2,late\n3,good,seen\n", []),
        ("id,review,city,note\n1,fine,Rome\n2,late,Oslo,seen\n", []),
        ("id,review,\n1,fine\n2,late\n", []),
    ],
)
def test_a_piece_of_a_row_is_an_error_but_empty_cells_may_be_left_out(tmp_path, content, failed):
    found = problems(saved(tmp_path / "in.csv", content))
    assert [index for index, problem in enumerate(found) if problem] == failed
    assert all("of the header's" in found[index] for index in failed)


def test_a_spreadsheets_error_in_a_csv_is_not_text(tmp_path):
    first, second = problems(saved(tmp_path / "in.csv", "id,review\n1,#N/A\n#REF!,It says #N/A\n"))
    assert (first.startswith("the column 'review' holds the spreadsheet error #N/A"), second) == (True, None)


def test_details_above_the_header_do_not_hide_it(tmp_path):
    rows = [["Exported by", "Ann"], ["id", "review"], [1, "a"], [2, "b"]]
    path = workbook(tmp_path / "in.xlsx", only=rows)
    assert states(path) == ["a", "b"]
    with pytest.raises(InvalidRequestError, match="Its columns are 'id', 'review'"):
        states(path, None)
    assert states(saved(tmp_path / "a.csv", "Exported by,Ann\nid,state\n1,It came late\n"), None) == ["It came late"]
    assert states(saved(tmp_path / "b.csv", "Our reviews\nreview\na\nb\n")) == ["a", "b"]


def test_a_word_among_the_data_is_not_taken_for_a_header(tmp_path):
    for content in ["id,kind\n1,review\n2,rant\n", "name,kind\nAnn,review\nBo,rant\nCy,review\n"]:
        with pytest.raises(InvalidRequestError, match="no column 'review'"):
            states(saved(tmp_path / "in.csv", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Win a free prize\nSee you at six\n", "may be its first row"),
        ("Thanks\nSee you at six\nOK\n", "may be its first row"),
        ("Great review\nSee you\n", "may be its first row"),
        ("Hello!\nSee you at six\n", "may be its first row"),
        ("name,state,comment\nAnn,CA,great\nBo,TX,bad\n", "values such as 'CA'"),
        ("id,State,what happened\n1,New York,The parcel came late\n", "values such as 'New York'"),
        ("state,title\nopen,Crash\nin progress,Slow\n", "values such as 'open'"),
        ("user,messages\nAnn,12\nBo,3\n", "values such as '12'"),
    ],
)
def test_a_default_column_that_is_in_doubt_is_asked_for(tmp_path, content, message):
    with pytest.raises(InvalidRequestError, match=f"{message}.*--state"):
        states(saved(tmp_path / "in.txt", content), None)


def test_a_frames_default_column_is_doubted_too():
    with pytest.raises(InvalidRequestError, match="values such as 'CA'"):
        label_frame(pd.DataFrame({"state": ["CA"], "comment": ["It came late"]}))


@pytest.mark.parametrize("header", ["text", "Customer review", "Bewertung", "state,id", "messages,note"])
def test_a_default_column_that_is_plain_needs_no_name(tmp_path, header):
    row = "The parcel came very late" + ",1" * header.count(",")
    assert states(saved(tmp_path / "in.csv", f"{header}\n{row}\n"), None) == ["The parcel came very late"]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "jsonl", "parquet"])
def test_a_marked_column_gives_back_the_state_that_was_written(tmp_path, suffix):
    as_text = json.dumps(CONVERSATION)
    written = [CONVERSATION, {"messages": CONVERSATION}, {"a": 1}, as_text, json.dumps(as_text), '"Hi"', "[sic]", "=1"]
    path, rows = tmp_path / f"review.{suffix}", (((), [marked_cell(state)]) for state in written)
    Destination.of(path, None, []).write([Column(f"{MARK}chat", str)], rows)
    assert states(path, None) == written


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_column_of_messages_stays_a_conversation_and_other_text_stays_text(tmp_path, suffix):
    line = json.dumps({"messages": CONVERSATION, "review": json.dumps(CONVERSATION)})
    output = extend(saved(tmp_path / "in.jsonl", line), tmp_path / f"out.{suffix}")
    assert (states(output, "messages"), states(output)) == ([CONVERSATION], [json.dumps(CONVERSATION)])


def test_a_page_under_a_workbooks_name_is_told_what_to_save_as(tmp_path):
    with (
        pytest.raises(InvalidRequestError, match=r"save it as \.xlsx"),
        open_table(saved(tmp_path / "in.xls", "<html><table><tr><td>review</td></tr></table></html>")),
    ):
        pass
