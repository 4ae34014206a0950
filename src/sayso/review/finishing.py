"""Writes the labelled file and what the other commands need to carry on, and finds the rows left for the person."""

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.bulk.answers import Answerer, StoredAnswer
from sayso.bulk.runner import BulkRunner, OnProgress
from sayso.bulk.store import open_store
from sayso.client import SystemOneClient
from sayso.core.questions import Question
from sayso.data.documents import write_text
from sayso.labelling.label import label
from sayso.labelling.results import LabelResult
from sayso.review.lessons import Lesson
from sayso.review.rows import InputTable, Rows

QUESTIONS_FILE = "questions.json"
LABELS_FILE = "labelled.jsonl"

# More than anyone reads at one sitting. Writing the file again brings the next ones.
_MOST_ROWS_LEFT_AT_HAND = 2000


@dataclass(frozen=True)
class Written:
    """`left` has the answers about the least certain of the `left_count` states that need a person, in that order.

    With no certificate, every state does.
    """

    result: LabelResult
    left: dict[str, dict[str, StoredAnswer]]
    left_count: int


def write_lessons(
    folder: Path, wire_questions: Mapping[str, Any], questions: Mapping[str, Question], lessons: Sequence[Lesson]
) -> None:
    write_text(folder / QUESTIONS_FILE, json.dumps(wire_questions, ensure_ascii=False, indent=2) + "\n")
    lines = (json.dumps(each.record(questions), ensure_ascii=False) + "\n" for each in lessons)
    write_text(folder / LABELS_FILE, "".join(lines))


def write_labelled(
    source: InputTable,
    rows: Rows,
    output: Path,
    questions: Mapping[str, Question],
    lessons: Sequence[Lesson],
    client: SystemOneClient,
    store: Path | None,
    on_progress: OnProgress,
) -> Written:
    in_file = [each for each in lessons if each.answers and rows.states.find(each.row.key)]
    result = label(
        source.path,
        questions,
        output,
        state=rows.columns,
        sheet=source.sheet,
        encoding=source.encoding,
        corrections=[[each.record(questions) for each in in_file]] if in_file else [],
        store=store,
        on_progress=on_progress,
        client=client,
    )
    own = {each.row.key: each.answers for each in in_file}
    count = 0

    def unaccepted(answerer: Answerer) -> Iterator[tuple[float, str, dict[str, StoredAnswer]]]:
        nonlocal count
        for key, _ in rows.states.entries():
            answers = dict(zip(questions, answerer.answers(key) or (), strict=False))
            open_questions = [name for name in questions if name not in own.get(key, ())]
            # A row that failed has no answers, and comes first.
            confidences = [
                max(answers[name].probabilities) if answers else 0
                for name in open_questions
                if not (answers and answers[name].accepted)
            ]
            if confidences:
                count += 1
                yield min(confidences), key, answers

    with open_store(store) as kept:
        answerer = Answerer(BulkRunner(kept, on_progress), client.question_set(questions), client.settings)
        least_certain = heapq.nsmallest(_MOST_ROWS_LEFT_AT_HAND, unaccepted(answerer))
    return Written(result, {key: answers for _, key, answers in least_certain}, count)
