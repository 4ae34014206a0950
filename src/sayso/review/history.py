"""What the journal's events add up to: the questions, and each state's answers from the person."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sayso.core.questions import Question, parse_questions
from sayso.data.answer_columns import answer_cells
from sayso.labelling.backlog import DistinctState
from sayso.review.journal import Event, Fitted, Goal, Journal, Label, Rewording, Setup, Step, Undo
from sayso.util.files import digest


@dataclass
class Entry:
    """A label, with its answers under the ids that their questions have now.

    `reworded` has the questions that have changed since, and `withdrawn` those that the person wants to answer again.
    """

    id: int
    step: Step
    row: DistinctState
    columns: list[str]
    answers: dict[str, str | bool]
    reworded: set[str] = field(default_factory=set)
    withdrawn: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Answers:
    """A state's latest answers, by question: the index of each that is `valid`, and each of the `misfits` as given."""

    valid: dict[str, int] = field(default_factory=dict)
    misfits: dict[str, str | bool] = field(default_factory=dict)


class History:
    """`answers` has every state that got one, by its key, and `blind` only what was answered in the check."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.setup = Setup()
        self.version = ""
        """A digest of the columns and the questions."""
        self.questions: dict[str, Question] = {}
        self.max_error: float | None = None
        self.fits: list[Fitted] = []
        self.entries: dict[int, Entry] = {}
        self.by_state: dict[str, list[Entry]] = defaultdict(list)
        self.answers: dict[str, Answers] = {}
        self.blind: dict[str, Answers] = {}
        self.next_id = 1
        self.changes = 0
        """Goes up with all that would change the labelled file."""
        self._cells: dict[str, list[str] | list[bool]] = {}
        self._last_wording: dict[str, Question] = {}
        for event in journal.events:
            self._apply(event)

    def record(self, event: Event) -> None:
        self._journal.append(event)
        self._apply(event)
        self.changes += not isinstance(event, Goal)

    def is_complete(self, answers: Answers | None) -> bool:
        return answers is not None and len(answers.valid) == len(self.questions)

    def skips(self, step: Step) -> dict[str, int]:
        """The states that were passed over in that step, and not answered there later, each with its label's id."""
        latest = {entry.row.key: entry for entry in self.entries.values() if entry.step == step}
        return {key: entry.id for key, entry in latest.items() if not entry.answers}

    def reworded(self) -> dict[str, int]:
        """For each question that was changed, how many of its earlier answers stand until the person says otherwise."""
        found = {(entry.row.key, name) for entry in self.entries.values() for name in entry.reworded}
        return Counter(name for key, name in found if name in self.answers[key].valid)

    def _apply(self, event: Event) -> None:
        match event:
            case Setup():
                self._set_up(event)
            case Label():
                entry = Entry(event.id, event.step, DistinctState.of(event.state, 0), self.setup.columns, event.answers)
                self.entries[entry.id] = entry
                self.by_state[entry.row.key].append(entry)
                self.next_id = entry.id + 1
                self._update(entry.row.key)
            case Undo():
                for entry in [self.entries.pop(each) for each in event.labels if each in self.entries]:
                    self.by_state[entry.row.key].remove(entry)
                    self._update(entry.row.key)
            case Rewording():
                for entry in self.entries.values():
                    if event.question in entry.reworded and not event.keep:
                        entry.withdrawn.add(event.question)
                    entry.reworded.discard(event.question)
                self._update(*self.by_state)
            case Goal():
                self.max_error = event.max_error
            case Fitted():
                self.fits.append(event)

    def _set_up(self, setup: Setup) -> None:
        questions = parse_questions(setup.questions) if setup.questions else {}
        for name, question in questions.items():
            if name not in self._last_wording and (old := self._earlier_name(question, questions)):
                self._rename(old, name)
            before = self._last_wording.get(name, question)
            if (before.instructions, before.criteria) != (question.instructions, question.criteria):
                for entry in self.entries.values():
                    entry.reworded |= {name} & entry.answers.keys()
        self.setup, self.questions = setup, questions
        self.version = digest(setup.columns, setup.questions)
        self._last_wording |= questions
        self._cells = {name: answer_cells(question) for name, question in questions.items()}
        self._update(*self.by_state)

    def _earlier_name(self, question: Question, questions: dict[str, Question]) -> str | None:
        """A question that has gone, if it had the same words or the same options, was this one under another id."""
        for name, earlier in self._last_wording.items():
            has_same_words = question.instructions and question.instructions == earlier.instructions
            has_same_options = question.type == "choice" and question.criteria == earlier.criteria
            if name not in questions and (has_same_words or has_same_options):
                return name
        return None

    def _rename(self, old: str, new: str) -> None:
        self._last_wording[new] = self._last_wording.pop(old)
        for entry in self.entries.values():
            if old in entry.answers:
                entry.answers = {new if name == old else name: answer for name, answer in entry.answers.items()}
                entry.reworded = {new if name == old else name for name in entry.reworded}
                entry.withdrawn = {new if name == old else name for name in entry.withdrawn}

    def _update(self, *keys: str) -> None:
        for key in keys:
            entries = self.by_state[key]
            blind = [entry for entry in entries if entry.step == "check"]
            for known, own in (self.answers, entries), (self.blind, blind):
                if any(entry.answers for entry in own):
                    known[key] = self._latest(own)
                else:
                    known.pop(key, None)

    def _latest(self, entries: list[Entry]) -> Answers:
        latest = Answers()
        for name, cells in self._cells.items():
            if entry := next((each for each in reversed(entries) if name in each.answers), None):
                answer = entry.answers[name]
                if answer in cells and name not in entry.withdrawn:
                    latest.valid[name] = cells.index(answer)  # type: ignore[arg-type]
                else:
                    latest.misfits[name] = answer
        return latest
