"""What the dialects share."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sayso.answers import Answer, ChoiceAnswer, NoulAnswer, SystemOneResponse
from sayso.errors import InvalidRequestError, Location, quote
from sayso.images import Image
from sayso.scoring import Confidence, jev_choice_confidence, jev_score_confidence
from sayso.server.calls import Call
from sayso.server.refusals import Refusal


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
            raise Refusal(
                400,
                "api_usage_error",
                f"model: got {quote(self.model)}, but this server runs {served!r}. Use that name, or 'jev-latest'.",
                location=("model",),
            )

    @abstractmethod
    def call(self) -> Call: ...

    @abstractmethod
    def named_images(self, parts: Mapping[str, bytes]) -> dict[str, Image]:
        """The images that the call's texts refer to, by the name used there. `parts` came in a multipart body."""

    @abstractmethod
    def reply(self, response: SystemOneResponse) -> BaseModel: ...

    def relocate(self, error: InvalidRequestError) -> None:
        """Turn the error's place in the call into its place in this body."""

    @classmethod
    def error_body(cls, refusal: Refusal) -> dict[str, Any]:
        """TypeSafe's shapes."""
        if refusal.status == 422:
            return {"detail": [{"loc": ["body", *refusal.location], "msg": refusal.problem, "type": "value_error"}]}
        return {"detail": {"error_type": refusal.kind, "message": refusal.message, **refusal.counts}}


def with_confidence(answer: Answer, formula: Confidence) -> Answer:
    """Each dialect's users have thresholds that assume its own formula, whichever the client was made with."""
    if isinstance(answer, NoulAnswer):
        return answer
    jev = jev_choice_confidence if isinstance(answer, ChoiceAnswer) else jev_score_confidence
    probabilities = list(answer.probabilities.values())
    return answer.model_copy(update={"confidence": max(probabilities) if formula == "max" else jev(probabilities)})


def error_object(refusal: Refusal, code: str | int) -> dict[str, Any]:
    """OpenAI's shape, which Simple Jev follows."""
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in refusal.location)
    return {"message": refusal.message, "type": refusal.kind, "code": code, "param": path[1:] or None, **refusal.counts}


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
