"""Labels in columns, the review file, and a head that stands in for the model."""

import csv
import json
from collections import Counter
from random import Random
from statistics import fmean

import openpyxl
import pytest

from sayso import Distillation, InvalidRequestError, LabelledFile, Review, evaluate, fit, label
from sayso.client import LazyClient
from sayso.data.labelled import labelled_rows
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import STATES, noul_reply, read_csv, write_csv, write_states
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets
from tests.support.words import ANIMALS, COLOURS

STARS = {"stars": {"type": "score", "criteria": ["1", "2", "3"]}}


def rows_of(path, questions=QUESTIONS, **options):
    return labelled_rows(LabelledFile(path, **options), questions, None, LazyClient(), None)


def test_eval_and_fit_read_labels_from_columns(sayso, tmp_path):
    rows = [[row["state"], row["labels"]["team"].upper(), int(row["labels"]["money"])] for row in tickets(30)]
    with (tmp_path / "rows.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Tickets"], [], ["Body", "class", "Money"], *rows, ["", "", ""]])
    (tmp_path / "q.json").write_text(json.dumps({"team": TEAM, "money": MONEY}))
    flags = ["rows.csv", "--state", "body", "--label", "team=class", "--json"]
    fitted = json.loads(sayso("fit", *flags, "-q", "q.json", "--features", "words", "-o", "t.fit")[1])
    assert (fitted["rows"], fitted["questions"]["team"]["labelled_by"]) == (30, None)
    evaluation = json.loads(sayso("eval", *flags, "--fitted", "t.fit")[1])
    assert (evaluation["seen"]["answers"], evaluation["seen"]["accuracy"]) == (60, 1)
    assert (evaluation["overall"], evaluation["questions"], evaluation["seen_rows"]) == (None, {}, 30)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("state,team\na,billing\nb,biling\n", r"line 3: labels\.team: 'biling'"),
        ("state,class\na,billing\n", r"--label team=COLUMN\. Its columns are 'state', 'class'"),
        ("state,team,sayso_team\na,billing,shipping\n", "--label team=sayso_team"),
        ("state,team,moneys\na,billing,yes\n", "Rename it to 'money'"),
        ("state,stars\na,3\nb,0\n", r"line 3: labels\.stars: '0' is none of the levels"),
    ],
)
def test_doubtful_labels_are_never_guessed(tmp_path, content, message):
    (path := tmp_path / "rows.csv").write_text(content)
    with pytest.raises(InvalidRequestError, match=message):
        rows_of(path, QUESTIONS | STARS)


def test_a_level_named_by_a_number_is_read_by_its_name(tmp_path):
    (path := tmp_path / "rows.csv").write_text("state,stars,mood\na,1,2\nb,3,calm\n")
    found = [row.labels for row in rows_of(path, QUESTIONS | STARS)]
    assert found == [{"stars": "0", "mood": "2"}, {"stars": "2", "mood": "0"}]


def test_a_models_output_gives_agreement_and_not_accuracy(words_fit, tmp_path):
    label(write_states(tmp_path / "in.csv", STATES[:40]), None, out := tmp_path / "out.xlsx", fitted=words_fit)
    result = fit(out, {"team": TEAM}, tmp_path / "t.fit", features=["words"])
    assert result.questions["team"].table()[0][2] == "agreement"
    assert "agreement with that model" in evaluate(out, fitted=words_fit).notes[0]
    report = (tmp_path / "t.fit" / "report.html").read_text()
    assert "the answers of tickets.fit" in report
    assert "accuracy" not in report.lower().replace("not accuracy", "")


