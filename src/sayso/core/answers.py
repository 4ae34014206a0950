"""Responses. `model_dump_json()` gives the System One wire shape; sayso's own fields start with `x_` there."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class FrozenModel(BaseModel):
    """The base of every result that sayso returns."""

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


def _extension(name: str, default: object = None) -> Any:
    """A field of sayso's own, which is on the wire only when it has something to say."""
    alias = f"x_{name}"
    return Field(default, validation_alias=alias, serialization_alias=alias, exclude_if=lambda value: value == default)


class _Answer(FrozenModel):
    """`missing_labels` are the answers that a server did not list. Their probabilities are estimates."""

    missing_labels: tuple[str, ...] = _extension("missing_labels", ())


class ChoiceAnswer(_Answer):
    type: Literal["choice"] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]
    accepted: Accepted = None


class ScoreAnswer(_Answer):
    """`score` is the expected level, counted from 0."""

    type: Literal["score"] = "score"
    score: float
    confidence: float
    legend: dict[int, str | dict[str, object] | list[object]]
    probabilities: dict[int, float]
    accepted: Accepted = None


class NoulAnswer(_Answer):
    """`noul` is the probability of yes."""

    type: Literal["noul"] = "noul"
    noul: float
    accepted: Accepted = None


Answer = Annotated[ChoiceAnswer | ScoreAnswer | NoulAnswer, Field(discriminator="type")]


class Usage(FrozenModel):
    """Cached tokens are part of the input, and reasoning tokens of the output.

    In this process, a token that several of the request's prompts share counts once. A server counts every call.
    """

    input_tokens: int
    output_tokens: int = 0
    cached_tokens: int = Field(default=0, validation_alias="x_cached_tokens", serialization_alias="x_cached_tokens")
    reasoning_tokens: int = _extension("reasoning_tokens", 0)


def total_usage(usages: Sequence[Usage]) -> Usage:
    if len(usages) == 1:
        return usages[0]
    return Usage(**{name: sum(getattr(each, name) for each in usages) for name in Usage.model_fields})


class Reading(FrozenModel):
    """One prompt as the model saw it, and what the model made of each label, or else its `reply`."""

    prompt: str
    token_ids: list[int] = []
    label_token_ids: dict[str, list[list[int]]] = {}
    logits: dict[str, float] = {}
    label_mass: float | None = None
    reply: str | None = Field(default=None, exclude_if=lambda reply: reply is None)


class Explanation(FrozenModel):
    """How a fitted folder came to an answer.

    `features` are the kinds that its head reads. With none, the question has no head, and `base_model` answered it.
    An answer is accepted if the state is `familiar`, which is like the fit's rows, and its probability reaches the
    `threshold`. An answer that was not certified has no threshold.
    """

    base_model: str
    features: list[str] = []
    familiar: bool | None = None
    threshold: float | None = None


class SystemOneResponse(FrozenModel):
    model: str
    answers: dict[str, Answer]
    usage: Usage
    method: str | None = _extension("method")
    reasoning: dict[str, str] | None = _extension("reasoning")
    diagnostics: dict[str, list[Reading]] | None = _extension("diagnostics")
    explanations: dict[str, Explanation] | None = _extension("explanations")

    @property
    def choices(self) -> dict[str, ChoiceAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, ChoiceAnswer)}

    @property
    def scores(self) -> dict[str, ScoreAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, ScoreAnswer)}

    @property
    def nouls(self) -> dict[str, NoulAnswer]:
        return {key: answer for key, answer in self.answers.items() if isinstance(answer, NoulAnswer)}
