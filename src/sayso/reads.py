"""The seam between readouts, which decide what to ask a model, and backends, which ask it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sayso.answers import Reading, Usage
from sayso.errors import SaysoError
from sayso.examples import Demonstration
from sayso.images import Image
from sayso.questions import Question
from sayso.settings import Api, Method, ReasoningConfig
from sayso.states import State, Turn
from sayso.tasks import Task


@dataclass(frozen=True)
class Prompt:
    """Chat turns, and the unfinished assistant turn after which a label belongs.

    An `exact` prompt is refused, not adapted, where the model needs its turns merged or a label split.
    `seams` are texts in the turns before which other prompts are likely to part from this one.
    """

    turns: tuple[Turn, ...]
    prefill: str
    exact: bool = False
    seams: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class LabelRead:
    """Asks how likely each label is to come next. `labels` maps a label's key to its spellings, which add up."""

    question_id: str
    prompt: Prompt
    labels: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class SimilarityRead:
    """Asks how close in meaning `text` is to each candidate, which is described by one text or several."""

    text: str
    candidates: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class FeatureRead:
    """Asks for the vector that one of a fit's sources makes of `text`."""

    source: Any
    text: str


@dataclass(frozen=True)
class TextRead:
    """Asks the model to write: an answer that fits `schema`, or else an analysis. `thinking` adds to `max_tokens`."""

    question_id: str
    prompt: Prompt
    max_tokens: int
    schema: Mapping[str, Any] | None = None
    thinking: ReasoningConfig | None = None


@dataclass(frozen=True)
class DecisionRead:
    """Hands the whole question to a server that answers typed questions itself."""

    question_id: str
    question: Question
    examples: Sequence[Demonstration]
    state: State


@dataclass(frozen=True)
class Text:
    said: str
    thought: str = ""
    truncated: bool = False

    @property
    def whole(self) -> str:
        return f"{self.thought}\n\n{self.said.strip()}".strip()


Read = LabelRead | SimilarityRead | TextRead | DecisionRead | FeatureRead
Scores = Mapping[str, float]
"""By label, its logit; by candidate, its cosine; or by outcome, its probability."""
Result = Scores | Text | SaysoError
"""An error in a read's place ends that question alone."""


@dataclass(frozen=True)
class Abilities:
    """A model behind an API, and how it is to be asked. `weights` is whatever the server tells them apart by."""

    model: str
    weights: str
    address: str
    api: Api
    method: Method | Literal["systemone"] = "systemone"
    has_prefill: bool = False


@dataclass(frozen=True)
class Notes:
    """What a session learnt on the way to the scores, by question id."""

    reasoning: dict[str, str] = field(default_factory=dict)
    missing_labels: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Session(Protocol):
    """The reads of one request, which may come in several rounds."""

    def abilities(self) -> Task[Abilities | None]:
        """None for a model in this process."""

    def read(self, reads: Sequence[Read]) -> Task[list[Result]]: ...

    def notes(self) -> Notes: ...

    def usage(self) -> Usage: ...

    def readings(self) -> dict[str, list[Reading]] | None: ...


class Service(Protocol):
    """What a client holds: a backend, or a fit in front of one."""

    name: str
    useful_concurrency: int
    """How many requests in flight keep it busy."""

    @property
    def model(self) -> "Backend":
        """The language model. A fit loads it on first use."""

    def session(self, diagnostics: bool) -> Session: ...

    def close(self) -> None: ...


class Backend(Service, Protocol):
    """A language model."""

    config_digest: str

    def tells_apart(self, prefill: str, labels: Sequence[str]) -> bool:
        """Whether the model sees these labels as different from one another."""