def test_a_corrected_review_file_feeds_fit_as_it_is(words_fit, tmp_path):
    doubtful = ["=1+1", "Nothing to do with anything", "zebra"]
    data, review = write_states(tmp_path / "in.csv", [*STATES[:200], *doubtful, *doubtful]), tmp_path / "review.xlsx"
    job = {"data": data, "questions": None, "output": tmp_path / "out.csv", "fitted": words_fit}
    label(**job, review=Review(review, hard=1, random=1))
    label(**job, review=Review(review, hard=5, random=20))
    rows = rows_of(review)
    assert Counter(row.hard for row in rows) == {True: 5, False: 20}
    assert {*doubtful} <= {row.state.data for row in rows}
    assert {row.labelled_by for row in rows} == {"tickets.fit"}

    book = openpyxl.load_workbook(review)
    book.active["B2"] = correction = "shipping" if rows[0].labels["team"] != "shipping" else "billing"
    book.save(review)
    assert {(row.labelled_by, row.hard) for row in rows_of(review)} == {("tickets.fit", True)}
    unmarked = fit(review, QUESTIONS, tmp_path / "t.fit", features=["words"], max_error=0.5)
    assert (unmarked.rows, "no row is marked as read" in unmarked.questions["team"].certificates[0].summary) == (
        25,
        True,
    )
    for number in range(2, 27):
        book.active[f"E{number}"] = "x"
    book.save(review)
    corrected = rows_of(review, state="State")
    assert (corrected[0].labels["team"], {row.labelled_by for row in corrected}) == (correction, {None})
    assert fit(review, QUESTIONS, tmp_path / "t.fit", features=["words"]).rows == 25
    with pytest.raises(InvalidRequestError, match="may hold corrections"):
        label(**job, review=Review(review))


@pytest.mark.parametrize(
    ("read", "labelled", "skipped"),
    [(range(5), 5, 0), ([0, 1, 7], 3, 5), ([10], 1, 0), (range(12), 12, 0)],
    ids=["the first few", "the easy ones", "a hard one", "all"],
)
def test_only_rows_marked_as_read_count_and_skipping_does_not_flatter(words_fit, tmp_path, read, labelled, skipped):
    review = Review(tmp_path / "review.csv", hard=2, random=10)
    label(write_states(tmp_path / "in.csv", STATES[:50]), None, tmp_path / "out.csv", fitted=words_fit, review=review)
    written = [row | {"read": "Yes" if number in read else ""} for number, row in enumerate(read_csv(review.path))]
    write_csv(review.path, written[::-1])  # Sorting the sheet changes nothing.
    rows = rows_of(review.path)
    assert (sum(bool(row.labels) for row in rows), {row.labelled_by for row in rows}) == (labelled, {None})
    assert sum(bool(row.skipped) and not row.hard for row in rows) == skipped


def test_a_skipped_row_counts_as_a_mistake(tmp_path):
    rows = [row | {"labels": {}, "skipped": ["team"]} if n % 3 == 0 else row for n, row in enumerate(tickets(300))]
    result = fit(rows, {"team": TEAM}, tmp_path / "t.fit", features=["words"], max_error=0.1, embedder=SMALL_EMBEDDER)
    (certificate,) = result.questions["team"].certificates
    assert (certificate.threshold, "were skipped" in certificate.summary) == (None, True)


def test_the_random_sample_is_blind_to_doubt_and_to_position(words_fit, tmp_path):
    data, samples = write_states(tmp_path / "in.csv", ["=1+1", *STATES[:399]]), []
    for hard in (0, 400):
        review = Review(tmp_path / "review.csv", hard=hard, random=100)
        label(data, None, tmp_path / "out.csv", state=["state", "id"], fitted=words_fit, review=review)
        samples.append([int(row["line"]) for row in read_csv(review.path) if row["hard"] == "false"])
    assert samples[0] == samples[1]
    assert 25 < sum(line > 200 for line in samples[0]) < 75
    assert "'=1+1" in [row["state: state"] for row in read_csv(review.path)]
    assert {"state": "=1+1", "id": "000"} in [row.state.data for row in rows_of(review.path)]


def knows_money(received):
    text = str(received.body["messages"][-1])
    return noul_reply(0 if any(word in text for word in ("charged", "invoice", "refund", "price")) else 9)


