"""TypeSafe's `/v1/systemone`, and Simple Jev's `/v1/classifier`, which takes the same questions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from sayso.core.answers import ScoreAnswer, SystemOneResponse
from sayso.core.content import Content
from sayso.core.images import Image, image_from_base64
from sayso.core.questions import Example, Question
from sayso.core.scoring import Confidence
from sayso.errors import InvalidRequestError, located, quote
from sayso.server.dialects.base import ClientCall, Dialect, error_object, with_confidence
from sayso.server.errors import HttpError

_EXAMPLE: dict[str, Any] = {
    "model": "jev-latest",
    "state": "I was charged twice for order #4471.",
    "questions": {
        "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "technical": None}},
        "refund": {"type": "noul", "instructions": "Is a refund due?"},
    },
}


class Asset(BaseModel):
    """An image: in base64, or the name of the part of a multipart body that holds it."""

    type: Literal["image"] | None = None
    data_base64: str | None = None
    part: str | None = None

    def image(self, parts: Mapping[str, bytes]) -> Image:
        if self.part is not None:
            if self.part not in parts:
                raise InvalidRequestError(f"the body has no part {quote(self.part)}. Send it as multipart.", ("part",))
            return Image(parts[self.part])
        with located("data_base64"):
            if self.data_base64 is None:
                raise InvalidRequestError("missing. Give the image in base64, or name its part.")
            return image_from_base64(self.data_base64)


class SystemOneRequest(Dialect):
    """Give exactly one of `state` and `messages`."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    path = "/v1/systemone"
    summary = "Answer questions (TypeSafe's System One)"
    reply_type = SystemOneResponse
    confidence: ClassVar[Confidence] = "jev"

    # The client checks these four, so that a mistake reads the same here as in Python. Their types are documentation.
    state: SkipValidation[Content | None] = None
    messages: SkipValidation[list[dict[str, Any]] | None] = None
    questions: SkipValidation[dict[str, Question] | None] = None
    examples: SkipValidation[list[Example] | dict[str, list[Example]] | None] = None
    assets: dict[str, Asset] | None = Field(default=None, description="Images, by the name that stands for each.")

    def call(self) -> ClientCall:
        return ClientCall(self.state, self.messages, self.questions, self.examples, self.diagnostics)

    def named_images(self, parts: Mapping[str, bytes]) -> dict[str, Image]:
        images = {}
        for name, asset in (self.assets or {}).items():
            with located("assets", name):
                if not name.strip():
                    raise InvalidRequestError("the name is blank. Use one such as '<image:1>'.")
                images[name] = asset.image(parts)
        return images

    def reply(self, response: SystemOneResponse) -> SystemOneResponse:
        answers = {key: with_confidence(answer, self.confidence) for key, answer in response.answers.items()}
        asked: Any = self.questions
        for key, answer in answers.items():
            if self.assets and asked and isinstance(answer, ScoreAnswer):  # The names of its images were replaced.
                answers[key] = answer.model_copy(update={"legend": dict(enumerate(asked[key]["criteria"]))})
        return response.model_copy(update={"answers": answers})


class ClassifierOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    raw_logits: bool = Field(default=False, description="The same as `diagnostics`.")


class ClassifierRequest(SystemOneRequest):
    """As `/v1/systemone`, but `confidence` is the largest probability."""

    path = "/v1/classifier"
    summary = "Answer questions (Simple Jev's classifier)"
    confidence = "max"

    options: ClassifierOptions | None = None

    def call(self) -> ClientCall:
        return replace(super().call(), diagnostics=self.diagnostics or bool(self.options and self.options.raw_logits))

    @classmethod
    def error_body(cls, failure: HttpError) -> dict[str, Any]:
        error = error_object(failure, code=failure.status)
        details = [{"param": error["param"], "message": failure.problem, "type": "value_error"}]
        return {"error": error | {"details": details if failure.status == 422 else []}}
