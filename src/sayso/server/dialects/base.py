"""What the dialects share. Each comes down to calls to the client."""

import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sayso.core.answers import Answer, ChoiceAnswer, NoulAnswer, SystemOneResponse, total_usage
from sayso.core.images import Image
from sayso.core.scoring import Confidence, jev_choice_confidence, jev_score_confidence
from sayso.errors import InvalidRequestError, Location, dotted_path, quote
from sayso.server.errors import HttpError


@dataclass(frozen=True)
class ClientCall:
    """The arguments of `system_one`, as the caller wrote them. The client checks them.

    If `has_rich_questions`, some instructions are `RichText` with images, which the client does not take as they are.
    """

    state: Any = None
    messages: Any = None
    questions: Any = None
    examples: Any = None
    diagnostics: bool = False
    has_rich_questions: bool = False


def merge_responses(responses: Sequence[SystemOneResponse], question_ids: Sequence[str]) -> SystemOneResponse:
    """One response, in the order of `question_ids`, for questions that were asked in several calls."""

    def joined(field: str) -> dict[str, Any] | None:
        pieces = [piece for response in responses if (piece := getattr(response, field)) is not None]
        whole = ChainMap(*pieces)
        return {key: whole[key] for key in question_ids if key in whole} if pieces else None

    usage = total_usage([response.usage for response in responses])
    by_id = {field: joined(field) for field in ("answers", "reasoning", "diagnostics", "explanations")}
    return responses[0].model_copy(update={**by_id, "usage": usage})


class Dialect(BaseModel):
    """Unknown fields are ignored: the hosted services have many that mean nothing here."""

    model_config = ConfigDict(strict=True)

    path: ClassVar[str]
    summary: ClassVar[str]
    reply_type: ClassVar[type[BaseModel]]
    hosted_names: ClassVar[tuple[str, ...]] = ("jev-",)
    may_decline: ClassVar[bool] = False
    """Whether `reply` can word a response that lacks the questions which the model refused."""

    model: str | None = Field(default=None, description="The served model, or a hosted service's name for its own.")
    diagnostics: bool = Field(default=False, description="Add `x_diagnostics`: each prompt, and its label logits.")

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise _explain(error, document) from None

    def check_model(self, served: str) -> None:
        """A name never selects a model. Gateways put the provider in front of it, as in `typesafe/jev-latest`."""
        if self.model not in (None, served) and not re.sub(r"^\S*/", "", self.model).startswith(self.hosted_names):
            raise HttpError(
                400,
                "api_usage_error",
                f"model: got {quote(self.model)}, but this server runs {served!r}. Use that name, or 'jev-latest'.",
                location=("model",),
            )

    @abstractmethod
    def call(self) -> ClientCall: ...

    def named_images(self, parts: Mapping[str, bytes]) -> dict[str, Image]:
        """The images that the call's texts refer to, by the name used there. `parts` came in a multipart body."""
        return {}

    @abstractmethod
    def reply(self, response: SystemOneResponse) -> BaseModel: ...

    def relocate(self, error: InvalidRequestError) -> None:
        """Turn the error's place in the call into its place in this body."""

    @classmethod
    def error_body(cls, failure: HttpError) -> dict[str, Any]:
        """TypeSafe's shapes."""
        if failure.status == 422:
            return {"detail": [{"loc": ["body", *failure.location], "msg": failure.problem, "type": "value_error"}]}
        return {"detail": {"error_type": failure.kind, "message": failure.message, **failure.counts}}


def with_confidence(answer: Answer, formula: Confidence) -> Answer:
    """Each dialect's users have thresholds that assume its own formula, whichever the client was made with."""
    if isinstance(answer, NoulAnswer):
        return answer
    jev = jev_choice_confidence if isinstance(answer, ChoiceAnswer) else jev_score_confidence
    probabilities = list(answer.probabilities.values())
    return answer.model_copy(update={"confidence": max(probabilities) if formula == "max" else jev(probabilities)})


def error_object(failure: HttpError, code: str | int) -> dict[str, Any]:
    """OpenAI's shape, which Simple Jev follows."""
    path = dotted_path(failure.location)
    return {"message": failure.message, "type": failure.kind, "code": code, "param": path or None, **failure.counts}


def _explain(error: ValidationError, document: object) -> InvalidRequestError:
    def place(fault: Any) -> Location:
        missing = fault["loc"][-1:] if fault["type"] == "missing" else ()
        return (*_path_in(document, fault["loc"][: len(fault["loc"]) - len(missing)]), *missing)

    # Each member of a union reports a fault, and the one that got furthest is the one that was meant.
    fault = max(error.errors(), key=lambda fault: (len(place(fault)), fault["type"] == "extra_forbidden"))
    match fault["type"]:
        case "missing":
            problem = "missing. Add it."
        case "extra_forbidden":
            problem = "unknown field. Check its spelling, or remove it."
        case _:
            problem = f"got {quote(fault['input'])}. {fault['msg'][:200]}."
    return InvalidRequestError(problem, place(fault))


def _path_in(value: Any, steps: Sequence[str | int]) -> Location:
    """`steps` without the names that pydantic adds for the members of a union."""
    path = []
    for step in steps:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            path.append(step)
            value = value[step]  # type: ignore[index]
    return tuple(path)
