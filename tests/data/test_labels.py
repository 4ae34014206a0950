import json
import shutil
from pathlib import Path

import pytest

from sayso import InvalidRequestError, LabelledFile, Review, label
from sayso.client import LazyClient
from sayso.data.labelled import labelled_rows
from tests.data.files import saved, workbook
from tests.support.tickets import QUESTIONS

NOUL = {"type": "noul"}
NAMED = {"type": "score", "criteria": ["awful", "bad", "fair", "good", "great"]}
NUMBERED = {"type": "score", "criteria": ["1", "2", "3", "4", "5"]}
STARS = {"type": "score", "criteria": ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]}


@pytest.fixture(params=["csv", "xlsx", "flat", "nested"])
def read(request, tmp_path):
    """The outcomes of some labels, which go in through each door in turn."""

    def read(question, labels, **conventions):
        rows = [[f"Text {number}", label] for number, label in enumerate(labels)]
        if request.param == "xlsx":
            path = workbook(tmp_path / "in.xlsx", only=[["state", "q"], *rows])
        elif request.param == "csv":
            path = saved(tmp_path / "in.csv", "".join(f"{text},{label}\n" for text, label in [["state", "q"], *rows]))
        else:
            is_flat = request.param == "flat"
            lines = ({"state": text} | ({"q": label} if is_flat else {"labels": {"q": label}}) for text, label in rows)
            path = saved(tmp_path / "in.jsonl", "\n".join(map(json.dumps, lines)))
        return outcomes_of(LabelledFile(path, state="state", **conventions), question)

    return read


def outcomes_of(data, question, limit=None):
    return [row.labels["q"] for row in labelled_rows(data, {"q": question}, None, LazyClient(), limit)]


def test_yes_and_no_are_read_as_people_write_them(read):
    assert read(NOUL, [1.0, "1.0", "Y", "x", " TRUE", "", 0.0, "0.0", "n"]) == ["true"] * 5 + ["false"] * 3


def test_a_choice_is_read_however_its_accents_and_numbers_are_stored(read):
    choice = {"type": "choice", "criteria": ["café", "log in", "2"]}
    assert read(choice, ["Cafe\u0301", "log\xa0in", 2.0, "2.0"]) == ["café", "log in", "2", "2"]


@pytest.mark.parametrize("mark", ["x", 1, "\N{CHECK MARK}"])
def test_yes_or_blank_asks_what_a_blank_means(read, mark):
    with pytest.raises(InvalidRequestError, match=r"labels\.q: every label is yes or blank.*--blank no"):
        read(NOUL, [mark, "", mark])
    assert read(NOUL, [mark, "", mark], blank="no") == ["true", "false", "true"]
    assert read(NOUL, [mark, "", mark], blank="skip") == ["true", "true"]


def test_a_cross_beside_ticks_is_not_taken_for_yes(read):
    with pytest.raises(InvalidRequestError, match="'x' may mean no"):
        read(NOUL, ["\N{CHECK MARK}", "x"])


def test_all_bad_labels_are_listed_at_once(read):
    with pytest.raises(InvalidRequestError) as raised:
        read(NOUL, ["maybe", "yes", "?", "maybe", 2])
    maybe, unsure, two = str(raised.value).splitlines()
    assert ["'maybe'" in maybe, "The same at" in maybe, "'?'" in unsure, "2" in two.partition("labels")[2]] == [
        True
    ] * 4


def test_all_bad_rows_are_listed_at_once(tmp_path):
    path = workbook(tmp_path / "in.xlsx", only=[["state", "q"], ["#N/A", "yes"], ["fine", "=A2"]])
    with pytest.raises(InvalidRequestError, match=r"row 2: the cell A2 .*\n.*row 3: the cell B3 holds the formula"):
        outcomes_of(LabelledFile(path, state="state"), NOUL)


@pytest.mark.parametrize("question", [NUMBERED, STARS])
def test_a_number_names_a_numbered_level(read, question):
    assert read(question, [1, 4, "4.0"]) == ["0", "3", "3"]
    with pytest.raises(InvalidRequestError, match="is none of the levels"):
        read(question, [0, 4])
    assert read(question, [0, 4], levels_from=0) == ["0", "4"]


def test_named_levels_are_counted_from_where_the_labels_show(read):
    assert read(NAMED, [0, 4, "Bad"]) == ["0", "4", "1"]
    assert read(NAMED, [1, 5, "Bad"]) == ["0", "4", "1"]
    with pytest.raises(InvalidRequestError, match="from 0 to 4"):
        read(NAMED, [0, 5])


def test_counting_that_is_in_doubt_is_refused(read):
    with pytest.raises(InvalidRequestError, match=r"1 may be 'awful' or 'bad'.*--levels-from"):
        read(NAMED, [1, 4])
    assert (read(NAMED, [1, 4], levels_from=1), read(NAMED, [1, 4], levels_from=0)) == (["0", "3"], ["1", "4"])


def test_rows_from_python_follow_the_same_rule():
    def rows(*labels, **more):
        return [{"state": "x", "labels": {"q": label}, **more} for label in labels]

    assert outcomes_of(rows(1, 4), NUMBERED) == outcomes_of(rows(1, 4, levels_from=1), NAMED) == ["0", "3"]
    assert outcomes_of(rows(1, 4, 5), NAMED, limit=2) == ["0", "3"]
    assert outcomes_of(rows(1, 4, questions={"q": NUMBERED}), NOUL) == ["1", "4"]
    with pytest.raises(InvalidRequestError, match="levels_from in Python"):
        outcomes_of(rows(1, 4), NAMED)


def test_the_commands_take_both_conventions(sayso, tmp_path):
    saved(tmp_path / "in.csv", "text,spam,stars\n" + "Win a prize,x,1\nSee you at six,,4\n")
    saved(tmp_path / "q.json", json.dumps({"spam": NOUL, "stars": NAMED}))
    command = ["eval", "in.csv", "-q", "q.json", "--state", "text", "--predictions", "out.jsonl"]
    status, _, stderr = sayso(*command)
    assert (status, len(stderr.splitlines())) == (2, 2)
    (tmp_path / "in.csv").chmod(0o600)
    assert sayso(*command, "--report", "out.html", "--blank", "no", "--levels-from", "1")[0] == 0
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["true", "0", "false", "3"]
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("out.*")} == {0o600}


def test_a_conversation_is_the_same_state_after_review(words_fit, tmp_path):
    chat = [{"role": "user", "content": "My parcel is late"}]
    source = saved(tmp_path / "in.jsonl", "\n".join(json.dumps({"chat": each}) for each in (chat, json.dumps(chat))))
    label(source, None, tmp_path / "out.csv", state="chat", fitted=words_fit, review=Review(tmp_path / "review.xlsx"))
    rows = labelled_rows(tmp_path / "review.xlsx", QUESTIONS, None, LazyClient(), None)
    assert {len(row.state.turns): row.state.data for row in rows} == {1: chat, 0: json.dumps(chat)}


def test_a_folder_of_format_1_keeps_the_meaning_of_its_examples(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1" / "words.fit", tmp_path / "old.fit")
    manifest = json.loads((folder / "fit.json").read_text())
    examples = [{"state": "x", "answer": index} for index in (0, 1)]
    manifest["questions"]["mood"] |= {"criteria": ["1", "2", "3"], "examples": examples}
    saved(folder / "fit.json", json.dumps(manifest))
    with LazyClient(fitted=folder) as client:
        assert [example.outcome for example in client.question_set(None).checked["mood"].examples] == ["0", "1"]
