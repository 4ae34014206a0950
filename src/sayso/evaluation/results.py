"""What an evaluation found, as figures and as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
    missing_labels: Sequence[str] = ()
    seen: bool = False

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


class Cut(FrozenModel):
    """What a noul gets if every probability of at least `cut` is taken as yes, on rows with these labels."""

    cut: float
    yeses: int
    yeses_found: int
    noes: int
    false_alarms: int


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
    cuts: list[Cut] | None
    rank_correlation: float | None
    accepted_share: float | None
    accepted_error: float | None
    constant_answer: str | None
    answers_per_second: float
    tokens_per_answer: float


class Evaluation(FrozenModel):
    """The `seen_rows` that the model was fitted on count only in `seen`. With no other rows, `overall` is None.

    `predictions` is left out of dumps.
    """

    model: str
    prompt: str
    method: str | None = Field(default=None, exclude_if=lambda method: method is None)
    rows: int
    resumed_rows: int
    rows_per_second: float
    questions: dict[str, Metrics]
    overall: Metrics | None
    seen_rows: int
    seen: Metrics | None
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


class Section(NamedTuple):
    """`metrics` and `predictions` have an item for each evaluation, and so has each line of `figures`."""

    title: str
    metrics: list[Metrics | None]
    predictions: list[list[Prediction]]
    kind: Literal["question", "overall", "seen"] = "question"

    @property
    def figures(self) -> dict[str, list[str]]:
        lines = {name: [cell(each) if each else "" for each in self.metrics] for name, cell in _LINES.items()}
        if self.kind == "seen":
            del lines["95% interval"]  # They are no sample of new rows.
        return {name: cells for name, cells in lines.items() if any(cells)}


def sections(runs: Sequence[Evaluation]) -> list[Section]:
    """One for each question, one for all of them if there are several, and one for any rows that a fit has seen."""
    new = [[each for each in run.predictions if not each.seen] for run in runs]
    found = []
    for key in runs[0].questions:
        own = [[each for each in predictions if each.question_id == key] for predictions in new]
        found.append(Section(key, [run.questions.get(key) for run in runs], own))
    if len(found) > 1:
        found.append(Section("all questions", [run.overall for run in runs], new, "overall"))
    if any(run.seen for run in runs):
        found.append(Section("rows that the fit has seen", [run.seen for run in runs], [], "seen"))
    return found
