"""The certificate: which rows count, and for how long it holds."""

import json
import shutil

import pytest

from tests.support.labelling import read_csv
from tests.support.reviews import TICKETS, TRUTH, reviewing, text_of, true_answers, write_tickets
from tests.support.tickets import MONEY

pytestmark = pytest.mark.usefixtures("no_charts")

ASKED = {"money": MONEY}


def read_the_sample(person, answers=true_answers):
    view = person.act("check", "goal", max_error=0.2)
    return person.read("check", view["target"] - view["read"], answers)


def test_the_announced_number_of_rows_certifies_and_the_file_says_what_is_accepted(inbox):
    with reviewing(inbox, ASKED) as person:
        plans = [plan["rows"] for plan in person.look("check")["plans"]]
        assert plans == sorted(plans, reverse=True)
        texts = read_the_sample(person)
        [verdict] = person.check()
        assert (len(texts), verdict["certified"], verdict["look"], verdict["wrong"]) == (plans[-1], True, 1, 0)
    with reviewing(inbox) as person:
        assert person.look("finish")["certificate"]["verdicts"] == [verdict]
        left = person.write()["written"]["left"]
    rows = read_csv(person.session.output)
    assert {row["message"] for row in rows if row["answered_by"] == "person"} == set(texts)
    assert left == sum(row["money_accepted"] == "false" for row in rows) < 100
    assert all(row["money"] == str(TRUTH[row["message"]]["money"]).lower() for row in rows)

    shutil.rmtree(person.session.fitted_folder)
    with reviewing(inbox) as person:
        assert (person.look("check")["result"]["is_current"], person.look("finish")["certificate"]) == (False, None)


def test_the_check_is_blind_and_a_taught_row_counts_only_when_it_is_read_again(tmp_path):
    with reviewing(write_tickets(tmp_path / "inbox.csv", TICKETS[:4]), ASKED) as person:
        person.wait_until("ask", lambda view: all(row["suggestions"] for row in view["preview"]))
        person.read("teach", 4)
        view = person.act("check", "goal", max_error=0.2)
        assert (view["read"], view["card"]["answers"], view["card"]["suggestions"]) == (0, [None], [None])
        [read] = person.read("check", 1)
        [verdict] = person.check()
        assert (verdict["certified"], verdict["look"], verdict["more_rows_needed"] > 0) == (False, None, True)
        person.write()
    rows = map(json.loads, (person.session.folder / "labelled.jsonl").read_text().splitlines())
    assert [row["state"] for row in rows if not row["hard"]] == [read]


def test_the_sample_is_the_same_in_any_order_of_the_file(tmp_path):
    samples = []
    for name, rows in {"a.csv": TICKETS[:50], "b.csv": TICKETS[:50][::-1]}.items():
        with reviewing(write_tickets(tmp_path / name, rows), ASKED) as person:
            person.act("check", "goal", max_error=0.2)
            samples.append(person.read("check", 5))
    assert samples[0] == samples[1] != [row["state"] for row in TICKETS[:5]]


def test_the_checks_rows_have_no_say_in_what_is_taught(tmp_path):
    with reviewing(write_tickets(tmp_path / "inbox.csv", TICKETS[:40]), ASKED) as person:
        person.act("check", "goal", max_error=0.2)
        person.read("check", 15)
        person.read("teach", 15)
        assert person.wait_until("teach", lambda view: view["progress"])["progress"][-1]["labels"] <= 15


def test_a_row_out_of_turn_does_not_join_the_sample(inbox):
    with reviewing(inbox, ASKED) as person:
        person.act("check", "goal", max_error=0.2)
        assert person.answer(person.look("teach") | {"screen": "check"}, [0])["read"] == 0


def test_skipped_rows_count_as_mistakes_until_they_are_answered(inbox):
    with reviewing(inbox, ASKED) as person:
        read_the_sample(person, lambda view: [] if "furious" in text_of(view) else true_answers(view))
        [verdict] = person.check()
        assert (verdict["certified"], verdict["wrong"] > 0) == (False, True)
        assert person.look("finish")["certificate"] is None
        skipped = person.look("check")["skipped"]
        person.act("check", "skipped")
        assert all("furious" in text for text in person.read("check", skipped))
        [verdict] = person.check()
        assert (verdict["certified"], verdict["look"]) == (True, 2)


def test_every_try_is_counted_even_under_another_name_or_store(inbox, tmp_path):
    with reviewing(inbox, ASKED) as person:
        read_the_sample(person)
        looks = [person.check()[0]["look"], person.check()[0]["look"]]
        person.read("check", 4)
        looks.append(person.check()[0]["look"])
        person.act("ask", "questions", questions={"cash": MONEY})
        looks.append(person.check()[0]["look"])
    with reviewing(inbox, store=tmp_path / "another.sqlite") as person:
        looks.append(person.check()[0]["look"])
    assert looks == [1, 1, 2, 3, 4]


def test_a_certificate_holds_until_its_sample_or_its_question_changes(inbox):
    def holds():
        return person.look("finish")["certificate"] is not None

    with reviewing(inbox, ASKED) as person:
        read_the_sample(person)
        person.check()
        person.act("check", "goal", max_error=0.01)
        assert (person.check()[0]["certified"], holds()) == (False, True)

        view = person.act("check", "undo", label=person.look("check")["last_label"])
        view = person.answer(view, [1 - true_answers(view)[0]])
        assert not holds()
        person.act("check", "undo", label=view["last_label"])
        person.read("check", 1)
        assert holds()

        person.act("ask", "questions", questions={"money": MONEY | {"instructions": "Is it not about money?"}})
        assert not holds()
        assert "whether your answers still hold" in person.post("check", "start", job="check").text
        person.act("ask", "questions", questions=ASKED)
        person.act("ask", "rewording", question="money", keep=True)
        assert holds()

        write_tickets(inbox, TICKETS)
        view = person.wait_until("check", lambda view: view["file"]["rows"] == 400)
        assert (holds(), view["is_outdated"]) == (False, True)
        assert text_of(view) in [row["state"] for row in TICKETS[300:]]
        person.write()
    assert "money_accepted" not in read_csv(person.session.output)[0]
