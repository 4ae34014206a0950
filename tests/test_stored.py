"""What users stored with a released sayso. Never write these files again: they stand for those that users hold."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from sayso import InvalidRequestError, Review, SystemOneClient, evaluate, fit, label
from tests.support.labelling import read_csv
from tests.support.models import GRANITE
from tests.support.reviews import reviewing
from tests.support.tickets import QUESTIONS

STORED = Path(__file__).parent / "stored"
FOLDERS = STORED / "format-1"
LABELLING = STORED / "labelling-1"
# int8 weights are rounded differently on another CPU, or with other threads. This is the most that one answer may move.
TOLERANCES = {"hidden-int8": 0.05, "embedder-int8": 0.05, "default-model": 0.1}
MEAN_TOLERANCE = 0.015


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def probabilities(answer):
    return answer.get("probabilities") or {"true": answer["noul"]}


def assert_gives_its_answers(place, name):
    rows = json_lines(place / f"{name}.answers.jsonl")
    with SystemOneClient(fitted=place / f"{name}.fit", device="cpu") as client:
        responses = list(client.system_one_many([row["state"] for row in rows]))
    shifts = []
    for row, response in zip(rows, responses, strict=True):
        answers = response.model_dump(mode="json")["answers"]
        assert answers.keys() == row["answers"].keys()
        for key, stored in row["answers"].items():
            assert probabilities(answers[key]) == pytest.approx(probabilities(stored), abs=TOLERANCES.get(name, 1e-3))
            assert answers[key].get("x_accepted") == stored.get("x_accepted")
            shifts += [abs(probabilities(answers[key])[each] - was) for each, was in probabilities(stored).items()]
    assert fmean(shifts) < MEAN_TOLERANCE


@pytest.mark.parametrize(
    "name",
    [
        "words",
        "embedder",
        "hidden",
        "hidden-int8",
        "readout",
        "readout-v1",
        "cascade",
        "certificate",
        "catch-all",
        pytest.param("default-model", marks=pytest.mark.slow),
    ],
)
def test_a_folder_of_format_1_gives_its_answers(name, default_model):
    assert_gives_its_answers(FOLDERS, name)


@pytest.mark.parametrize(
    "name", ["certificate", "embedder-int8", "tuned-pair", pytest.param("learned-readout", marks=pytest.mark.slow)]
)
def test_a_folder_of_format_2_gives_its_answers(name):
    assert_gives_its_answers(STORED / "format-2", name)


@pytest.mark.slow
def test_a_trained_readout_gives_its_answers():
    with SystemOneClient(model=GRANITE, readout=STORED / "readout-1.safetensors", precision="float32") as client:
        answers = client.system_one("I was charged twice", QUESTIONS).answers
    assert (answers["money"].noul, answers["team"].probabilities["billing"]) == pytest.approx(
        (0.4083, 0.4427), abs=1e-3
    )


def test_in_format_1_a_harmless_level_no_longer_collects_unfamiliar_text(tmp_path):
    folder = shutil.copytree(FOLDERS / "catch-all.fit", tmp_path / "renamed.fit")
    (folder / "fit.json").write_text((folder / "fit.json").read_text().replace('"other"', '"none"'))
    with SystemOneClient(fitted=folder) as client:
        assert client.system_one("What is the capital of Peru?").answers["team"].probabilities["none"] < 0.95
    with SystemOneClient(fitted=FOLDERS / "catch-all.fit") as client:
        assert client.system_one("What is the capital of Peru?").answers["team"].probabilities["other"] > 0.99


def test_a_corrected_review_file_keeps_every_label(tmp_path):
    review, rows = LABELLING / "corrected-review.xlsx", json_lines(LABELLING / "corrected-review.rows.jsonl")
    evaluation = evaluate(review, fitted=FOLDERS / "words.fit")
    found = [(each.state, each.question_id, each.label) for each in evaluation.predictions]
    assert found == [(row["state"], key, value) for row in rows for key, value in row["labels"].items()]
    result = fit(review, QUESTIONS, tmp_path / "again.fit", features=["words"])
    assert {key: each.training_rows for key, each in result.questions.items()} == {"team": 30, "mood": 29, "money": 30}
    assert {each.labelled_by for each in result.questions.values()} == {"words.fit"}
    assert "no row is marked as read" in result.notes[0]


def test_a_half_finished_checkpoint_is_carried_on(tmp_path):
    place = shutil.copytree(LABELLING, tmp_path / "job")
    job = {"state": "message", "fitted": FOLDERS / "words.fit", "store": place / "half-finished.sqlite"}
    arguments = place / "tickets.csv", None, place / "out.csv"
    # The checkpoint knows which review file nobody has edited, and so may be replaced.
    with pytest.raises(InvalidRequestError, match="may hold corrections"):
        label(*arguments, review=Review(place / "corrected-review.xlsx"), **job)
    assert label(*arguments, review=Review(place / "unread-review.csv"), **job).answered == 60
    assert (place / "out.csv").read_bytes() == (place / "finished.csv").read_bytes()


def test_a_review_of_format_1_keeps_every_answer_and_its_check(tmp_path):
    place = shutil.copytree(STORED / "review-1", tmp_path / "review")
    with reviewing(place / "inbox.csv") as person:
        view = person.look("check")
        assert (view["read"], view["skipped"], view["max_error"], view["reworded"]) == (24, 1, 0.2, [])
        assert [verdict["more_rows_needed"] for verdict in view["result"]["verdicts"]] == [16] * 3
        assert view["result"]["is_current"]
        person.write()
    own = [row for row in read_csv(person.session.output) if row["answered_by"] == "person"]
    assert own == read_csv(place / "answered-by-person.csv")
