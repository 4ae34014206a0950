"""OpenAI's `/v1/decisions`: its messages, tool calls and questions, and its answers."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation

from sayso.core.answers import Answer, ChoiceAnswer, NoulAnswer, ScoreAnswer, SystemOneResponse
from sayso.core.content import as_text
from sayso.core.images import Image, RichText, images_in, join, parse_image
from sayso.core.questions import Example
from sayso.errors import InvalidRequestError, located, quote
from sayso.server.dialects.base import ClientCall, Dialect, error_object, with_confidence
from sayso.server.errors import HttpError

_EXAMPLE: dict[str, Any] = {
    "model": "gpt-6-luna",
    "input": "I was charged twice for order #4471.",
    "questions": [{"type": "predicate", "name": "refund", "instructions": "Is a refund due?"}],
}


class TextPart(BaseModel):
    type: Literal["input_text", "output_text"]
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    refusal: str

    @property
    def text(self) -> str:
        return self.refusal


class JsonPart(BaseModel):
    type: Literal["input_json"]
    data: dict[str, Any] | list[Any]

    @property
    def text(self) -> str:
        return as_text(self.data)


class ImagePart(BaseModel):
    type: Literal["input_image"]
    image_url: str = Field(description="A data URL. The server fetches nothing.")

    @property
    def image(self) -> Image:
        return parse_image(self.model_dump())


Parts = str | list[Annotated[TextPart | RefusalPart | JsonPart | ImagePart, Field(discriminator="type")]]


class InputMessage(BaseModel):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts

    def message(self) -> dict[str, Any]:
        return {"role": self.role, "content": _content(self.content)}


class InputToolCall(BaseModel):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    arguments: str = Field(validation_alias=AliasChoices("arguments", "input"))

    def message(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"role": "assistant", "tool_calls": [{"id": self.call_id, "type": "function", "function": function}]}


class InputToolOutput(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Parts

    def message(self) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self.call_id, "content": _content(self.output)}


def _item_type(item: Any) -> Any:
    """A message may leave its type out."""
    return {"type": "message", **item} if isinstance(item, dict) else item


InputItem = Annotated[
    InputMessage | InputToolCall | InputToolOutput, Field(discriminator="type"), BeforeValidator(_item_type)
]


def rich_text_of(instructions: Parts) -> RichText:
    if isinstance(instructions, str):
        return instructions
    pieces = []
    for index, part in enumerate(instructions):
        with located("instructions", index):
            pieces.append(part.image if isinstance(part, ImagePart) else part.text)
    return join("\n", pieces)


def _content(parts: Parts) -> str | list[dict[str, Any]]:
    if isinstance(parts, str):
        return parts
    return [part.model_dump() if isinstance(part, ImagePart) else {"type": "text", "text": part.text} for part in parts]


class _Closed(BaseModel):
    """Unknown fields are refused: a misspelt one would otherwise change the answer in silence."""

    model_config = ConfigDict(extra="forbid", strict=True)


class DecisionOption(_Closed):
    value: str | bool
    description: str | None = None


class DecisionLevel(_Closed):
    label: str
    description: str | None = None


class _Question(_Closed):
    name: str | None = None
    instructions: Parts | None = None
    examples: SkipValidation[list[Example] | None] = None

    def _fields(self) -> dict[str, Any]:
        return {"instructions": rich_text_of(self.instructions or "") or None, "examples": self.examples}


class DecisionPredicate(_Question):
    type: Literal["predicate"]

    def question(self) -> dict[str, Any]:
        return {"type": "noul", **self._fields()}

    def answer(self, answer: Answer) -> dict[str, Any]:
        assert isinstance(answer, NoulAnswer)
        return {"probability": answer.noul}


class DecisionChoice(_Question):
    type: Literal["choice"]
    choices: list[DecisionOption] = Field(min_length=1)

    @cached_property
    def keys(self) -> dict[str | bool, str]:
        """The key that the model reads for each value. Where `true` and `"true"` are both offered, quotes differ."""
        keys: dict[str | bool, str] = {}
        for index, option in enumerate(self.choices):
            if option.value in keys:
                raise InvalidRequestError(f"{quote(option.value)} appears twice. Remove one.", ("choices", index))
            keys[option.value] = option.value if isinstance(option.value, str) else json.dumps(option.value)
        if len(set(keys.values())) < len(keys):
            return {value: json.dumps(value, ensure_ascii=False) for value in keys}
        return keys

    def question(self) -> dict[str, Any]:
        criteria = {self.keys[option.value]: option.description for option in self.choices}
        question = {"type": "choice", "criteria": criteria, **self._fields()}
        if isinstance(self.examples, list):
            question["examples"] = list(map(self._with_key, self.examples))
        return question

    def answer(self, answer: Answer) -> dict[str, Any]:
        assert isinstance(answer, ChoiceAnswer)
        return {
            "choice": next(value for value, key in self.keys.items() if key == answer.choice),
            "confidence": answer.confidence,
            "probabilities": [
                {"value": value, "probability": answer.probabilities[key]} for value, key in self.keys.items()
            ],
        }

    def _with_key(self, example: Any) -> Any:
        match example:
            case {"answer": str(value) | bool(value)} if value in self.keys:
                return example | {"answer": self.keys[value]}
        return example


class DecisionScore(_Question):
    type: Literal["score"]
    levels: list[DecisionLevel] = Field(min_length=1)

    def question(self) -> dict[str, Any]:
        levels = [": ".join(filter(None, [level.label, level.description])) for level in self.levels]
        return {"type": "score", "criteria": levels, **self._fields()}

    def answer(self, answer: Answer) -> dict[str, Any]:
        assert isinstance(answer, ScoreAnswer)
        return {
            "score": answer.score,
            "confidence": answer.confidence,
            "probabilities": [
                {"value": index, "label": level.label, "probability": answer.probabilities[index]}
                for index, level in enumerate(self.levels)
            ],
        }


DecisionQuestion = Annotated[DecisionPredicate | DecisionChoice | DecisionScore, Field(discriminator="type")]


class DecisionsResponse(BaseModel):
    model: str
    answers: list[dict[str, Any]] = Field(
        description="In the order of the questions. Each has `type` and `name`; then a predicate has `probability`, "
        "and the others have `choice` or `score`, `confidence` and `probabilities`.",
        examples=[[{"type": "predicate", "name": "refund", "probability": 0.9}]],
    )
    usage: dict[str, Any] = Field(examples=[{"input_tokens": 60, "output_tokens": 0, "total_tokens": 60}])


class DecisionsRequest(Dialect):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    path = "/v1/decisions"
    summary = "Answer questions (OpenAI's Decisions)"
    reply_type = DecisionsResponse
    hosted_names = ("jev-", "gpt-")
    may_decline = True

    input: str | Annotated[list[InputItem], Field(min_length=1)]
    questions: list[DecisionQuestion] = Field(min_length=1)

    @cached_property
    def by_id(self) -> dict[str, DecisionQuestion]:
        """A question's id is its name, by which a fitted folder knows it. Names may be missing or repeated, though."""
        by_id: dict[str, DecisionQuestion] = {}
        for index, question in enumerate(self.questions):
            key = question.name or f"#{index}"
            while key in by_id:
                key += f"#{index}"
            by_id[key] = question
        return by_id

    def call(self) -> ClientCall:
        questions = {}
        for key, question in self.by_id.items():
            with located("questions", key):
                questions[key] = question.question()
        has_images = any(images_in(question["instructions"] or "") for question in questions.values())
        call = ClientCall(questions=questions, diagnostics=self.diagnostics, has_rich_questions=has_images)
        if isinstance(self.input, str):
            return replace(call, state=self.input)
        return replace(call, messages=[item.message() for item in self.input])

    def reply(self, response: SystemOneResponse) -> DecisionsResponse:
        answers = [{"name": question.name, **_answer(question, key, response)} for key, question in self.by_id.items()]
        used = response.usage
        usage = {
            "input_tokens": used.input_tokens,
            "output_tokens": used.output_tokens,
            "total_tokens": used.input_tokens + used.output_tokens,
            "input_tokens_details": {"cached_tokens": used.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
        }
        return DecisionsResponse(model=response.model, answers=answers, usage=usage)

    def relocate(self, error: InvalidRequestError) -> None:
        match error.location:
            case ("state" | "messages", *rest):
                error.location = ("input", *rest)
            case ("questions", str(key), *rest):
                listed = "levels" if isinstance(self.by_id[key], DecisionScore) else "choices"
                rest = [listed] if rest[:1] == ["criteria"] else rest
                error.location = ("questions", list(self.by_id).index(key), *rest)

    @classmethod
    def error_body(cls, failure: HttpError) -> dict[str, Any]:
        """OpenAI's SDK reads `error`. `detail` is there for a gateway that treats every route alike."""
        return {"error": error_object(failure, code=failure.kind), **super().error_body(failure)}


def _answer(question: DecisionQuestion, key: str, response: SystemOneResponse) -> dict[str, Any]:
    if key not in response.answers:
        return {"type": "refusal"}
    answer = with_confidence(response.answers[key], "jev")
    extensions = {name: value for name, value in answer.model_dump().items() if name.startswith("x_")}
    for name, by_id in {"x_reasoning": response.reasoning, "x_diagnostics": response.diagnostics}.items():
        if by_id and key in by_id:
            extensions[name] = by_id[key]
    return {"type": question.type, **question.answer(answer), **extensions}
