import os
from pathlib import Path

import pytest

from sayso import InvalidRequestError
from tests.support.labelling import read_csv, write_csv
from tests.support.reviews import TICKETS, open_session, reviewing, text_of, true_answers, write_tickets
from tests.support.servers import wait_for
from tests.support.tickets import MONEY, TEAM

ASKED = {"team": TEAM}


def journal_of(inbox):
    return Path(f"{inbox}.review", "journal.jsonl")


def own_rows(person, column="message"):
    person.write()
    return {row[column]: row["team"] for row in read_csv(person.session.output) if row["answered_by"] == "person"}


@pytest.fixture
def inbox(tmp_path):
    return write_tickets(tmp_path / "inbox.csv", TICKETS[:20])


@pytest.fixture
def taught(inbox):
    """The texts of three rows that were all answered 'shipping'."""
    with reviewing(inbox, ASKED) as person:
        return person.read("teach", 3, lambda _: [2])


@pytest.mark.parametrize("tail", [b"", b'{"event": "label", "id": 4, "st', b"\0" * 300])
def test_answers_survive_a_crash_in_the_middle_of_a_write(inbox, taught, tail):
    with journal_of(inbox).open("ab") as file:
        file.write(tail)
    with reviewing(inbox) as person:
        taught += person.read("teach", 1, lambda _: [2])
    with reviewing(inbox) as person:
        assert own_rows(person) == dict.fromkeys(taught, "shipping")


def test_an_answer_that_cannot_be_saved_keeps_its_row_on_the_screen(inbox, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    with reviewing(inbox, ASKED) as person:
        view = person.look("teach")
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full_disk)
            refusal = person.post("teach", "label", version=view["version"], row=view["card"]["key"], answers=[0])
        assert "not saved" in refusal.json()["message"]
        assert person.look("teach")["answered"] == 0
        person.answer(view, [1])
    with reviewing(inbox) as person:
        assert own_rows(person) == {text_of(view): "technical"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"id": 2', b'"id": ', "line 4 is damaged"), (b'"format": 1', b'"format": 2', "Upgrade sayso")],
)
def test_a_journal_that_cannot_be_read_is_left_as_it_is(inbox, taught, old, new, message):
    journal_of(inbox).write_bytes(content := journal_of(inbox).read_bytes().replace(old, new))
    with pytest.raises(InvalidRequestError, match=message):
        open_session(inbox)
    assert journal_of(inbox).read_bytes() == content


def test_a_second_process_is_turned_away(inbox):
    with reviewing(inbox), pytest.raises(InvalidRequestError, match="open in another"):
        open_session(inbox)


def test_a_second_tab_cannot_answer_questions_that_have_changed(inbox):
    with reviewing(inbox, ASKED) as person:
        stale = person.look("teach")
        person.act("ask", "questions", questions={"team": TEAM | {"criteria": ["shipping", "billing", "technical"]}})
        refusal = person.post("teach", "label", version=stale["version"], row=stale["card"]["key"], answers=[0])
        assert (refusal.status_code, person.look("teach")["answered"]) == (422, 0)


def test_two_tabs_that_undo_the_same_answer_undo_only_that(inbox, taught):
    with reviewing(inbox) as person:
        last = person.look("teach")["last_label"]
        assert [person.act("teach", "undo", label=last)["answered"] for _ in range(2)] == [2, 2]


def test_answers_follow_their_rows_in_a_file_that_is_sorted_and_grows(inbox, taught):
    with reviewing(inbox) as person:
        write_tickets(inbox, sorted(TICKETS[:30], key=lambda row: row["state"]))
        person.wait_until("teach", lambda view: view["file"]["rows"] == 30)
        assert own_rows(person) == dict.fromkeys(taught, "shipping")


def test_a_file_that_was_caught_while_being_saved_is_read_again(inbox, taught):
    with reviewing(inbox) as person:
        inbox.write_text("")
        wait_for(lambda: person.look("finish")["errors"])
        write_tickets(inbox, TICKETS[:25])
        wait_for(lambda: person.look("finish")["file"]["rows"] == 25)
        assert own_rows(person).keys() == set(taught)


def test_the_answer_to_a_row_that_leaves_the_file_returns_with_it(inbox, taught):
    write_tickets(inbox, [row for row in TICKETS[:20] if row["state"] != taught[0]])
    with reviewing(inbox) as person:
        assert own_rows(person).keys() == set(taught[1:])
    write_tickets(inbox, TICKETS[:20])
    with reviewing(inbox) as person:
        assert own_rows(person).keys() == set(taught)


def test_answers_follow_a_renamed_question_and_reordered_options(inbox, taught):
    with reviewing(inbox) as person:
        reordered = TEAM | {"criteria": ["shipping", "billing", "technical"]}
        person.act("ask", "questions", questions={"desk": reordered})
        assert person.look("teach")["answered"] == 3
        person.act("ask", "questions", questions={"team": reordered})
        assert own_rows(person) == dict.fromkeys(taught, "shipping")


@pytest.mark.parametrize("keep", [True, False])
def test_the_person_says_whether_answers_to_a_reworded_question_stand(inbox, taught, keep):
    with reviewing(inbox, {"team": TEAM | {"instructions": "Whose fault is it?"}}) as person:
        assert person.look("teach")["reworded"] == [{"question": "team", "answers": 3}]
        view = person.act("teach", "rewording", question="team", keep=keep)
        assert (view["reworded"], view["answered"]) == ([], 3 if keep else 0)
        assert (text_of(view) in taught, view["card"]["misfits"]) == (not keep, [None if keep else "shipping"])


def test_an_answer_whose_option_has_gone_is_shown_again_and_kept(inbox, taught):
    with reviewing(inbox) as person:
        person.act("ask", "questions", questions={"team": TEAM | {"criteria": ["billing", "technical", "post"]}})
        view = person.look("teach")
        assert (text_of(view), view["card"]["misfits"], view["answered"]) == (taught[0], ["shipping"], 0)
        assert person.act("ask", "questions", questions=ASKED)["answered"] == 3


def test_a_new_question_is_asked_beside_the_earlier_answers(inbox):
    with reviewing(inbox, ASKED) as person:
        person.act("check", "goal", max_error=0.2)
        first = person.look("check")
        person.answer(first, true_answers(first))
        person.act("ask", "questions", questions=ASKED | {"money": MONEY})
        view = person.look("check")
        assert (view["read"], view["card"]["answers"]) == (0, [*true_answers(first), None])


def test_after_other_columns_are_chosen_each_answer_is_offered_again(inbox, taught):
    with reviewing(inbox) as person:
        person.act("ask", "columns", columns=["id", "message"])
        person.wait_until("ask", lambda view: not view["is_reading"])
        view = person.look("teach")
        assert (text_of(view) in taught, view["card"]["answers"], view["answered"]) == (True, [2], 0)


def test_a_column_that_has_gone_is_named(inbox, taught):
    write_csv(inbox, [{"id": row["id"], "body": row["message"]} for row in read_csv(inbox)])
    with reviewing(inbox) as person:
        assert person.look("finish")["lost_columns"] == ["message"]
        assert own_rows(person, "body").keys() == set(taught)


def test_the_same_command_does_not_undo_a_change_made_in_the_page(inbox):
    with reviewing(inbox, ASKED) as person:
        person.act("ask", "questions", questions={"money": MONEY})
    with reviewing(inbox, ASKED) as person:
        assert [question["id"] for question in person.look("ask")["questions"]] == ["money"]
