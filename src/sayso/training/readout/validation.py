"""Cross-validation by task: every case is answered by heads that never saw its task, which also calibrates them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import get_args

from scipy.optimize import minimize_scalar

from sayso.core.questions import Noul, outcomes
from sayso.core.scoring import blend, log_sum_exp
from sayso.errors import InvalidRequestError
from sayso.lm.heads import Array, LinearHead, QuestionType
from sayso.lm.prompts.learned import View
from sayso.lm.readouts.learned import outcome_logits, share_of_second_view
from sayso.training.readout.cases import Case
from sayso.training.readout.regression import Regression, Sample

_FOLDS = 5
# A task with fewer cases of a kind than this weighs no more a case than one with this many.
_SMALL_TASK = 60
_TEMPERATURES = (0.25, 10)


@dataclass(frozen=True)
class ReadCase:
    """A case, and the hidden states of each of its views that was read."""

    task: str
    case: Case
    views: Sequence[tuple[View, Array]]

    @property
    def is_noul(self) -> bool:
        return isinstance(self.case.question, Noul)

    def logits(self, head: LinearHead) -> list[float]:
        question = self.case.question
        first, *second = (
            outcome_logits(question, dict(zip(view.endings, head.logits(hidden_states), strict=True)))
            for view, hidden_states in self.views
        )
        return blend(first, second[0], share_of_second_view(first, bool(question.examples))) if second else first


@dataclass(frozen=True)
class HeldOutAnswer:
    task: str
    case: Case
    logits: list[float]


def assign_folds(tasks: Collection[str], twins: Sequence[Collection[str]]) -> list[set[str]]:
    """Twins share a source, so one would teach the other's answers. They go in one fold."""
    groups = [{task} for task in tasks]
    for names in twins:
        joined = [group for group in groups if not group.isdisjoint(names)]
        groups = [group for group in groups if group not in joined] + ([set().union(*joined)] if joined else [])
    groups.sort(key=min)
    return [set().union(*groups[fold::_FOLDS]) for fold in range(min(_FOLDS, len(groups)))]


class HeadTrainer:
    """For the cases of one head: all nouls, or all choices and scores."""

    def __init__(self, cases: Sequence[ReadCase]) -> None:
        self._cases = cases
        self._tasks = [each.task for each in cases for _ in each.views]
        self._weights = _weights([each for each in cases for _ in each.views])
        self._regression = Regression(
            [
                Sample(hidden_states, [outcome == each.case.answer for outcome in view.endings])
                for each in cases
                for view, hidden_states in each.views
            ]
        )

    def fit(self, left_out: Collection[str] = ()) -> LinearHead:
        weights = [0 if task in left_out else weight for task, weight in zip(self._tasks, self._weights, strict=True)]
        if not any(weights):
            raise InvalidRequestError("no cases are left once a fold is left out. Give fewer twins.", ("twins",))
        return self._regression.fit(weights)

    def cross_validate(self, folds: Sequence[set[str]], on_fit: Callable[[], object]) -> list[HeldOutAnswer]:
        answers = []
        for fold in folds:
            if held_out := [each for each in self._cases if each.task in fold]:
                head = self.fit(fold)
                answers += [HeldOutAnswer(each.task, each.case, each.logits(head)) for each in held_out]
            on_fit()
        return answers


def _weights(cases: Sequence[ReadCase] | Sequence[HeldOutAnswer]) -> list[float]:
    """Between weighing all cases alike and weighing all tasks alike."""
    counts = Counter(each.task for each in cases)
    return [each.case.weight * max(counts[each.task], _SMALL_TASK) ** -0.5 for each in cases]


def fit_temperatures(answers: Sequence[HeldOutAnswer]) -> dict[QuestionType, float]:
    by_type = {kind: [each for each in answers if each.case.question.type == kind] for kind in get_args(QuestionType)}
    return {kind: _temperature(own) for kind, own in by_type.items() if own}


def _temperature(answers: Sequence[HeldOutAnswer]) -> float:
    weights = _weights(answers)
    right = [each.logits[outcomes(each.case.question).index(each.case.answer)] for each in answers]

    def log_loss(temperature: float) -> float:
        return sum(
            weight * (log_sum_exp([logit / temperature for logit in each.logits]) - own / temperature)
            for each, own, weight in zip(answers, right, weights, strict=True)
        )

    return round(float(minimize_scalar(log_loss, bounds=_TEMPERATURES, method="bounded").x), 3)
