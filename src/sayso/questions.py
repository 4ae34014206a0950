"""The three kinds of question, and the examples that they may carry."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from sayso.content import checked_content
from sayso.errors import InvalidQuestionError, InvalidRequestError, located, quote, suggest
from sayso.validation import CallerModel, ContentField, OptionalContentField

MAX_OPTIONS = 255
MAX_LEVELS = 50
DEFAULT_MAX_QUESTIONS = 400


class Example(CallerModel):
    """A state with its right answer. The answer is checked when the example meets its question."""

    state: ContentField = Field(description="the text, object or conversation that the example is about")
    answer: Any = Field(description="the right answer: an option's key, a level's index, or true or false")
    probabilities: Mapping[Any, Any] | None = None


def parse_examples(examples: object) -> tuple[Example, ...]:
    """Examples given as objects or plain dicts. None is no examples."""
    if examples is None:
        return ()
    if isinstance(examples, str | bytes) or not isinstance(examples, Sequence):
        raise InvalidQuestionError(f"got {quote(examples)}; expected a list of examples. Put them in a list.")
    parsed = []
    for index, example in enumerate(examples):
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
    """Pick one of up to 255 options. `criteria` maps each option's key to its description, or to None."""

    type: Literal["choice"] = "choice"
    instructions: OptionalContentField = None
    criteria: Mapping[str, OptionalContentField] = Field(description='the options, as {"key": "description"}')
    examples: Examples = ()

    @field_validator("criteria", mode="before")
    @classmethod
    def _check_options(cls, options: object) -> object:
        if not isinstance(options, Mapping) or not options:
            raise ValueError(
                f'got {quote(options)}; a choice needs at least one option. Write {{"key": "description"}} '
                "for each, with null for no description."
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


def outcomes(question: Question) -> list[str]:
    """The keys of the question's answers, in the order that every list of scores and probabilities uses."""
    match question:
        case Choice():
            return list(question.criteria)
        case Score():
            return [str(level) for level in range(len(question.criteria))]
        case Noul():
            return ["true", "false"]
