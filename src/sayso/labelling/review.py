"""The review file: doubtful rows for a person to correct, and a random sample, which alone can certify a threshold."""

import hashlib
import heapq
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from sayso.errors import InvalidRequestError, quote
from sayso.fingerprints import digest
from sayso.labelling.columns import DIGITS, most_probable
from sayso.labelling.job import Job
from sayso.labelling.outcomes import Outcome
from sayso.tables.answers import ANSWERED_BY, CONFIDENCE, HARD, SUGGESTED
from sayso.tables.states import MARK
from sayso.tables.table import Cells, Column, distinct_names
from sayso.tables.writing import STDOUT, Destination

DEFAULT_HARD = 100
DEFAULT_RANDOM = 200


@dataclass(frozen=True)
class Review:
    """Has `random` states drawn from all, and the `hard` most doubtful of the others.

    By default those are all that a fit did not accept, or with no certified fit, the 100 least certain.
    """

    path: str | os.PathLike[str]
    hard: int | None = None
    random: int = DEFAULT_RANDOM


class ReviewWriter:
    def __init__(self, review: Review, job: Job, taken: Collection[Path]) -> None:
        for name, count in {"hard": review.hard or 0, "random": review.random}.items():
            if not isinstance(count, int) or count < 0:
                raise InvalidRequestError(f"got {quote(count)}. Give a number of rows, 0 or more.", ("review", name))
        self._review, self._job = review, job
        self.path = Path(review.path).expanduser()
        if self.path == STDOUT:
            raise InvalidRequestError("the review file cannot go to standard output. Name a file.")
        self._destination = Destination.of(self.path, None, taken)
        self._refuse_to_lose_corrections()

    def write(self) -> str:
        """Gives a line for the summary."""
        job, salt = self._job, self._job.fingerprint
        # First, and blind to the answers. Another model or fit draws another sample.
        drawn = heapq.nsmallest(self._review.random, self._answered(), key=lambda each: digest(salt, each[0]))
        random = {number for _, number, _ in drawn}
        doubts = (
            (False not in outcome.accepted, min(map(max, outcome.probabilities)), number)
            for _, number, outcome in self._answered()
            if number not in random
        )
        if self._review.hard is None and any(question.certified for question in job.columns.questions):
            hard = {number for is_accepted, _, number in doubts if not is_accepted}
        else:
            most = DEFAULT_HARD if self._review.hard is None else self._review.hard
            hard = {number for *_, number in heapq.nsmallest(most, doubts)}
        self._refuse_to_lose_corrections()
        rows = (((), self._cells(number, number in hard)) for number in sorted(random | hard))
        self._destination.write(self._columns(), rows)
        job.store.put({_content_key(self.path): b"review"})
        return f"Wrote {len(hard)} hard and {len(random)} random rows to {self.path} for review."

    def _answered(self) -> Iterator[tuple[str, int, Outcome]]:
        for key, number in self._job.backlog.entries():
            outcome, _ = self._job.outcome(key)
            if outcome and not outcome.error:
                yield key, number, outcome

    def _columns(self) -> list[Column]:
        labels = [question.columns[0] for question in self._job.columns.questions]
        columns = [
            *(Column(MARK + name, str) for name in self._job.states.names),
            *labels,
            Column(HARD, bool),
            *(
                each
                for key, kind in labels
                for each in (Column(key + SUGGESTED, kind), Column(key + CONFIDENCE, float))
            ),
            Column(ANSWERED_BY, str),
            Column(self._job.table.unit, int),
        ]
        names = distinct_names(column.name for column in columns)
        return [Column(name, column.kind) for name, column in zip(names, columns, strict=True)]

    def _cells(self, number: int, is_hard: bool) -> Cells:
        item = self._job.backlog.item(number)
        state, (outcome, answered_by) = item.state, self._job.outcome(item.key)
        assert outcome is not None
        parts = state.values() if isinstance(state, dict) and len(self._job.states.names) > 1 else [state]
        asked = list(zip(self._job.columns.questions, outcome.probabilities, strict=True))
        suggestions = [(each.answers[most_probable(shares)], round(max(shares), DIGITS)) for each, shares in asked]
        answers = [answer for answer, _ in suggestions]
        return [*parts, *answers, is_hard, *(cell for pair in suggestions for cell in pair), answered_by, number]

    def _refuse_to_lose_corrections(self) -> None:
        """Only a review file that is exactly as sayso wrote it is replaced."""
        if self.path.exists() and not self._job.store.get(_content_key(self.path)):
            raise InvalidRequestError(f"{self.path} exists, and may hold corrections. Give the review another name.")


def _content_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
