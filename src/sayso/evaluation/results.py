"""What an evaluation found."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from sayso.questions import Question, outcomes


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


class Metrics(BaseModel):
    """docs/evaluation.md defines each. A metric that does not apply, or is undefined on these rows, is None."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    answers: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    majority_baseline: float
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


class Evaluation(BaseModel):
    """`predictions` is left out of dumps."""

    model_config = ConfigDict(frozen=True, defer_build=True)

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