def test_a_head_answers_what_it_can_and_the_model_the_rest(serving, tmp_path):
    strangers = [f"The {thing} grows best in shade" for thing in ("fern", "moss", "hosta", "ivy")]
    stub, data = serving(intercept=knows_money), write_states(tmp_path / "in.csv", [*STATES[:300], *strangers])
    plan, out = Distillation(agreement=0.9, sample=120, features=["words"]), tmp_path / "out.csv"
    job = {"data": data, "questions": {"money": MONEY}, "output": out, "base_url": stub.url, "distil": plan}
    result = label(**job)
    rows, truth = read_csv(out), [row["labels"]["money"] for row in tickets(3000, seed=1)[:300]] + [False] * 4
    assert [row["money"] == "true" for row in rows] == truth
    assert Counter(row["answered_by"] for row in rows) == result.answered_by
    assert 120 <= result.answered_by["toy"] == len(stub.calls) < 200
    assert [row["answered_by"] for row in rows[-4:]] == ["toy"] * 4
    assert "differ from toy at most 10% of the time" in result.notes[0]
    first = out.read_bytes()
    assert (label(**job).stages, out.read_bytes()) == ([], first)
    assert (label(**job, partial=True).pending, out.read_bytes()) == (0, first)

    label(data, None, out, fitted=result.head, review=Review(tmp_path / "review.csv", random=0))
    turned_away = [row["state"] for row in read_csv(out) if row["money_accepted"] == "false"]
    assert [row["state: state"] for row in read_csv(tmp_path / "review.csv")] == turned_away != []


@pytest.mark.slow
def test_a_head_is_trained_further_on_the_rows_that_it_is_unsure_of(tmp_path, monkeypatch):
    """A state's answer follows from its word, and the sample has too few of each word to learn them all."""
    draw, known = Random(0), [*ANIMALS, *COLOURS]
    words = [draw.choice(known) for _ in range(250)]
    data = write_states(tmp_path / "in.csv", [f"{word} {number}" for number, word in enumerate(words)])
    yeses, noes = known[::2], known[1::2]
    model, out = Keywords({"true": yeses, "false": noes}), tmp_path / "out.csv"
    plan = Distillation(agreement=0.75, sample=60, features=["tuned"])
    monkeypatch.setattr("sayso.training.tuning._STEPS", 40)
    monkeypatch.setattr("sayso.training.fit.render_report", lambda *_: "")
    result = label(data, {"money": MONEY}, out, model=model, embedder=SMALL_EMBEDDER, distil=plan)
    fits = [stage.states for stage in result.stages if stage.name == "fit"]
    assert fits[0] == 60 < fits[1]
    assert "try 2" in result.notes[0]
    assert result.answered_by.get("fitted head", 0) > 50, result.notes
    assert len(model.asked) == len(set(model.asked))
    assert fmean((row["money"] == "true") == (row["state"].split()[0] in yeses) for row in read_csv(out)) > 0.95


def test_a_sample_that_is_too_small_to_certify_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("sayso.training.fit.render_report", lambda *_: "")
    data = write_states(tmp_path / "in.csv", [row["state"] for row in tickets(450)])
    model, plan = Keywords(TICKET_KEYWORDS), Distillation(agreement=0.85, sample=30, features=["words"])
    job = {"questions": {"money": MONEY}, "output": tmp_path / "out.csv", "model": model, "distil": plan}
    result = label(data, **job, embedder=SMALL_EMBEDDER)
    first, second = (stage.states for stage in result.stages if stage.name == "fit")
    assert first == 30 < second <= 150
    assert result.answered_by["fitted head"] > 200, result.notes
    asked = len(model.asked)
    assert label(data, **job, embedder=SMALL_EMBEDDER).answered_by == result.answered_by
    assert len(model.asked) == asked == result.answered_by["keywords"]


@pytest.mark.parametrize(
    ("intercept", "note"), [(knows_money, "Not certified"), (lambda _: noul_reply(0), "every row")]
)
def test_with_no_certificate_the_model_answers_every_row(serving, tmp_path, intercept, note):
    data, plan = write_states(tmp_path / "in.csv", STATES[:30]), Distillation(sample=20, features=["words"])
    result = label(data, {"money": MONEY}, tmp_path / "out.csv", base_url=serving(intercept=intercept).url, distil=plan)
    assert result.answered_by == {"toy": 30}
    assert any(note in each for each in result.notes)
    assert "left to the model" in result.notes[-1]
