"""The person's labels as rows for `fit`, `label` and a file. Only the check's sample counts as random."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sayso.core.questions import Question, outcomes
from sayso.core.states import parse_state
from sayso.labelling.backlog import DistinctState
from sayso.review.history import Answers, History
from sayso.review.rows import Rows
from sayso.util.files import digest


@dataclass(frozen=True)
class Lesson:
    """`answers` has an index for each question that was answered. In a `random` row, the others were skipped."""

    row: DistinctState
    answers: Mapping[str, int]
    random: bool = False

    @property
    def is_text(self) -> bool:
        """A fit reads no images."""
        return not parse_state(self.row.state).images

    def record(self, questions: Mapping[str, Question]) -> dict[str, Any]:
        labels = {name: outcomes(questions[name])[index] for name, index in self.answers.items()}
        record = {"state": self.row.state, "labels": labels, "hard": not self.random, "levels_from": 0}
        skipped = [name for name in questions if self.random and name not in labels]
        return record | ({"skipped": skipped} if skipped else {})


def answered(history: History, rows: Rows) -> dict[str, Lesson]:
    """By their states' keys. A row that has left the file still teaches, but one that was read in other columns not."""
    lessons = {}
    for key, answers in history.answers.items():
        entry = history.by_state[key][-1]
        if answers.valid and (entry.columns == rows.columns or rows.states.find(key)):
            lessons[key] = Lesson(entry.row, answers.valid)
    return lessons


def random_sample(history: History, rows: Rows) -> tuple[list[Lesson], str | None]:
    """The states in the order of their draw, as far as each was read or skipped in the check; and the next one's key.

    The order is blind to the answers, and to the order of the file. New rows take their places in it, and the sample
    stops at the first of them until that is read.
    """
    skipped, sample = history.skips("check"), []
    key = rows.states.key_after("")
    while key and (key in skipped or history.is_complete(history.blind.get(key))):
        sample.append(Lesson(history.by_state[key][0].row, history.blind.get(key, Answers()).valid, random=True))
        key = rows.states.key_after(key)
    return sample, key


def lessons_digest(version: str, lessons: list[Lesson]) -> str:
    return digest(version, sorted((each.row.key, list(each.answers.items())) for each in lessons))
