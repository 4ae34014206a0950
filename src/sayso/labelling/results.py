"""What a job gives: the columns that it adds to a table, and their summary. docs/label.md defines each."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from sayso.bulk.answers import StoredAnswer
from sayso.bulk.runner import Stage
from sayso.core.answers import FrozenModel
from sayso.core.questions import Question, Score, outcomes
from sayso.core.scoring import Confidence, confidence_of, expected_level, most_probable
from sayso.data.answer_columns import (
    ANSWERED_BY,
    CONFIDENCE,
    ESTIMATED,
    PERSON,
    answer_cells,
    constant_answer_note,
    prefixes,
)
from sayso.data.tables.table import Cells, Column, cell_text, distinct_names, plain_name

DIGITS = 4


class QuestionColumns:
    def __init__(
        self,
        key: str,
        question: Question,
        confidence: Confidence,
        certified: bool,
        probabilities: bool,
        estimated: bool,
    ) -> None:
        self.key = key
        self.answers = answer_cells(question)
        self.certified = certified
        self._question = question
        self._confidence = confidence
        self._probabilities = probabilities
        self._estimated = estimated
        self.columns = [Column(key, type(self.answers[0])), Column(key + CONFIDENCE, float)]
        if isinstance(question, Score):
            self.columns.append(Column(f"{key}_score", float))
        if certified:
            self.columns.append(Column(f"{key}_accepted", bool))
        if probabilities:
            self.columns += [Column(f"{key}_p_{cell_text(answer)}", float) for answer in self.answers]
        if estimated:
            self.columns.append(Column(key + ESTIMATED, str))

    def cells(self, answer: StoredAnswer) -> list[object]:
        probabilities = answer.probabilities
        cells: list[object] = [
            self.answers[most_probable(probabilities)],
            round(confidence_of(self._question, probabilities, self._confidence), DIGITS),
        ]
        if self._question.type == "score":
            cells.append(round(expected_level(probabilities), DIGITS))
        if self.certified:
            cells.append(answer.accepted)
        if self._probabilities:
            cells += [round(probability, DIGITS) for probability in probabilities]
        if self._estimated:
            names = dict(zip(outcomes(self._question), map(cell_text, self.answers), strict=True))
            cells.append(", ".join(names.get(outcome, outcome) for outcome in answer.missing_labels) or None)
        return cells


class NewColumns:
    """None has the name of one that is `taken`, in any letter case."""

    def __init__(self, questions: Sequence[QuestionColumns], taken: Collection[str]) -> None:
        self.questions = questions
        wanted = [
            *(column for each in questions for column in each.columns),
            Column(ANSWERED_BY, str),
            Column("error", str),
        ]
        names, plain = distinct_names(column.name for column in wanted), set(map(plain_name, taken))
        self.prefix = next(each for each in prefixes() if plain.isdisjoint(plain_name(each + name) for name in names))
        self.columns = [Column(self.prefix + name, column.kind) for name, column in zip(names, wanted, strict=True)]

    @property
    def answer_names(self) -> Mapping[str, str]:
        names, position = {}, 0
        for each in self.questions:
            names[each.key] = self.columns[position].name
            position += len(each.columns)
        return names

    def answered(self, answers: Sequence[StoredAnswer], answered_by: str) -> Cells:
        cells = []
        for question, answer in zip(self.questions, answers, strict=True):
            cells += question.cells(answer)
        return [*cells, answered_by, None]

    def unanswered(self, error: str | None, by_person: Mapping[str, StoredAnswer]) -> Cells:
        """For a row that no model answered. A person may have answered some of its questions."""
        cells: list[object] = []
        for each in self.questions:
            cells += each.cells(by_person[each.key]) if each.key in by_person else [None] * len(each.columns)
        return [*cells, PERSON if by_person else None, error]


class QuestionSummary(FrozenModel):
    """`answers` has the number of rows that got each one."""

    column: str
    answers: dict[str, int]
    accepted: int | None
    constant_answer: str | None


class LabelResult(FrozenModel):
    """Each row is one of `answered`, `blank`, `failed` and `pending`. `errors` has the first few.

    `head` is the folder of the head that was fitted to the model, if one was.
    """

    rows: int
    state_columns: list[str]
    answered: int
    blank: int
    failed: int
    pending: int
    distinct_states: int
    answered_by: dict[str, int]
    head: str | None
    questions: dict[str, QuestionSummary]
    stages: list[Stage]
    seconds: float
    errors: list[str]
    notes: list[str]


_MOST_ERRORS_LISTED = 5


class Tally:
    """Counts what the rows got, as they are written."""

    def __init__(self, columns: NewColumns) -> None:
        self.blank = self.failed = self.pending = 0
        self.answered_by = Counter[str]()
        self.errors: list[str] = []
        self._columns = columns
        self._answers = [[0] * len(question.answers) for question in columns.questions]
        self._accepted = [0] * len(columns.questions)

    def add_answers(self, answers: Sequence[StoredAnswer], answered_by: str) -> None:
        self.answered_by[answered_by] += 1
        for index, answer in enumerate(answers):
            self._answers[index][most_probable(answer.probabilities)] += 1
            self._accepted[index] += bool(answer.accepted)

    def add_error(self, place: str, error: str) -> None:
        self.failed += 1
        if self.failed <= _MOST_ERRORS_LISTED:
            self.errors.append(f"{place}: {error}")

    def questions(self) -> dict[str, QuestionSummary]:
        summaries, names = {}, self._columns.answer_names
        for question, counts, accepted in zip(self._columns.questions, self._answers, self._accepted, strict=True):
            answers = Counter[str]()
            for answer, count in zip(question.answers, counts, strict=True):
                answers[cell_text(answer)] += count
            is_constant = len(answers) > 1 and len(+answers) == 1 and answers.total() > 1
            summaries[question.key] = QuestionSummary(
                column=names[question.key],
                answers=answers,
                accepted=accepted if question.certified else None,
                constant_answer=next(iter(+answers)) if is_constant else None,
            )
        return summaries

    def notes(self) -> list[str]:
        return [
            constant_answer_note(key, summary.constant_answer)
            for key, summary in self.questions().items()
            if summary.constant_answer is not None
        ]
