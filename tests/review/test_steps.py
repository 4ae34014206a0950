"""Ask, Teach and Finish, through the routes."""

import json
import shlex
from contextlib import closing

import numpy as np
import pytest

from sayso import BackendError, InvalidRequestError, SystemOneClient, fit
from sayso.config import Settings
from sayso.core.questions import parse_questions
from sayso.labelling.backlog import Backlog, DistinctState
from sayso.review import teaching
from sayso.review.picking import informativeness, pick
from sayso.training.sources import MULTILINGUAL_EMBEDDER, SMALL_EMBEDDER
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import read_csv, write_csv
from tests.support.reviews import TICKETS, TRUTH, open_session, reviewing, text_of, write_tickets
from tests.support.servers import wait_for
from tests.support.tickets import MONEY, QUESTIONS, TEAM

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def tiny():
    """No command here needs a language model, so the `sayso` fixture is spared making one."""
    return "no/model"


def test_a_raw_file_shows_its_rows_and_then_their_answers(inbox):
    with reviewing(inbox) as person:
        view = person.look("teach")
        assert (view["screen"], view["columns"], view["file"]["rows"]) == ("ask", ["message"], 300)
        person.act("ask", "questions", questions={"team": TEAM})
        view = person.wait_until("ask", lambda view: all(row["suggestions"] for row in view["preview"]))
        options = [option["name"] for option in view["questions"][0]["options"]]
        for row in view["preview"]:
            assert options[row["suggestions"][0]["ranked"][0]] == TRUTH[row["cells"][1]]["team"]


def test_a_bad_question_is_refused_with_its_place(inbox):
    with reviewing(inbox, {"team": TEAM}) as person:
        refusal = person.post("ask", "questions", questions={"team": TEAM | {"criteria": {}}})
        assert (refusal.status_code, refusal.json()["location"]) == (422, ["questions", "team", "criteria"])
        assert len(person.look("ask")["questions"][0]["options"]) == 3


@pytest.mark.parametrize("answers", [[3], [-1], [0, 0], ["billing"]])
def test_an_answer_that_is_no_option_is_refused(inbox, answers):
    with reviewing(inbox, {"team": TEAM}) as person:
        view = person.look("teach")
        refusal = person.post("teach", "label", version=view["version"], row=view["card"]["key"], answers=answers)
        assert (refusal.status_code, person.look("teach")["answered"]) == (422, 0)


def test_skip_and_undo(inbox):
    with reviewing(inbox, {"team": TEAM}) as person:
        first = person.look("teach")
        second = person.answer(first, [])
        third = person.answer(second, [1])
        assert len({text_of(first), text_of(second), text_of(third)}) == 3
        assert (third["answered"], third["skipped"]) == (1, 1)
        undone = person.act("teach", "undo", label=third["last_label"])
        assert (text_of(undone), undone["answered"]) == (text_of(second), 0)
        assert person.act("teach", "skipped")["skipped"] == 0


def test_teaching_renews_a_fit_whose_suggestions_replace_those_of_a_poorer_model(tmp_path):
    always_wrong = Keywords(dict(zip(["technical", "shipping", "billing"], TICKET_KEYWORDS.values(), strict=False)))
    inbox = write_tickets(tmp_path / "inbox.csv", TICKETS[:60])
    with reviewing(inbox, {"team": TEAM}, options={"model": always_wrong}) as person:
        session = person.session
        person.wait_until("teach", lambda _: session.advice.queue)
        assert len(set(person.read("teach", 30))) == 30
        person.wait_until("teach", lambda view: view["progress"] and view["progress"][-1]["labels"] > 25)

        def is_the_fits(view):
            key, [suggestion] = view["card"]["key"], view["card"]["suggestions"]
            fitted = session.advice.probabilities["team"][key]
            return session.suggester.answers(key) and suggestion["confidence"] == fitted.max()

        person.wait_until("teach", is_the_fits)


def test_a_doubtful_row_and_a_rare_answer_teach_more():
    sure, common, rare = informativeness(np.array([[1, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5]]), np.array([9, 9, 1]))
    assert sure < common < rare


