"""The three kinds of question, and their examples: which ones a question gets, and what each demonstrates."""

import re
import string
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from sayso.core.content import CallerModel, Content, ContentField, OptionalContentField, as_text, checked_content
from sayso.core.states import State, parse_state
from sayso.errors import (
    InvalidExampleError,
    InvalidQuestionError,
    InvalidRequestError,
    located,
    quote,
    refuse_misspelt_ids,
    suggest,
)
from sayso.util.tasks import stop_if_cancelled

MAX_OPTIONS = 255
MAX_LEVELS = 50
DEFAULT_MAX_QUESTIONS = 400

# As in "4", "4 stars" and "4 - good", but not in the range "4-6".
_LEADING_NUMBER = re.compile(r"-?\d+(?![\d.,]*\d|\s*[-\u2013]\s*\d)")


class Example(CallerModel):
    """A state with its right answer. The answer is checked when the example meets its question."""

    state: ContentField = Field(description="the text, object or conversation that the example is about")
    answer: Any = Field(description="the right answer: an option's key, a level, or true or false")
    probabilities: Mapping[Any, Any] | None = None


def parse_examples(examples: object) -> tuple[Example, ...]:
    """Examples given as objects or plain dicts. None is no examples."""
    if examples is None:
        return ()
    if isinstance(examples, str | bytes) or not isinstance(examples, Sequence):
        raise InvalidQuestionError(f"got {quote(examples)}; expected a list of examples. Put them in a list.")
    parsed = []
    for index, example in enumerate(examples):
        stop_if_cancelled()
        with located(index):
            if not isinstance(example, Example | Mapping):
                raise InvalidQuestionError(f"got {quote(example)}; write an example as {{state: ..., answer: ...}}.")
            parsed.append(example if isinstance(example, Example) else Example.from_mapping(example))
    return tuple(parsed)


def _examples_field(examples: object) -> tuple[Example, ...]:
    with located("examples"):
        return parse_examples(examples)


Examples = Annotated[Sequence[Example], BeforeValidator(_examples_field), Field(exclude=True)]


class Choice(CallerModel):
    """Pick one of up to 255 options. `criteria` maps each option's key to its description, or lists the keys."""

    type: Literal["choice"] = "choice"
    instructions: OptionalContentField = None
    criteria: Mapping[str, OptionalContentField] = Field(description='the options, as {"key": "description"}')
    examples: Examples = ()

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            type: Literal["choice"] = "choice",
            instructions: Content | None = None,
            criteria: Mapping[str, Content | None] | Sequence[str],
            examples: Sequence[Example] = (),
        ) -> None: ...

    @field_validator("criteria", mode="before")
    @classmethod
    def _check_options(cls, options: object) -> object:
        if isinstance(options, list | tuple) and options:
            options = _listed_options(options)
        if not isinstance(options, Mapping) or not options:
            raise ValueError(
                f'got {quote(options)}; a choice needs at least one option. Write {{"key": "description"}} '
                "for each, or a list of the keys."
            )
        if len(options) > MAX_OPTIONS:
            raise ValueError(
                f"got {len(options)} options; a choice takes at most {MAX_OPTIONS}. Split it into two questions."
            )
        for key in options:
            if not isinstance(key, str):
                raise ValueError(f"the key {quote(key)} is not text. Put it in quotes.")
            _check_name(key, "criteria")
        return options


def _listed_options(items: Sequence[object]) -> dict[object, object]:
    """An item is a key, or `key: description`, which YAML reads as an object of one entry."""
    options: dict[object, object] = {}
    for item in items:
        key, description = next(iter(item.items())) if isinstance(item, Mapping) and len(item) == 1 else (item, None)
        if not isinstance(key, str):
            raise ValueError(f"the option {quote(key)} is not text. Put it in quotes.")
        if key in options:
            raise ValueError(f"the option {quote(key)} appears twice. Rename or remove one.")
        options[key] = description
    return options


class Score(CallerModel):
    """Place the state on a rubric of up to 50 levels. `criteria` describes them, lowest first."""

    type: Literal["score"] = "score"
    instructions: OptionalContentField = None
    criteria: Sequence[ContentField] = Field(description='the levels, lowest first, as ["low", "high"]')
    examples: Examples = ()

    @field_validator("criteria", mode="before")
    @classmethod
    def _check_levels(cls, levels: object) -> object:
        if not isinstance(levels, list | tuple) or not levels:
            raise ValueError(f'got {quote(levels)}; a score needs its levels, lowest first. Write ["low", "high"].')
        if len(levels) > MAX_LEVELS:
            raise ValueError(f"got {len(levels)} levels; a score takes at most {MAX_LEVELS}. Merge some of them.")
        return list(levels)


class Noul(CallerModel):
    """The probability that the answer is yes. `criteria` may say what "true" and "false" mean."""

    type: Literal["noul"] = "noul"
    instructions: OptionalContentField = None
    criteria: Mapping[str, OptionalContentField] | None = None
    examples: Examples = ()

    @field_validator("criteria", mode="before")
    @classmethod
    def _check_sides(cls, sides: object) -> object:
        if sides is None:
            return None
        remedy = 'Write {"true": "what yes means", "false": "what no means"}, or leave criteria out.'
        if not isinstance(sides, Mapping):
            raise ValueError(f"got {quote(sides)}; a noul has two sides. {remedy}")
        named = {str(side).lower(): text for side, text in sides.items()}
        if len(named) < len(sides) or not named.keys() <= {"true", "false"}:
            raise ValueError(f"got the keys {quote(list(sides))}. {remedy}")
        return named


