"""The columns that a job adds to a table."""

from collections.abc import Callable, Collection, Mapping, Sequence

from sayso.labelling.outcomes import Outcome
from sayso.questions import Choice, Noul, Question, Score
from sayso.scoring import Confidence, expected_level, jev_choice_confidence, jev_score_confidence
from sayso.tables.answers import ANSWERED_BY, CONFIDENCE, answer_cells, prefixes
from sayso.tables.table import Cells, Column, cell_text, distinct_names, plain_name

DIGITS = 4

_JEV_CONFIDENCE: dict[type, Callable[[list[float]], float]] = {
    Choice: jev_choice_confidence,
    Score: jev_score_confidence,
    Noul: max,
}


class QuestionColumns:
    def __init__(
        self, key: str, question: Question, confidence: Confidence, certified: bool, probabilities: bool
    ) -> None:
        self.key = key
        self.answers = answer_cells(question)
        self.certified = certified
        self._is_score = isinstance(question, Score)
        self._probabilities = probabilities
        self._confidence = _JEV_CONFIDENCE[type(question)] if confidence == "jev" else max
        self.columns = [
            Column(key, type(self.answers[0])),
            Column(key + CONFIDENCE, float),
            *[Column(f"{key}_score", float)] * self._is_score,
            *[Column(f"{key}_accepted", bool)] * certified,
            *[Column(f"{key}_p_{cell_text(answer)}", float) for answer in self.answers] * probabilities,
        ]

    def cells(self, probabilities: list[float], accepted: bool | None) -> list[object]:
        cells: list[object] = [
            self.answers[most_probable(probabilities)],
            round(self._confidence(probabilities), DIGITS),
        ]
        if self._is_score:
            cells.append(round(expected_level(probabilities), DIGITS))
        if self.certified:
            cells.append(accepted)
        if self._probabilities:
            cells += [round(probability, DIGITS) for probability in probabilities]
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

    def answered(self, outcome: Outcome, answered_by: str) -> Cells:
        cells = []
        for question, probabilities, accepted in zip(
            self.questions, outcome.probabilities, outcome.accepted, strict=True
        ):
            cells += question.cells(probabilities, accepted)
        return [*cells, answered_by, None]

    def unanswered(self, error: str | None) -> Cells:
        return [*[None] * (len(self.columns) - 1), error]


def most_probable(probabilities: list[float]) -> int:
    return probabilities.index(max(probabilities))
