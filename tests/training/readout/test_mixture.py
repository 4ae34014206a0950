import json
import re
from collections import Counter
from datetime import datetime
from random import Random

import pytest

from sayso import Choice, InvalidRequestError, Noul
from sayso.core.questions import demonstrations, outcomes
from sayso.core.states import parse_state
from sayso.lm.prompts.options import is_catch_all
from sayso.training.readout.generated import records
from sayso.training.readout.mixture import GENERATED_TASKS, generated_cases, labelled_cases
from sayso.training.readout.tasks import find_tasks, read_task

FRUITS = ["apple", "fig", "kiwi", "lime", "pear", "plum"]


def task_of(folder, rows, questions=None):
    (folder / "task").mkdir()
    (folder / "task" / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if questions:
        (folder / "task" / "questions.json").write_text(json.dumps(questions))
    return read_task("task", find_tasks(folder)["task"])


@pytest.mark.parametrize("name", GENERATED_TASKS)
def test_generated_cases_are_valid_varied_and_repeatable(name):
    cases = generated_cases(name, 40_000)
    for case in cases:
        assert case.answer in outcomes(case.question)
        parse_state(case.state)
    assert Counter(case.answer for case in cases).most_common(1)[0][1] < 0.7 * len(cases)
    fewer = generated_cases(name, 5000)
    assert fewer == cases[: len(fewer)]


def test_labels_about_dates_follow_from_the_state():
    rng, checked = Random(0), 0
    for case in (case for _ in range(200) for case in records.dates(rng)):
        found = re.findall(r"\d{4}-\d\d-\d\d", case.state) if isinstance(case.state, str) else []
        if found and case.question.instructions.endswith("late?"):
            due, done = map(datetime.fromisoformat, found)
            assert case.answer == str(done > due).lower()
            checked += 1
    assert checked > 5


def test_a_reworded_choice_keeps_its_answer(tmp_path):
    rows = [{"state": f"{fruit} {number}", "labels": {"q": fruit}} for fruit in FRUITS for number in range(60)]
    task = task_of(tmp_path, rows, {"q": {"type": "choice", "criteria": dict.fromkeys(FRUITS)}})
    kinds = Counter()
    for case in labelled_cases(task, 10**6):
        if not isinstance(case.state, str):
            kinds["item"] += 1
            continue
        fruit, question = case.state.split()[0], case.question
        if isinstance(question, Noul):
            assert case.answer == str(fruit in question.instructions).lower()
            kinds[case.answer] += 1
        elif fruit in question.criteria:
            assert case.answer == fruit
            kinds["wrong catch-all"] += any(is_catch_all(question, key) for key in question.criteria)
        else:
            assert is_catch_all(question, case.answer)
            kinds["right catch-all"] += 1
        for example in demonstrations("q", question):
            assert example.state.data != case.state
            assert example.state.data.startswith(example.outcome)
            kinds["example"] += 1
    assert (+kinds).keys() == {"item", "true", "false", "wrong catch-all", "right catch-all", "example"}


def test_questions_about_tags_follow_their_logic(tmp_path):
    rng = Random(0)
    rows = [{"state": " ".join(tags), "tags": tags} for tags in (rng.sample(FRUITS, 2) for _ in range(200))]
    kinds = set()
    for case in labelled_cases(task_of(tmp_path, rows), 10**6):
        if isinstance(case.question, Choice):
            assert [key for key in case.question.criteria if key in case.state] in ([case.answer], [])
        elif isinstance(case.state, str):
            asked = case.question.instructions
            holds = [fruit in case.state for fruit in FRUITS if fruit in asked]
            kind = "not" if re.search("nothing|free of|not ", asked) else "both" if "both" in asked else len(holds)
            assert case.answer == str({"not": not any(holds), "both": all(holds)}.get(kind, any(holds))).lower()
            kinds.add(kind)
    assert kinds == {1, 2, "not", "both"}


def test_only_training_files_are_tasks(tmp_path):
    for name in ["a/train.jsonl", "a/test.jsonl", "b/test.jsonl", "extra/c.jsonl", "extra/test.jsonl"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_tasks(tmp_path) == {"a": tmp_path / "a/train.jsonl", "c": tmp_path / "extra/c.jsonl"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([], "Write a JSON object"),
        ({"state": "x"}, "no labels"),
        ({"labels": {"q": True}}, "state"),
        ({"state": "x", "labels": {"p": True}}, "labels.p: no question"),
        ({"state": "x", "labels": {"q": "perhaps"}}, "labels.q: 'perhaps'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InvalidRequestError, match=f"train.jsonl, line 2.*{message}"):
        task_of(tmp_path, [{"state": "x", "labels": {"q": True}}, row], {"q": {"type": "noul"}})
