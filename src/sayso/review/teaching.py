"""Keeps a queue of rows to teach ahead of the person, and the guide's fit abreast of their labels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sayso.bulk.runner import OnProgress
from sayso.config import Settings
from sayso.core.questions import Question
from sayso.core.states import parse_state, state_text
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import Backlog, DistinctState
from sayso.models.fitted.heads import Array
from sayso.review.guide import Guide, Progress
from sayso.review.lessons import Lesson
from sayso.training.sources import embedders_for

_POOL_ROWS = 1000
_LABELS_BETWEEN_FITS = 5
_ROWS_READ_AT_ONCE = 100
_QUEUE_ROWS = 30
# Of the labels so far. Fewer would hardly change the fit.
_SHARE_BETWEEN_FITS = 0.1


@dataclass(frozen=True)
class Situation:
    """A copy of what the person has done. `seen` has the states that were answered or skipped."""

    version: str
    questions: Mapping[str, Question]
    states: Backlog
    lessons: Sequence[Lesson]
    seen: Collection[str]


@dataclass(frozen=True)
class Advice:
    """For that `version` of the questions. The `queue` has states' keys, and the rest is the `Guide`'s."""

    version: str = ""
    queue: Sequence[str] = ()
    probabilities: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    right: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    progress: Sequence[Progress] = ()


class Teacher:
    """One thread calls `advance`. Any may read `advice`."""

    def __init__(self, folder: Path, settings: Settings, store: Path | None) -> None:
        self._folder, self._settings, self._store = folder, settings, store
        self._guide: Guide | None = None
        self._learnt: set[tuple[str, str, int]] = set()
        self.advice = Advice()

    def advance(self, now: Situation, on_progress: OnProgress) -> bool:
        """Does one short piece of work, if any is due."""
        is_new = now.version != self.advice.version
        # From the other end than the check's sample, so that few rows are asked twice.
        drawn = now.states.sample(_POOL_ROWS + len(now.seen), from_end=True)
        pool = [row for row in drawn if row.key not in now.seen][:_POOL_ROWS]
        rows = [*(each.row for each in now.lessons), *pool]
        if is_new or not self._guide:
            on_progress("Getting ready to learn", 0, 0)
            self._guide = self._guide_for(rows)
            self._guide.start_again({row.key for row in rows})
            self._learnt = set()
        guide = self._guide
        unread = [row for row in rows if not guide.has_looked_at(row.key)]
        labels = {(each.row.key, *answer) for each in now.lessons for answer in each.answers.items()}
        changed = {key for key, _, _ in labels ^ self._learnt}
        queue = [key for key in self.advice.queue if key not in now.seen]
        if len(changed) >= max(_LABELS_BETWEEN_FITS, _SHARE_BETWEEN_FITS * len(now.lessons)):
            stage = "Learning from your answers"
            on_progress(stage, 0, 0)
            guide.learn(now.lessons, now.questions, lambda *_: on_progress(stage, 0, 0))
            self._learnt = labels
        elif len(unread) >= min(_ROWS_READ_AT_ONCE, len(pool) / 10) and unread:
            on_progress("Looking for the rows that teach most", max(0, len(pool) - len(unread)), len(pool))
            guide.look_at(unread[:_ROWS_READ_AT_ONCE])
        elif not is_new and (len(queue) > _QUEUE_ROWS / 2 or len(self.advice.queue) < _QUEUE_ROWS):
            return False
        queue = guide.pick([row.key for row in pool], now.lessons, now.questions, _QUEUE_ROWS)
        self.advice = Advice(now.version, queue, guide.probabilities, guide.right, guide.progress)
        return True

    def close(self) -> None:
        if self._guide:
            self._guide.close()
            self._guide = None

    def _guide_for(self, rows: Sequence[DistinctState]) -> Guide:
        """Other columns may be in another language."""
        embedder, *_ = embedders_for(list(_texts(rows)), self._settings)
        if self._guide and self._guide.embedder == embedder:
            return self._guide
        self.close()
        return Guide(self._folder, embedder, self._settings, self._store)


def _texts(rows: Sequence[DistinctState]) -> Iterator[str]:
    """As a fit reads them. A state that is refused is named when the model comes to it."""
    for row in rows:
        with suppress(InvalidRequestError):
            yield state_text(parse_state(row.state))
