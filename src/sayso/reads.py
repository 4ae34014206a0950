"""The seam between readouts, which decide what to ask a model, and backends, which ask it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sayso.answers import Reading, Usage
from sayso.images import Image
from sayso.states import Turn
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


Read = LabelRead | SimilarityRead | FeatureRead
Scores = Mapping[str, float]
"""By label, its logit; or by candidate, its cosine."""


class Session(Protocol):
    """The reads of one request, which may come in several rounds."""

    def read(self, reads: Sequence[Read]) -> Task[list[Scores]]: ...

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
