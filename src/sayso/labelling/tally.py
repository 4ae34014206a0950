"""Counts what the rows got, as they are written."""

from collections import Counter

from sayso.errors import quote
from sayso.labelling.columns import NewColumns, most_probable
from sayso.labelling.outcomes import Outcome
from sayso.labelling.results import QuestionSummary
from sayso.tables.table import cell_text

_MOST_ERRORS_LISTED = 5


class Tally:
    def __init__(self, columns: NewColumns) -> None:
        self.blank = self.failed = self.pending = 0
        self.answered_by = Counter[str]()
        self.errors: list[str] = []
        self._columns = columns
        self._answers = [[0] * len(question.answers) for question in columns.questions]
        self._accepted = [0] * len(columns.questions)

    def add_answers(self, outcome: Outcome, answered_by: str) -> None:
        self.answered_by[answered_by] += 1
        for index, probabilities in enumerate(outcome.probabilities):
            self._answers[index][most_probable(probabilities)] += 1
            self._accepted[index] += bool(outcome.accepted[index])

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
            f"{quote(key)} gave the answer {quote(summary.constant_answer)} on every row. Reword it, add examples, or "
            "check that the rows hold other cases."
            for key, summary in self.questions().items()
            if summary.constant_answer is not None
        ]
