"""Reads a folder of labelled tasks. It opens training files only, so test rows may lie beside them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso.core.content import Content, checked_content
from sayso.core.questions import Question, parse_questions
from sayso.data.labels import parse_label
from sayso.errors import InvalidRequestError, located, quote, read_from, suggest
from sayso.training.readout.cases import Case

_TRAINING_FILE = "train.jsonl"
_LOOSE_TASKS = "extra"


@dataclass(frozen=True)
class TaggedRow:
    """`tags` are all that hold of the state, so every other tag of its task does not."""

    state: Content
    tags: tuple[str, ...]


@dataclass(frozen=True)
class LabelledTask:
    """Each of `rows` has a case for every question that was answered about one state.

    `meanings` has, for some tags, the yes/no question that the tag answers.
    """

    name: str
    rows: list[list[Case]] = field(default_factory=list)
    tagged_rows: list[TaggedRow] = field(default_factory=list)
    meanings: Mapping[str, str] = field(default_factory=dict)


def find_tasks(folder: Path) -> dict[str, Path]:
    """The file of each task, by name: every `<name>/train.jsonl`, and every `extra/<name>.jsonl`."""
    files = {path.stem: path for path in folder.glob(f"{_LOOSE_TASKS}/*.jsonl") if path.stem != "test"}
    files |= {path.parent.name: path for path in folder.glob(f"*/{_TRAINING_FILE}")}
    if not files:
        raise InvalidRequestError(
            f"found no task in {folder}. Give each task a folder there, with its rows in {_TRAINING_FILE}."
        )
    return dict(sorted(files.items()))


def read_task(name: str, path: Path) -> LabelledTask:
    prefix = "" if path.name == _TRAINING_FILE else f"{name}."
    questions_file, meanings_file = (path.with_name(f"{prefix}{kind}.json") for kind in ("questions", "meanings"))
    shared = None
    if questions_file.exists():
        with read_from(str(questions_file)):
            shared = parse_questions(_parse_object(questions_file.read_bytes()))
    with read_from(str(meanings_file)):
        meanings = _parse_object(meanings_file.read_bytes()) if meanings_file.exists() else {}
    task = LabelledTask(name, meanings={tag: str(meaning) for tag, meaning in meanings.items()})
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            with read_from(f"{path}, line {number}"):
                _add_row(task, _parse_object(line), shared)
    if not task.rows and not task.tagged_rows:
        raise InvalidRequestError(f"{path} has no labelled row. Add some, or remove the file.")
    return task


def _parse_object(text: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"not valid JSON ({error}). Correct it.") from None
    if not isinstance(parsed, dict):
        raise InvalidRequestError(f"got {quote(parsed)}. Write a JSON object.")
    return parsed


def _add_row(task: LabelledTask, record: dict[str, Any], shared: Mapping[str, Question] | None) -> None:
    with located("state"):
        state = checked_content(record.get("state"))
    if isinstance(record.get("tags"), list):
        task.tagged_rows.append(TaggedRow(state, tuple(map(str, record["tags"]))))
        return
    if not isinstance(record.get("labels"), dict):
        raise InvalidRequestError('the row has no labels. Add "labels": {"question id": answer}, or "tags": [...].')
    questions = parse_questions(record["questions"]) if record.get("questions") else shared
    if questions is None:
        raise InvalidRequestError("no questions. Give the task a questions.json, or each row its own.")
    if cases := list(_cases(state, questions, record["labels"])):
        task.rows.append(cases)


def _cases(state: Content, questions: Mapping[str, Question], labels: Mapping[str, Any]) -> Iterator[Case]:
    for question_id, label in labels.items():
        with located("labels", question_id):
            if question_id not in questions:
                raise InvalidRequestError(f"no question has this id. {suggest(question_id, questions)}")
            if label is not None:
                yield Case(state, questions[question_id], parse_label(questions[question_id], label))
