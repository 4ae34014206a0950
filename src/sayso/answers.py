"""Responses. `model_dump_json()` gives the System One wire shape; sayso's own fields start with `x_` there."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class WireModel(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True, defer_build=True)


Accepted = Annotated[
    bool | None,
    Field(
        validation_alias="x_accepted",
        serialization_alias="x_accepted",
        exclude_if=lambda accepted: accepted is None,
        description="Whether the answer is within the error rate that a fit certified. Absent without such a fit.",
    ),
]


class ChoiceAnswer(WireModel):
    type: Literal["choice"] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]
    accepted: Accepted = None


class ScoreAnswer(WireModel):
    """`score` is the expected level, counted from 0."""

    type: Literal["score"] = "score"
    score: float
    confidence: float
    legend: dict[int, str | dict[str, object] | list[object]]
    probabilities: dict[int, float]
    accepted: Accepted = None


class NoulAnswer(WireModel):
    """`noul` is the probability of yes."""

    type: Literal["noul"] = "noul"
    noul: float
    accepted: Accepted = None


Answer = Annotated[ChoiceAnswer | ScoreAnswer | NoulAnswer, Field(discriminator="type")]


class Usage(WireModel):
    """A token that several of the request's prompts share counts once. Cached tokens are part of the input."""

    input_tokens: int
    output_tokens: int = 0
    cached_tokens: int = Field(default=0, validation_alias="x_cached_tokens", serialization_alias="x_cached_tokens")


class Reading(WireModel):
    """One prompt as the model saw it, and what the model made of each label."""

    prompt: str
    token_ids: list[int]
    label_token_ids: dict[str, list[list[int]]]
    logits: dict[str, float]
    label_mass: float


class SystemOneResponse(WireModel):
    model: str
    answers: dict[str, Answer]
    usage: Usage
    diagnostics: dict[str, list[Reading]] | None = Field(
        default=None,
        validation_alias="x_diagnostics",
        serialization_alias="x_diagnostics",
        exclude_if=lambda diagnostics: diagnostics is None,
    )

    @property
    def choices(self) -> dict[str, ChoiceAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, ChoiceAnswer)}

    @property
    def scores(self) -> dict[str, ScoreAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, ScoreAnswer)}

    @property
    def nouls(self) -> dict[str, NoulAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, NoulAnswer)}
