"""Reads: what a readout asks of a language model. Nothing outside a language model sees them."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sayso.config import ReasoningConfig
from sayso.core.images import Image, images_in
from sayso.core.scoring import Decision
from sayso.core.states import State, Turn
from sayso.errors import SaysoError
from sayso.util.tasks import Task


@dataclass(frozen=True)
class Prompt:
    """Chat turns, and the unfinished assistant turn after which an answer belongs.

    An `exact` prompt is refused, not adapted, where the model needs its turns merged or a verbalizer split.
    `seams` are texts in the turns before which other prompts are likely to part from this one.
    A prompt that is `in_user_turn` has no assistant turn: its last turn stays open, and `prefill` goes on with it.
    """

    turns: tuple[Turn, ...]
    prefill: str
    exact: bool = False
    seams: tuple[str, ...] = ()
    in_user_turn: bool = False

    @property
    def images(self) -> list[Image]:
        return [image for turn in self.turns for image in images_in(turn.content)]


@dataclass(frozen=True)
class LogitRead:
    """Asks how likely each answer is to come next. `verbalizers` has each answer's spellings, which add up."""

    question_id: str
    prompt: Prompt
    verbalizers: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class HeadRead:
    """Asks for a head's logit of each answer, from the hidden states after each of that answer's `endings`."""

    question_id: str
    prompt: Prompt
    endings: Mapping[str, tuple[str, ...]]
    head: Callable[[Any], list[float]]


@dataclass(frozen=True)
class SimilarityRead:
    """Asks how close in meaning `text` is to each candidate, which is described by one text or several."""

    text: str
    candidates: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class TextRead:
    """Asks the model to write: an answer that fits `schema`, or else an analysis. `thinking` adds to `max_tokens`."""

    question_id: str
    prompt: Prompt
    max_tokens: int
    schema: Mapping[str, Any] | None = None
    thinking: ReasoningConfig | None = None


@dataclass(frozen=True)
class GeneratedText:
    said: str
    thought: str = ""
    truncated: bool = False

    @property
    def whole(self) -> str:
        return f"{self.thought}\n\n{self.said.strip()}".strip()


Read = LogitRead | HeadRead | SimilarityRead | TextRead
Scores = Mapping[str, float]
"""By answer, its logit; or by candidate, its cosine."""
ReadResult = Scores | GeneratedText | SaysoError
"""An error in a read's place ends that question alone."""

type Plan[T] = Generator[Sequence[Read], list[Any], T]
"""Yields a round of reads, is sent their results, and may then yield more. It does no I/O of its own."""


class Readout(Protocol):
    def plan(self, state: State) -> Plan[list[float]]:
        """Ends with the probabilities of `outcomes(question)`."""


class Reader(Protocol):
    """Carries out the reads of one request, which may come in several rounds."""

    def read(self, reads: Sequence[Read]) -> Task[list[ReadResult]]: ...

    def decision(self, question_id: str, probabilities: list[float]) -> Decision:
        return Decision(probabilities)

    def finish(self) -> None:
        """Adds to the request's trace whatever is known only after the last round."""
        return
