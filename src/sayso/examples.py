"""Which examples a question gets, and which of its answers each one demonstrates."""

import string
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.errors import (
    InvalidExampleError,
    InvalidQuestionError,
    InvalidRequestError,
    located,
    quote,
    refuse_misspelt_ids,
    suggest,
)
from sayso.questions import Choice, Example, Noul, Question, Score, outcomes, parse_examples
from sayso.states import State, parse_state

_ExampleList = Sequence[Example | Mapping[str, Any]]
ExamplesInput = _ExampleList | Mapping[str, _ExampleList]


@dataclass(frozen=True)
class Demonstration:
    """An example that has been checked against its question. `outcome` is one of `outcomes(question)`.

    `weights` are its `probabilities`, if it has any, in the order of the outcomes and as they were given.
    """

    state: State
    outcome: str
    weights: tuple[float, ...] = ()


class ExampleLevel:
    """The `examples` of a call or a client: a list for every question, or lists by question id."""

    def __init__(self, examples: ExamplesInput | None) -> None:
        self._for_all: Sequence[Example] = ()
        self._by_id: dict[str, Sequence[Example]] = {}
        with located("examples"):
            if isinstance(examples, Mapping):
                for question_id, entry in examples.items():
                    with located(question_id):
                        self._by_id[question_id] = parse_examples(entry)
            else:
                self._for_all = parse_examples(examples)

    def get(self, question_id: str) -> Sequence[Example]:
        return self._by_id.get(question_id, self._for_all)

    def refuse_misspelt_ids(self, question_ids: Collection[str]) -> None:
        with located("examples"):
            refuse_misspelt_ids(self._by_id, question_ids)


def demonstrations(question_id: str, question: Question, *levels: ExampleLevel) -> tuple[Demonstration, ...]:
    """The question's own examples, or else those of the first level that has any. Levels never merge."""
    examples = next(filter(None, (question.examples, *(level.get(question_id) for level in levels))), ())
    checked = []
    for index, example in enumerate(examples):
        try:
            outcome = outcomes(question)[resolve_answer(question, example.answer)]
            weights = () if example.probabilities is None else _weights(question, example.probabilities)
            checked.append(Demonstration(parse_state(example.state), outcome, weights))
        except InvalidRequestError as error:
            raise InvalidExampleError(str(error), ("questions", question_id, "examples", index)) from None
    return tuple(checked)


def letter_labels(count: int) -> list[str]:
    """A to Z; past 26, every label has two letters, so that none is the start of another."""
    letters = string.ascii_uppercase
    if count <= len(letters):
        return list(letters[:count])
    return [letters[index // 26] + letters[index % 26] for index in range(count)]


def resolve_answer(question: Question, answer: object) -> int:
    """The index in `outcomes(question)` of an answer, however it is spelt."""
    keys = outcomes(question)
    match question, answer:
        case Choice(), str() if answer in keys:
            return keys.index(answer)
        case Noul(), bool():
            return 0 if answer else 1
        case Score(), int() if not isinstance(answer, bool) and 0 <= answer < len(keys):
            return answer
        # Only ASCII is folded: Unicode would turn the dotless i and the long s into labels.
        case _, str() if answer.isascii():
            label = answer.strip().upper()
            if label in (labels := letter_labels(len(keys))):
                return labels.index(label)
            if isinstance(question, Noul) and label in ("YES", "NO"):
                return ("YES", "NO").index(label)
    match question:
        case Choice():
            remedy = suggest(answer, keys) if isinstance(answer, str) else "Give an option's key, in quotes."
        case Score():
            remedy = f"Give a level's index, from 0 to {len(keys) - 1}."
        case Noul():
            remedy = "Give true or false."
    raise InvalidQuestionError(f"answer {quote(answer)} does not match any option of this question. {remedy}")


def _weights(question: Question, probabilities: Mapping[Any, Any]) -> tuple[float, ...]:
    expected = outcomes(question)
    given = [_outcome_key(question, key) for key in probabilities]
    if isinstance(question, Noul):
        complete, wanted, ceiling = bool(given) and set(given) <= set(expected), "true, false or both", 1.0
    else:
        complete, wanted, ceiling = set(given) == set(expected), f"exactly {quote(expected)}", sys.float_info.max
    if not complete or len(set(given)) < len(given):
        raise InvalidQuestionError(
            f"probabilities has the keys {quote(list(probabilities))}. Give {wanted}, once each."
        )
    for key, weight in probabilities.items():
        is_number = isinstance(weight, int | float) and not isinstance(weight, bool)
        if not (is_number and 0 <= weight <= ceiling):
            allowed = "a number from 0 to 1" if isinstance(question, Noul) else "a finite number, 0 or more"
            raise InvalidQuestionError(f"probabilities[{quote(key)}] is {quote(weight)}. Give {allowed}.")
    weights = dict(zip(given, map(float, probabilities.values()), strict=True))
    # A noul may give one side only. Rounding keeps 1 - 0.7 from being shown as 0.30000000000000004.
    return tuple(weights[key] if key in weights else round(1 - sum(weights.values()), 12) for key in expected)


def _outcome_key(question: Question, key: object) -> object:
    if isinstance(question, Noul) and isinstance(key, int | str) and key in (0, 1, "0", "1"):
        return "true" if int(key) else "false"
    if isinstance(question, Score) and type(key) is int:
        return str(key)
    return key
