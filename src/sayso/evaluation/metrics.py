"""From predictions to figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, brier_score_loss, f1_score, matthews_corrcoef, roc_auc_score

from sayso.core.scoring import expected_level
from sayso.evaluation.results import Cut, Metrics, Prediction

_BINS = 10
_CUTS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_Z_95 = 1.959964


@dataclass(frozen=True)
class ConfidenceBin:
    answers: int
    confidence: float
    accuracy: float


def by_question(predictions: Sequence[Prediction]) -> dict[str, list[Prediction]]:
    groups = defaultdict(list)
    for prediction in predictions:
        groups[prediction.question_id].append(prediction)
    return dict(groups)


def confidence_bins(predictions: Sequence[Prediction]) -> list[ConfidenceBin]:
    """The bins of equal width that hold any answer, least confident first."""
    bins = defaultdict(list)
    for prediction in predictions:
        bins[min(int(prediction.confidence * _BINS), _BINS - 1)].append(prediction)
    return [
        ConfidenceBin(len(held), fmean(each.confidence for each in held), fmean(each.correct for each in held))
        for _, held in sorted(bins.items())
    ]


def measure(predictions: Sequence[Prediction], seconds: float, tokens: float) -> Metrics:
    """Over several questions, a metric that compares answers with each other is the mean of the questions' own."""
    groups = list(by_question(predictions).values())
    accuracy = accuracy_score([each.label for each in predictions], [each.answer for each in predictions])
    # The answers of one row are not independent, so the sample size is the number of rows.
    rows = len({each.place for each in predictions})
    gaps = [each.answers * abs(each.confidence - each.accuracy) for each in confidence_bins(predictions)]
    distinct = {(each.question_id, each.answer) for each in predictions}
    return Metrics(
        answers=len(predictions),
        accuracy=accuracy,
        accuracy_interval=_wilson_interval(accuracy, rows),
        majority_baseline=sum(map(_commonest_label_count, groups)) / len(predictions),
        skill=_skill(predictions),
        macro_f1=fmean(map(_macro_f1, groups)),
        calibration_error=sum(gaps) / len(predictions),
        brier=_brier(predictions),
        f1=_mean([_f1_of_yes(group) for group in groups]),
        auc=_mean([_auc(group) for group in groups]),
        cuts=_cuts(predictions) if len(groups) == 1 else None,
        rank_correlation=_mean([_rank_correlation(group) for group in groups]),
        accepted_share=_mean([each.accepted for each in predictions]),
        accepted_error=_mean([not each.correct for each in predictions if each.accepted]),
        constant_answer=predictions[0].answer if len(distinct) == 1 < len(predictions) else None,
        answers_per_second=len(predictions) / seconds,
        tokens_per_answer=tokens / len(predictions),
    )


def _commonest_label_count(predictions: Sequence[Prediction]) -> int:
    return max(Counter(each.label for each in predictions).values())


def _wilson_interval(share: float, size: int) -> tuple[float, float]:
    """SciPy's takes whole successes, and the accuracy of several questions is no whole number of rows."""
    pull = _Z_95**2 / size
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def _of_type(predictions: Sequence[Prediction], kind: str) -> list[Prediction]:
    """Rows that carry their own questions may use one id for several types."""
    return [each for each in predictions if each.question.type == kind]


def _skill(predictions: Sequence[Prediction]) -> float | None:
    """All nouls have the same two answers, and count together. Other questions count apart, by their answers."""
    groups = defaultdict(list)
    for each in predictions:
        groups[each.question.type, None if each.question.type == "noul" else each.question_id].append(each)
    skills, weights = [], []
    for (kind, _), group in groups.items():
        labels, answers = [each.label for each in group], [each.answer for each in group]
        if len(set(labels)) > 1:
            skill = _rank_correlation(group) if kind == "score" else matthews_corrcoef(labels, answers)
            skills.append(skill or 0.0)
            weights.append(len(group))
    return fmean(skills, weights) if skills else None


def _macro_f1(predictions: Sequence[Prediction]) -> float:
    labels, answers = [each.label for each in predictions], [each.answer for each in predictions]
    return float(f1_score(labels, answers, average="macro", zero_division=0))


def _brier(predictions: Sequence[Prediction]) -> float:
    """Halved for every number of options, so that it runs from 0 to 1 and is the usual figure for a noul."""
    by_size = defaultdict(list)
    for each in predictions:
        by_size[len(each.probabilities)].append(each)
    total = 0.0
    for size, group in by_size.items():
        if size > 1:
            truths = [list(each.probabilities).index(each.label) for each in group]
            shares = [list(each.probabilities.values()) for each in group]
            total += len(group) * brier_score_loss(truths, shares, labels=range(size), scale_by_half=True)
    return total / len(predictions)


def _f1_of_yes(predictions: Sequence[Prediction]) -> float | None:
    nouls = _of_type(predictions, "noul")
    labels, answers = [each.label == "true" for each in nouls], [each.answer == "true" for each in nouls]
    return float(f1_score(labels, answers)) if any(labels + answers) else None


def _auc(predictions: Sequence[Prediction]) -> float | None:
    nouls = _of_type(predictions, "noul")
    labels = [each.label == "true" for each in nouls]
    return float(roc_auc_score(labels, [each.probabilities["true"] for each in nouls])) if len({*labels}) > 1 else None


def _cuts(predictions: Sequence[Prediction]) -> list[Cut] | None:
    if not (nouls := _of_type(predictions, "noul")):
        return None
    yeses = [each.probabilities["true"] for each in nouls if each.label == "true"]
    noes = [each.probabilities["true"] for each in nouls if each.label == "false"]
    return [
        Cut(
            cut=cut,
            yeses=len(yeses),
            yeses_found=sum(probability >= cut for probability in yeses),
            noes=len(noes),
            false_alarms=sum(probability >= cut for probability in noes),
        )
        for cut in _CUTS
    ]


def _rank_correlation(predictions: Sequence[Prediction]) -> float | None:
    scores = _of_type(predictions, "score")
    labels = [int(each.label) for each in scores]
    levels = [expected_level(list(each.probabilities.values())) for each in scores]
    return float(spearmanr(labels, levels).statistic) if min(len({*labels}), len({*levels})) > 1 else None
