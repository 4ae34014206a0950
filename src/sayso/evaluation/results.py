"""What an evaluation found, as figures and as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import Field

from sayso.core.answers import FrozenModel
from sayso.core.questions import Question, outcomes


@dataclass(frozen=True)
class Prediction:
    """One question on one row. `probabilities` and `label` use the keys of `outcomes(question)`."""

    place: str
    state: str
    question_id: str
    question: Question
    label: str
    probabilities: dict[str, float]
    accepted: bool | None = None

    @property
    def answer(self) -> str:
        """The most probable outcome."""
        return max(outcomes(self.question), key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        return self.probabilities[self.answer]

    @property
    def correct(self) -> bool:
        return self.answer == self.label


class Metrics(FrozenModel):
    """docs/evaluation.md defines each. A metric that does not apply, or is undefined on these rows, is None."""

    answers: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    majority_baseline: float
    skill: float | None
    macro_f1: float
    calibration_error: float
    brier: float
    f1: float | None
    auc: float | None
    rank_correlation: float | None
    accepted_share: float | None
    accepted_error: float | None
    constant_answer: str | None
    answers_per_second: float
    tokens_per_answer: float


class Evaluation(FrozenModel):
    """`predictions` is left out of dumps."""

    model: str
    prompt: str
    method: str | None = Field(default=None, exclude_if=lambda method: method is None)
    rows: int
    resumed_rows: int
    rows_per_second: float
    questions: dict[str, Metrics]
    overall: Metrics
    notes: list[str]
    predictions: list[Prediction] = Field(exclude=True, repr=False)

    @property
    def title(self) -> str:
        details = [each for each in (self.prompt, self.method) if each not in ("auto", None)]
        return f"{self.model} ({', '.join(map(str, details))})" if details else self.model


def _decimal(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


_LINES: dict[str, Callable[[Metrics], str]] = {
    "answers": lambda metrics: str(metrics.answers),
    "accuracy": lambda metrics: _decimal(metrics.accuracy),
    "95% interval": lambda metrics: "{:.2f} to {:.2f}".format(*metrics.accuracy_interval),
    "majority baseline": lambda metrics: _decimal(metrics.majority_baseline),
    "skill": lambda metrics: _decimal(metrics.skill),
    "macro F1": lambda metrics: _decimal(metrics.macro_f1),
    "F1 of yes": lambda metrics: _decimal(metrics.f1),
    "AUC": lambda metrics: _decimal(metrics.auc),
    "rank correlation": lambda metrics: _decimal(metrics.rank_correlation),
    "calibration error": lambda metrics: _decimal(metrics.calibration_error),
    "Brier score": lambda metrics: _decimal(metrics.brier),
    "share accepted": lambda metrics: _decimal(metrics.accepted_share),
    "error when accepted": lambda metrics: _decimal(metrics.accepted_error),
    "answers a second": lambda metrics: f"{metrics.answers_per_second:,.2f}",
    "tokens an answer": lambda metrics: f"{metrics.tokens_per_answer:,.0f}",
}


def sections(evaluations: Sequence[Evaluation]) -> list[tuple[str | None, dict[str, list[str]]]]:
    """For each question, its figures with a cell for each evaluation. Several questions add None, for overall."""
    question_ids = list(evaluations[0].questions)
    tables = []
    for key in [*question_ids, None] if len(question_ids) > 1 else question_ids:
        columns = [each.overall if key is None else each.questions[key] for each in evaluations]
        lines = {name: [cell(metrics) for metrics in columns] for name, cell in _LINES.items()}
        tables.append((key, {name: cells for name, cells in lines.items() if any(cells)}))
    return tables