def test_no_near_copy_is_picked_while_another_kind_of_row_is_left():
    kinds = np.repeat(np.eye(4), 5, axis=0)
    rows = kinds + np.random.default_rng(0).normal(0, 0.01, kinds.shape)
    assert {index // 5 for index in pick(rows, np.eye(4)[:1], [], 3)} == {1, 2, 3}


def test_a_persons_answer_wins_and_the_rest_can_be_worked_off(tmp_path):
    inbox = write_tickets(tmp_path / "inbox.csv", [*TICKETS[:6], TICKETS[0], {"state": ""}])
    with reviewing(inbox, {"money": MONEY}) as person:
        [first] = person.read("teach", 1, lambda view: [int(TRUTH[text_of(view)]["money"])])
        assert person.write()["written"]["left"] == 5
        [second] = person.read("finish", 1, lambda view: [int(TRUTH[text_of(view)]["money"])])
        written = person.look("finish")["written"]
        assert (written["left"], written["is_in_full"]) == (4, False)
        assert person.write()["written"]["is_in_full"]
        assert person.http.get("/api/output").content == person.session.output.read_bytes()
    *rows, blank = read_csv(person.session.output)
    assert (len(rows), blank["money"]) == (7, "")
    for row in rows:
        is_own = row["message"] in (first, second)
        assert row["answered_by"] == ("person" if is_own else "keywords")
        assert row["money"] == str(TRUTH[row["message"]]["money"] != is_own).lower()


def test_the_commands_carry_on_from_the_folder(inbox, sayso, tmp_path):
    with reviewing(inbox, {"team": TEAM}, features=["words"], output=tmp_path / "out.xlsx") as person:
        person.act("check", "goal", max_error=0.1)
        person.read("check", 30)
        written, folder = person.write()["written"], person.session.folder
    assert written["files"] == ["questions.json", "labelled.jsonl", "inbox.fit"]
    write_tickets(tmp_path / "new.csv", TICKETS[300:320])
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SAYSO_MODEL")
        assert sayso(*shlex.split(written["command"])[1:])[0] == 0
    assert [row["answered_by"] for row in read_csv(tmp_path / "new-labelled.csv")] == ["inbox.fit"] * 20
    questions = json.loads((folder / "questions.json").read_text())
    assert fit(folder / "labelled.jsonl", questions, tmp_path / "again.fit", features=["words"]).rows == 30


def test_a_fitted_folder_brings_its_questions_and_answers_the_file(tmp_path, words_fit):
    inbox = write_tickets(tmp_path / "inbox.csv", TICKETS[:10])
    with reviewing(inbox, options={"fitted": words_fit, "model": None}) as person:
        assert [question["id"] for question in person.look("teach")["questions"]] == list(QUESTIONS)
        person.read("teach", 2)
        person.write()
    rows = read_csv(person.session.output)
    assert sorted(row["answered_by"] for row in rows) == ["person"] * 2 + ["tickets.fit"] * 8
    with SystemOneClient(fitted=words_fit) as client:
        assert rows[-1]["team"] == client.system_one(rows[-1]["message"]).answers["team"].choice


@pytest.mark.parametrize(
    "cells",
    [
        {"text": '=1+1 <b>"{x}"</b>\n\u2028 مرحبا'},
        {"subject": "Hello", "text": 12.5},
        {"text": {"b": [1, None], "a": "x"}},
        {"messages": [{"role": "user", "content": "I was charged twice"}]},
    ],
)
def test_any_state_and_any_spelling_of_an_answer_reaches_the_file(tmp_path, cells):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(cells) + "\n")
    questions = {
        "stars": {"type": "score", "criteria": ["1", "2", "3"]},
        "kind": {"type": "choice", "criteria": ["10", "2", "A", "a", "true"]},
    }
    with reviewing(path, questions, state=list(cells)) as person:
        person.read("teach", 1, lambda _: [1, 3])
    with reviewing(path) as person:
        assert person.write()["written"]["by_person"] == 1
    row = json.loads(person.session.output.read_text("utf-8"))
    assert (row["stars"], row["kind"], row["answered_by"]) == ("2", "a", "person")


class Unreachable(Keywords):
    is_down = True

    def load(self):
        if self.is_down:
            raise BackendError("cannot reach the model. Start it.")


def test_a_person_can_go_on_while_the_model_fails_and_then_try_again(inbox):
    model = Unreachable(TICKET_KEYWORDS)
    with reviewing(inbox, {"team": TEAM}, options={"model": model}) as person:
        wait_for(lambda: person.look("teach")["errors"] == ["cannot reach the model. Start it."])
        person.read("teach", 1)
        model.is_down = False
        person.act("teach", "retry")
        person.wait_until("teach", lambda view: view["card"]["suggestions"][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": ["mesage"]}, "'message'"),
        ({"output": "inbox.csv"}, "would overwrite"),
        ({"output": "inbox.csv.review/journal.jsonl"}, "would overwrite"),
        ({"output": "out.pdf"}, "End it in"),
        ({"folder": "."}, "is not a review. Give another --folder"),
        ({"folder": "no/such"}, "cannot use .*such.* Give another --folder"),
    ],
)
def test_a_mistake_in_the_command_is_found_at_the_start(inbox, arguments, message):
    paths = {name: inbox.parent / value for name, value in arguments.items() if isinstance(value, str)}
    with pytest.raises(InvalidRequestError, match=message):
        open_session(inbox, **arguments | paths)


def test_the_command_names_a_file_that_it_cannot_review(sayso, tmp_path):
    status, _, errors = sayso("review", "missing.csv")
    assert (status, "missing.csv is not a file. Check the path" in errors) == (2, True)
    write_csv(tmp_path / "rows.csv", [{"text": "Late"}])
    status, _, errors = sayso("review", "rows.csv", "-o", "-")
    assert (status, "Name a file" in errors) == (2, True)


def test_the_guide_follows_the_language_of_the_columns(monkeypatch, tmp_path):
    wanted, guide = [], teaching.Guide

    def small_guide(folder, embedder, *others):
        wanted.append(embedder)
        return guide(folder, SMALL_EMBEDDER, *others)

    monkeypatch.setattr(teaching, "Guide", small_guide)
    with closing(teaching.Teacher(tmp_path / "guide.fit", Settings(), tmp_path / "store")) as teacher:
        for text in ("The parcel has not come", "My invoice is wrong", "Das Paket ist nicht angekommen"):
            with closing(Backlog(DistinctState.of(f"{text} ({row})", row) for row in range(10))) as states:
                teacher.advance(teaching.Situation(text, parse_questions(QUESTIONS), states, [], ()), lambda *_: None)
    assert wanted == [SMALL_EMBEDDER, MULTILINGUAL_EMBEDDER]
