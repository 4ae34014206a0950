"""A request for a completion and its reply, in terms that every API can be written from and read into."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sayso.config import ReasoningConfig
from sayso.core.answers import Usage
from sayso.core.images import Image, RichText, parts_of
from sayso.lm.reads import Prompt


@dataclass(frozen=True)
class ServerKind:
    """What is particular to a kind of server. Most drop unknown fields in silence, and the hosted ones reject them.

    Each dict holds fields for a request's body. `prefill` is empty where a last assistant turn needs none.
    """

    name: str
    thinking_off: dict[str, Any]
    thinking_on: dict[str, Any] = field(default_factory=dict)
    prefill: dict[str, Any] = field(default_factory=dict)
    grammar: Callable[[str], dict[str, Any]] = lambda grammar: {"grammar": grammar}


_OFF, _ON = ({"chat_template_kwargs": {"enable_thinking": thinks}} for thinks in (False, True))
_CONTINUE = {"continue_final_message": True}
# vLLM needs the second field. SGLang's /tokenize rejects it beside the first.
_CONTINUE_ONLY = _CONTINUE | {"add_generation_prompt": False}

LLAMA_CPP = ServerKind("llama.cpp", _OFF, _ON)
VLLM = ServerKind("vLLM", _OFF, _ON, _CONTINUE_ONLY, lambda grammar: {"structured_outputs": {"grammar": grammar}})
SGLANG = ServerKind("SGLang", _OFF, _ON, _CONTINUE, lambda grammar: {"ebnf": grammar})
OTHER = ServerKind("other", {"reasoning_effort": "none"})

# By the `owned_by` of the models that a server lists.
BY_OWNER = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG}


SchemaSupport = Literal["strict", "object", "none"]
Fields = Mapping[str, Any]


@dataclass(frozen=True)
class CompletionRequest:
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
class Completion:
    text: str
    usage: Usage
    thinking: str = ""
    positions: Sequence[Position] = ()
    truncated: bool = False
    refusal: str | None = None
    body: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class DecodingOptions:
    """One way of asking for a short, repeatable answer. Models differ in which they accept.

    `fields` are sent unless thinking is asked for. A model that accepts none better than those that have `thinks`
    is taken to think whether asked to or not.
    """

    fields: Fields
    limit_field: str = "max_tokens"
    fewest_tokens: int = 1
    thinks: bool = False


class ApiFormat(Protocol):
    """An API through which a model can be asked."""

    path: str
    has_logprobs: bool
    has_prefill: bool
    schema_supports: Sequence[SchemaSupport]
    low_efforts: Sequence[Fields]
    """For a model that cannot stop thinking, the ways of asking it to think little. The least is first."""

    def decoding_options(self, server: ServerKind) -> Sequence[DecodingOptions]:
        """Best first."""

    def thinking_options(self, asked: ReasoningConfig) -> Sequence[ReasoningConfig]:
        """What to ask of models that differ in how they are told to think. The nearest to `asked` is first."""

    def body(self, call: CompletionRequest, server: ServerKind, schema_support: SchemaSupport) -> dict[str, Any]:
        """All but the model's name and the decoding options."""

    def reply(self, body: dict[str, Any]) -> Completion: ...


def counted(input_tokens: int | None, output_tokens: int | None, cached: int | None, reasoning: int | None) -> Usage:
    """A count that the server leaves out is 0."""
    return Usage(
        input_tokens=input_tokens or 0,
        output_tokens=output_tokens or 0,
        cached_tokens=cached or 0,
        reasoning_tokens=reasoning or 0,
    )


# A server tokenises for itself, and takes these for control tokens wherever they stand.
_CONTROL_TOKEN = re.compile(
    r"(?=<[|\uff5c][^<>\s]{1,40}>|<[^<>\s]{1,40}\|>|</?(?:s|think|tool_call|tool_response|bos|eos)>"
    r"|<(?:start|end)_of_\w{1,20}>|</?seed:\w{1,20}>|<(?:extra_id|SPECIAL)_\d{1,4}>|<sop>|\[gMASK\]|\[\|\w{1,20}\|\]"
    r"|\[/?(?:INST|SYSTEM_PROMPT|THINK|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\])(.)"
)


def defused(text: str) -> str:
    """`text` with a zero-width space in anything that is spelt like a well-known control token."""
    return _CONTROL_TOKEN.sub("\\1\u200b", text)


def content_parts(
    content: RichText, text_type: str, image_part: Callable[[Image], dict[str, Any]]
) -> list[dict[str, Any]]:
    return [
        image_part(part) if isinstance(part, Image) else {"type": text_type, "text": part}
        for part in parts_of(content)
        if isinstance(part, Image) or part.strip()
    ]
