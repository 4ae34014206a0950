"""What training says of a readout: its figures on each task, from heads that left that task out."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sayso.core.answers import FrozenModel
from sayso.core.questions import outcomes
from sayso.core.scoring import softmax
from sayso.evaluation.metrics import measure
from sayso.evaluation.results import Prediction
from sayso.lm.heads import ReadoutCard, ReadoutWeights
from sayso.training.readout.validation import HeldOutAnswer


class TaskReport(FrozenModel):
    """On the task's cases in the mixture, which are reworded and have more rare answers than its rows do."""

    cases: int
    skill: float | None
    accuracy: float
    calibration_error: float


class ReadoutReport(FrozenModel):
    """`unread_cases` were passed over, as a case that is too long for the model is."""

    path: Path
    card: ReadoutCard
    tasks: dict[str, TaskReport]
    unread_cases: int


def task_reports(answers: Sequence[HeldOutAnswer], weights: ReadoutWeights) -> dict[str, TaskReport]:
    by_task = defaultdict(list)
    for number, answer in enumerate(answers):
        question = answer.case.question
        probabilities = softmax([logit / weights.temperature_for(question) for logit in answer.logits])
        by_outcome = dict(zip(outcomes(question), probabilities, strict=True))
        by_task[answer.task].append(
            Prediction(str(number), "", question.type, question, answer.case.answer, by_outcome)
        )
    return {task: _task_report(by_task[task]) for task in sorted(by_task)}


def _task_report(predictions: Sequence[Prediction]) -> TaskReport:
    metrics = measure(predictions, seconds=1, tokens=0)  # Its figures on speed are not used.
    return TaskReport(
        cases=metrics.answers,
        skill=metrics.skill,
        accuracy=metrics.accuracy,
        calibration_error=metrics.calibration_error,
    )
