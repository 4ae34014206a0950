"""One call to a model and its reply, in terms that every API can be written from and read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sayso.answers import Usage
from sayso.reads import Prompt
from sayso.remote.servers import Server
from sayso.settings import ReasoningConfig

SchemaSupport = Literal["strict", "object", "none"]
Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Call:
    """`top` is how many rivals of each token to list. `fields` go into the body last, over the caller's."""

    prompt: Prompt
    max_tokens: int
    top: int = 0
    schema: Fields | None = None
    thinking: ReasoningConfig | None = None
    fields: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class Position:
    """A generated token, and the log-probabilities of it and of its listed rivals. A text may appear twice."""

    token: str
    listed: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Reply:
    text: str
    usage: Usage
    thinking: str = ""
    positions: Sequence[Position] = ()
    truncated: bool = False
    refusal: str | None = None
    body: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class Manner:
    """One way of asking for a short, repeatable answer. Models differ in which they accept.

    `fields` are sent unless thinking is asked for. A model that accepts no better manner than one that `thinks`
    is taken to think whether asked to or not.
    """

    fields: Fields
    limit_field: str = "max_tokens"
    fewest_tokens: int = 1
    thinks: bool = False


class Surface(Protocol):
    """An API through which a model can be asked."""

    path: str
    has_logprobs: bool
    has_prefill: bool
    schema_supports: Sequence[SchemaSupport]

    def manners(self, server: Server) -> Sequence[Manner]:
        """Best first."""

    def body(self, call: Call, server: Server, schema_support: SchemaSupport) -> dict[str, Any]:
        """All but the model's name and what the manner decides."""

    def reply(self, body: dict[str, Any]) -> Reply: ...


def counted(input_tokens: int | None, output_tokens: int | None, cached: int | None, reasoning: int | None) -> Usage:
    """A count that the server leaves out is 0."""
    return Usage(
        input_tokens=input_tokens or 0,
        output_tokens=output_tokens or 0,
        cached_tokens=cached or 0,
        reasoning_tokens=reasoning or 0,
    )