Question = Choice | Score | Noul
QuestionsInput = Mapping[str, Question | Mapping[str, Any]]

_QUESTION_TYPES: dict[str, type[Question]] = {"choice": Choice, "score": Score, "noul": Noul}


def parse_questions(questions: object, limit: int = DEFAULT_MAX_QUESTIONS) -> dict[str, Question]:
    """Check the `questions` of a request, given as objects or plain dicts."""
    with located("questions"):
        if not isinstance(questions, Mapping) or not questions:
            raise InvalidQuestionError(
                f"got {quote(questions)}; expected at least one question under an id. "
                'Write {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}.'
            )
        if len(questions) > limit:
            raise InvalidQuestionError(
                f"got {len(questions)} questions; the limit is {limit}. Ask fewer at once, or raise max_questions."
            )
        parsed = {}
        for question_id, question in questions.items():
            stop_if_cancelled()
            if not isinstance(question_id, str) or not question_id:
                raise InvalidQuestionError(f"got the id {quote(question_id)}. Use text that is not empty.")
            _check_name(question_id)
            with located(question_id):
                parsed[question_id] = _parse_question(question)
        return parsed


def _parse_question(question: object) -> Question:
    if isinstance(question, Question):
        return question
    if not isinstance(question, Mapping):
        raise InvalidQuestionError(
            f'got {quote(question)}; a question is an object. Write {{"type": "noul", "instructions": "..."}}.'
        )
    kind = question.get("type")
    if not isinstance(kind, str) or kind not in _QUESTION_TYPES:
        found = f"got {quote(kind)}" if "type" in question else "missing"
        raise InvalidQuestionError(f"{found}. {suggest(kind, _QUESTION_TYPES)}", ("type",))
    return _QUESTION_TYPES[kind].from_mapping(question)


def _check_name(name: str, *location: str) -> None:
    """Ids and keys come back in the response, so they too must be valid JSON text."""
    try:
        checked_content(name)
    except InvalidRequestError as error:
        raise InvalidQuestionError(error.problem, location) from None


def dump_question(question: Question) -> dict[str, Any]:
    """As `parse_questions` takes it. A question's own dump leaves out its examples."""
    examples = [example.model_dump(mode="json", exclude_none=True) for example in question.examples]
    return question.model_dump(mode="json") | ({"examples": examples} if examples else {})


def outcomes(question: Question) -> list[str]:
    """The keys of the question's answers, in the order that every list of scores and probabilities uses."""
    match question:
        case Choice():
            return list(question.criteria)
        case Score():
            return [str(level) for level in range(len(question.criteria))]
        case Noul():
            return ["true", "false"]


def level_numbers(question: Score) -> dict[str, int]:
    """The index of the level that each number names, on a scale such as "1" to "5", or "1 star" to "5 stars".

    There a number is a name and not an index, in an example as in a label. For any other scale this is empty.
    """
    levels = [level.strip() if isinstance(level, str) else "" for level in question.criteria]
    numbers = [found[0] if (found := _LEADING_NUMBER.match(level)) else None for level in levels]
    counts_from_one = numbers == [str(number) for number in range(1, len(levels) + 1)]
    if not counts_from_one and not any(level == number for level, number in zip(levels, numbers, strict=True)):
        return {}
    return {number: index for index, number in enumerate(numbers) if number and numbers.count(number) == 1}


def wire_answer(question: Question, outcome: str) -> str | int | bool:
    """An outcome as an example gives it."""
    match question:
        case Choice():
            return outcome
        case Score():
            return as_text(question.criteria[int(outcome)]) if level_numbers(question) else int(outcome)
        case Noul():
            return outcome == "true"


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
        without_entry = [key for key in question_ids if key not in self._by_id]
        for entry_id in (key for key in self._by_id if key not in question_ids):
            stop_if_cancelled()
            with located("examples"):
                refuse_misspelt_ids([entry_id], without_entry)


def with_examples(question_id: str, question: Question, *levels: ExampleLevel) -> Question:
    """The question with its own examples, or else with those of the first level that has any. Levels never merge."""
    for level in levels:
        if not question.examples and level.get(question_id):
            return question.model_copy(update={"examples": level.get(question_id)})
    return question


def demonstrations(question_id: str, question: Question) -> tuple[Demonstration, ...]:
    checked = []
    for index, example in enumerate(question.examples):
        stop_if_cancelled()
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
        case Score() as score, _ if (level := _level(score, answer)) is not None:
            return level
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
            remedy = f"Give a level's text, such as {quote(question.criteria[0])}"
            remedy += "." if level_numbers(question) else f", or its index as an integer from 0 to {len(keys) - 1}."
        case Noul():
            remedy = "Give true or false."
    raise InvalidQuestionError(f"answer {quote(answer)} does not match any option of this question. {remedy}")


def _level(question: Score, answer: object) -> int | None:
    """The level that an answer gives by its text or by a number. A letter keeps its meaning as a position."""
    levels, numbers = list(map(as_text, question.criteria)), level_numbers(question)
    if isinstance(answer, int) and not isinstance(answer, bool):
        return (numbers or {str(index): index for index in range(len(levels))}).get(str(int(answer)))
    if not isinstance(answer, str) or answer.strip().upper() in letter_labels(len(levels)):
        return None
    alike = [index for index, level in enumerate(levels) if level.strip().casefold() == answer.strip().casefold()]
    return alike[0] if len(alike) == 1 else numbers.get(answer.strip())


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
