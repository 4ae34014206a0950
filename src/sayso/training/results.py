"""What a fit found. docs/fitting.md defines each figure."""

from typing import Literal

from pydantic import Field

from sayso.config import EVERY_ANSWER
from sayso.core.answers import FrozenModel
from sayso.evaluation.results import Prediction


class CandidateResult(FrozenModel):
    """Out of fold, on `rows` training rows."""

    name: str
    rows: int
    accuracy: float
    f1: float | None
    brier: float
    calibration_error: float
    milliseconds: float
    chosen: bool
    dropped: bool


class Comparison(FrozenModel):
    """The fit, out of fold, beside no fit on the same `rows`. `loss_removed` is a share of the loss with no fit."""

    rows: int
    accuracy: float
    no_fit_accuracy: float
    loss_removed: float
    outcome: Literal["better", "probably better", "no better"]


class Recall(FrozenModel):
    """Of the training `rows` that have one label, how many got that answer, out of fold."""

    rows: int
    found: int


class Misses(FrozenModel):
    """Of the held `rows` that have one label, how many were accepted with another answer."""

    rows: int
    accepted_as_another: int


class Certificate(FrozenModel):
    """Covers one `answer`, or if that is None, all that have no bound of their own. No `threshold`, no proof.

    `look` counts the tests that have been made on these rows, this one included. It is None if none was made.
    With no proof, `accepted` and `wrong` count the answers that were tested, and the next try is likely to pass with
    `more_rows_needed`, or on these rows with `laxer_max_error`.
    """

    answer: str | None
    max_error: float
    threshold: float | None
    held_rows: int
    accepted: int
    wrong: int
    misses: dict[str, Misses]
    look: int | None
    more_rows_needed: int | None
    laxer_max_error: float | None
    summary: str


class QuestionFit(FrozenModel):
    """`predictions` are the chosen candidate's, out of fold. They are left out of dumps.

    If the rows were `labelled_by` a model, every accuracy is agreement with that model.
    """

    verdict: str
    comparison: Comparison | None
    accepted_share: float | None
    labels_to_certify: int | None
    recall: dict[str, Recall]
    training_rows: int
    held_rows: int
    chosen: str
    catch_all: str | None
    labelled_by: str | None
    candidates: list[CandidateResult]
    certificates: list[Certificate]
    predictions: list[Prediction] = Field(exclude=True, repr=False)

    @property
    def measure(self) -> str:
        return "Agreement" if self.labelled_by else "Accuracy"

    def recall_in_words(self, most: int | None = None) -> str:
        """From the answer that is found least often."""
        worst = sorted(self.recall.items(), key=lambda item: item[1].found / item[1].rows)
        shown = [f"{answer} {each.found} of {each.rows}" for answer, each in worst[:most]]
        return f"{'Lowest recall' if len(shown) < len(worst) else 'Recall'}: {', '.join(shown)}."

    def table(self) -> list[list[str]]:
        """The comparison as text, for the terminal and the report alike. The first line holds the headings."""
        is_noul = any(each.f1 is not None for each in self.candidates)
        measures = [self.measure.lower(), *["F1 of yes"] * is_noul, "Brier score", "calibration error"]
        lines = [["candidate", "rows", *measures, "ms a row", ""]]
        for each in self.candidates:
            figures = [each.accuracy, *[each.f1 or 0.0] * is_noul, each.brier, each.calibration_error]
            time = f"{each.milliseconds:,.{int(each.milliseconds < 10)}f}"
            verdict = "chosen" if each.chosen else "dropped" if each.dropped else ""
            lines.append([each.name, str(each.rows), *(f"{figure:.3f}" for figure in figures), time, verdict])
        return lines


class NextStep(FrozenModel):
    """A way to certify what failed: follow the `advice`, and fit again with this `max_error`."""

    advice: str
    max_error: dict[str, float]

    @property
    def flags(self) -> list[str]:
        values = (f"{rate:g}" if key == EVERY_ANSWER else f"{key}={rate:g}" for key, rate in self.max_error.items())
        return [word for value in values for word in ("--max-error", value)]


class FitResult(FrozenModel):
    """`rows` are those that the heads were fitted on or certified with, which a spent budget may leave short."""

    folder: str
    rows: int
    seconds: float
    questions: dict[str, QuestionFit]
    advice: str
    more_labels: int | None
    notes: list[str]
    next_steps: list[NextStep]
