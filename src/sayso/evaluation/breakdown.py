"""What was asked under one question's id, and where the answers went wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sayso.core.content import as_text
from sayso.core.questions import Choice, Noul, Question, Score
from sayso.evaluation.results import Prediction, Section


class Confusion(NamedTuple):
    label: str
    answer: str
    rows: int


class OptionTotals(NamedTuple):
    """Of the `rows` with this label, `found` got it as their answer. `false_alarms` are other rows that got it."""

    name: str
    rows: int
    found: int
    false_alarms: int


def weakest_first(sections: Sequence[Section]) -> list[Section]:
    """The questions, by their lowest skill in any run. One whose labels are all alike has none, and comes last."""

    def lowest_skill(section: Section) -> float:
        return min((each.skill for each in section.metrics if each and each.skill is not None), default=2.0)

    return sorted((each for each in sections if each.kind == "question"), key=lowest_skill)


def questions_asked(section: Section) -> list[Question]:
    """There are several if the rows carry their own, or if the runs word it differently."""
    objects = {id(each.question): each.question for run in section.predictions for each in run}
    return list({question.model_dump_json(): question for question in objects.values()}.values())


def wording(question: Question) -> str:
    return as_text(question.instructions) if question.instructions else criteria_text(question)


def criteria_text(question: Question) -> str:
    """A line for each option, level or side."""
    if isinstance(question, Score):
        return "\n".join(outcome_name(question, str(level)) for level in range(len(question.criteria)))
    return "\n".join(
        outcome_name(question, key) + (f": {as_text(description)}" if description else "")
        for key, description in (question.criteria or {}).items()
    )


def outcome_name(question: Question, outcome: str) -> str:
    match question:
        case Score(criteria=levels):
            return f"{outcome} {as_text(levels[int(outcome)])}"
        case Noul():
            return "yes" if outcome == "true" else "no"
        case Choice():
            return outcome


def commonest_label(predictions: Sequence[Prediction]) -> str:
    [(name, _)] = Counter(outcome_name(each.question, each.label) for each in predictions).most_common(1)
    return name


def mistakes(predictions: Sequence[Prediction]) -> list[Prediction]:
    """The most confident first."""
    return sorted((each for each in predictions if not each.correct), key=lambda each: -each.confidence)


def confusions(predictions: Sequence[Prediction]) -> list[Confusion]:
    """Every mistake is in one of them. The commonest comes first."""
    pairs = Counter(_names(each) for each in predictions if not each.correct)
    return [Confusion(label, answer, rows) for (label, answer), rows in pairs.most_common()]


def option_totals(predictions: Sequence[Prediction]) -> list[OptionTotals]:
    """For each option that is a label or an answer. The one in most mistakes comes first."""
    pairs = [_names(each) for each in predictions]
    rows = Counter(label for label, _ in pairs)
    found = Counter(label for label, answer in pairs if label == answer)
    false_alarms = Counter(answer for label, answer in pairs if label != answer)
    totals = [OptionTotals(name, rows[name], found[name], false_alarms[name]) for name in rows | false_alarms]
    return sorted(totals, key=lambda each: each.found - each.rows - each.false_alarms)


def _names(prediction: Prediction) -> tuple[str, str]:
    return outcome_name(prediction.question, prediction.label), outcome_name(prediction.question, prediction.answer)
