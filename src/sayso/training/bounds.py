"""The caller's `max_error`, resolved to a rate for each question and answer."""

from collections.abc import Mapping

from sayso.config import EVERY_ANSWER, MaxError
from sayso.core.questions import Question, outcomes
from sayso.data.labels import parse_label
from sayso.errors import InvalidRequestError, located, quote, suggest

Bounds = dict[int | None, float]
"""By an answer's index, and under None for all the others."""

_LEAST_RATE = 1e-4


def parse_bounds(max_error: MaxError | None, questions: Mapping[str, Question]) -> dict[str, Bounds]:
    """A key is `*`, a question's id, an answer, or `question:answer`. The more specific wins."""
    bounds: dict[str, Bounds] = {key: {} for key in questions}
    with located("max_error"):
        for target, rate in sorted(by_target(max_error).items(), key=lambda item: item[0] != EVERY_ANSWER):
            if isinstance(rate, bool) or not isinstance(rate, int | float) or not _LEAST_RATE <= rate < 1:
                raise InvalidRequestError(
                    f"got {quote(rate)}. Give a rate from {_LEAST_RATE} to under 1, such as 0.05."
                )
            for key, answer in _targets(str(target), questions):
                bounds[key][answer] = rate
    for key, own in bounds.items():
        if len(own) > len(outcomes(questions[key])):
            del own[None]  # Every answer has a bound of its own.
    return bounds


def by_target(max_error: MaxError | None) -> dict[str, float]:
    return dict(max_error or {}) if isinstance(max_error, Mapping | None) else {EVERY_ANSWER: max_error}


def _targets(target: str, questions: Mapping[str, Question]) -> list[tuple[str, int | None]]:
    if target == EVERY_ANSWER:
        return [(key, None) for key in questions]
    found: list[tuple[str, int | None]] = [(target, None)] if target in questions else []
    for key, question in questions.items():
        try:
            found.append((key, outcomes(question).index(parse_label(question, target.removeprefix(f"{key}:")))))
        except InvalidRequestError:
            continue
    if len(found) > 1:
        raise InvalidRequestError(
            f"{quote(target)} could mean more than one thing. Name its question, as in '{found[-1][0]}:{target}'."
        )
    if not found:
        known = [*questions, *(answer for question in questions.values() for answer in outcomes(question))]
        raise InvalidRequestError(
            f"{quote(target)} is no question and no answer. {suggest(target, dict.fromkeys(known))}"
        )
    return found
