"""Labelled rows, from a file or from Python, all checked before any model work."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sayso.content import as_text
from sayso.errors import InvalidRequestError, located, quote, read_from, refuse_misspelt_ids, suggest
from sayso.evaluation.files import LabelledFile
from sayso.examples import ExamplesInput
from sayso.questions import Choice, Noul, Question, Score, outcomes
from sayso.rubric import Rubric
from sayso.settings import Settings
from sayso.states import State

_TRUTHS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
_MARK = Noul()


Data = str | os.PathLike[str] | LabelledFile | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class LabelledRow:
    """`labels` maps a question's id to its right outcome. A question with no label here is not scored.

    A `hard` row was picked for being hard, so it is no part of a random sample. `labelled_by` names the model
    that gave its labels, if one did.
    """

    place: str
    state: State
    rubric: Rubric
    labels: dict[str, str]
    hard: bool = False
    labelled_by: str | None = None


def labelled_rows(
    data: Data, questions: object, examples: ExamplesInput | None, settings: Settings, limit: int | None
) -> list[LabelledRow]:
    shared = None if questions is None and not settings.fitted else Rubric(settings, questions, examples)
    rows, label_ids = [], set[str]()
    for place, record in islice(_records(data, shared), limit):
        with read_from(place):
            if not isinstance(record, Mapping) or not isinstance(record.get("labels"), Mapping):
                raise InvalidRequestError(
                    f'got {quote(record)}. Write a row as {{"state": ..., "labels": {{"question id": answer}}}}.'
                )
            rubric = Rubric(settings, record["questions"], examples) if record.get("questions") else shared
            if rubric is None:
                raise InvalidRequestError("no questions. Give a questions file, or each row its own.")
            label_ids.update(map(str, record["labels"]))
            if labels := _labels(record["labels"], rubric.questions):
                state = rubric.check_state(record.get("state"), record.get("messages"))
                labelled_by = str(record.get("labelled_by") or "") or None
                rows.append(LabelledRow(place, state, rubric, labels, _is_hard(record.get("hard")), labelled_by))
    if not rows:
        found = f"the rows have labels for {quote(sorted(label_ids))}" if label_ids else "no row has labels"
        raise InvalidRequestError(f"nothing to score: {found}. Key each row's labels by the ids of the questions.")
    return rows


def models_that_labelled(rows: Iterable[LabelledRow]) -> str | None:
    """Figures on their labels are agreement with them, and not accuracy."""
    return " and ".join(dict.fromkeys(row.labelled_by for row in rows if row.labelled_by)) or None


def agreement_notes(labelled_by: str | None) -> list[str]:
    note = (
        f"The labels are the answers of {labelled_by}, so these figures are agreement with that model, not accuracy. "
        "If a person has checked them, remove the column answered_by."
    )
    return [note] if labelled_by else []


def _records(data: Data, shared: Rubric | None) -> Iterable[tuple[str, Any]]:
    source = LabelledFile(data) if isinstance(data, str | os.PathLike) else data
    if isinstance(source, LabelledFile):
        return source.records(shared.questions if shared else None)
    return ((f"row {number}", record) for number, record in enumerate(source, 1))


def _labels(given: Mapping[str, Any], questions: Mapping[str, Question]) -> dict[str, str]:
    labels = {}
    with located("labels"):
        refuse_misspelt_ids(given.keys(), questions.keys())
        for question_id, question in questions.items():
            if not _is_blank(question, given.get(question_id)):
                with located(question_id):
                    labels[question_id] = parse_label(question, given[question_id])
    return labels


def _is_blank(question: Question, label: object) -> bool:
    """A spreadsheet exports a missing label as empty text, and a data frame as NaN."""
    if isinstance(label, str):
        return not label.strip() and label not in outcomes(question)
    return label is None or (isinstance(label, float) and math.isnan(label))


def _is_hard(mark: object) -> bool:
    with located("hard"):
        return not _is_blank(_MARK, mark) and parse_label(_MARK, mark) == "true"


def parse_label(question: Question, label: object) -> str:
    """Labels are typed by people and exported by spreadsheets, so case, spaces and `1.0` for 1 are forgiven."""
    keys = outcomes(question)
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    match question:
        case Choice():
            spellings, remedy = [(key, key) for key in keys], None
        case Score():
            spellings = [*zip(keys, keys, strict=True)]
            if isinstance(label, str):
                spellings += zip(map(as_text, question.criteria), keys, strict=True)
            remedy = f"Give a level's index as a number from 0 to {len(keys) - 1}."
        case Noul():
            spellings, remedy = list(_TRUTHS.items()), "Give true or false."
    exact = {key for spelling, key in spellings if spelling == text}
    matches = exact or {key for spelling, key in spellings if spelling.casefold() == text.strip().casefold()}
    if len(matches) != 1:
        remedy = remedy or suggest(text, keys)  # Only now: it compares the label with every option.
        raise InvalidRequestError(f"{quote(label)} matches {len(matches) or 'none'} of the answers. {remedy}")
    return matches.pop()
