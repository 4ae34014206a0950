"""The review file: doubtful rows for a person to correct, and a random sample, which alone can certify a threshold."""

import heapq
from collections.abc import Collection, Iterator
from pathlib import Path

from sayso.bulk.answers import StoredAnswer
from sayso.core.scoring import most_probable
from sayso.data.answer_columns import ANSWERED_BY, CONFIDENCE, DRAW, HARD, READ, SUGGESTED
from sayso.data.reviews import draw_name
from sayso.data.tables.formats import STDOUT, Destination
from sayso.data.tables.headers import MARK
from sayso.data.tables.states import marked_cell
from sayso.data.tables.table import Cells, Column, ColumnLook, cell_text, distinct_names
from sayso.errors import InvalidRequestError, quote
from sayso.labelling.job import LabellingJob
from sayso.labelling.options import DEFAULT_HARD, Review
from sayso.labelling.results import DIGITS
from sayso.util.files import digest, file_digest

# In characters.
_TEXT_WIDTH = 80
_MOST_ANSWER_WIDTH = 30
_ARROW_WIDTH = 4


class ReviewWriter:
    def __init__(self, review: Review, job: LabellingJob, taken: Collection[Path]) -> None:
        for name, count in {"hard": review.hard or 0, "random": review.random}.items():
            if not isinstance(count, int) or count < 0:
                raise InvalidRequestError(f"got {quote(count)}. Give a number of rows, 0 or more.", ("review", name))
        self._review, self._job = review, job
        self.path = Path(review.path).expanduser()
        if self.path == STDOUT:
            raise InvalidRequestError("the review file cannot go to standard output. Name a file.")
        self._destination = Destination.of(self.path, None, taken, job.table.permissions)
        self._refuse_to_lose_corrections()

    def write(self) -> str:
        """Gives a line for the summary."""
        job, salt = self._job, self._job.answerer.key
        # First, and blind to the answers. Another model or fit draws another sample.
        drawn = heapq.nsmallest(self._review.random, self._answered(), key=lambda each: digest(salt, each[0]))
        random = {number: draw_name(salt[:4], place) for place, (_, number, _) in enumerate(drawn, 1)}
        doubts = (
            (
                all(answer.accepted is not False for answer in answers),
                min(max(answer.probabilities) for answer in answers),
                number,
            )
            for _, number, answers in self._answered()
            if number not in random
        )
        if self._review.hard is None and any(question.certified for question in job.columns.questions):
            hard = {number for is_accepted, _, number in doubts if not is_accepted}
        else:
            most = DEFAULT_HARD if self._review.hard is None else self._review.hard
            hard = {number for *_, number in heapq.nsmallest(most, doubts)}
        self._refuse_to_lose_corrections()
        rows = (((), self._cells(number, random.get(number))) for number in [*random, *sorted(hard)])
        columns = self._columns()
        self._destination.write(columns, rows, looks=self._looks(len(columns)))
        job.runner.store.put({file_digest(self.path): b"review"})
        written = f"Wrote {len(random)} random and {len(hard)} hard rows to {self.path} for review."
        return f"{written} Put yes under '{READ}' in each row that you check, and give the file as --corrections."

    def _answered(self) -> Iterator[tuple[str, int, list[StoredAnswer]]]:
        for key, number in self._job.backlog.entries():
            answers, _ = self._job.answers(key)
            if answers:
                yield key, number, answers

    def _columns(self) -> list[Column]:
        labels = [question.columns[0] for question in self._job.columns.questions]
        columns = [
            *(Column(MARK + name, str) for name in self._job.states.names),
            *labels,
            Column(READ, str),
            Column(HARD, bool),
            *(
                each
                for key, kind in labels
                for each in (Column(key + SUGGESTED, kind), Column(key + CONFIDENCE, float))
            ),
            Column(ANSWERED_BY, str),
            Column(self._job.table.unit, int),
            Column(DRAW, str),
        ]
        names = distinct_names(column.name for column in columns)
        return [Column(name, column.kind) for name, column in zip(names, columns, strict=True)]

    def _looks(self, columns: int) -> list[ColumnLook]:
        """A person sees the text, the answers and the mark. The rest is for sayso, when it reads the file back."""
        shown = [ColumnLook(_TEXT_WIDTH // min(len(self._job.states.names), 2))] * len(self._job.states.names)
        for question in self._job.columns.questions:
            longest = max(len(cell_text(each)) for each in (question.key, *question.answers))
            shown.append(ColumnLook(min(longest + _ARROW_WIDTH, _MOST_ANSWER_WIDTH), choices=question.answers))
        shown.append(ColumnLook(len(READ) + _ARROW_WIDTH, choices=["yes"]))
        return shown + [ColumnLook(is_hidden=True)] * (columns - len(shown))

    def _cells(self, number: int, draw: str | None) -> Cells:
        """A row with no `draw` is a hard one."""
        distinct = self._job.backlog.get(number)
        answers, answered_by = self._job.answers(distinct.key)
        assert answers is not None
        state = distinct.state
        parts = state.values() if isinstance(state, dict) and len(self._job.states.names) > 1 else [state]
        labels, suggestions = [], list[object]()
        for question, answer in zip(self._job.columns.questions, answers, strict=True):
            labels.append(question.answers[most_probable(answer.probabilities)])
            suggestions += [labels[-1], round(max(answer.probabilities), DIGITS)]
        return [*map(marked_cell, parts), *labels, None, draw is None, *suggestions, answered_by, number, draw]

    def _refuse_to_lose_corrections(self) -> None:
        """Only a review file that is exactly as sayso wrote it is replaced."""
        if self.path.exists() and not self._job.runner.store.get(file_digest(self.path)):
            raise InvalidRequestError(
                f"{self.path} exists, and may hold corrections. To use them, give it as --corrections, and any new "
                "review another name."
            )
