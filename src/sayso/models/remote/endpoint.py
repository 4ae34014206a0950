"""A model on a server, asked in the way that it was found to accept."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sayso.config import ReasoningConfig
from sayso.core.answers import Usage
from sayso.core.images import RichText, concat, parts_of
from sayso.core.states import Turn, tools_as_text, without_system_role
from sayso.errors import RefusalError, quote
from sayso.lm.reads import Prompt
from sayso.models.remote.apis.base import (
    ApiFormat,
    Completion,
    CompletionRequest,
    DecodingOptions,
    Fields,
    SchemaSupport,
    ServerKind,
    defused,
)
from sayso.models.remote.connection import Connection
from sayso.models.remote.truncation import ContextCheck, refuse_if_far_fewer

# Room for thinking that was asked for with no budget, or that cannot be switched off.
_THINKING_TOKENS = 4096
# In a reply, a shorter "key" is more likely a word of the answer.
_SHORTEST_REAL_KEY = 16
_THINKING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<thinking>": "</thinking>"}


@dataclass(frozen=True)
class Endpoint:
    """Every call adds its usage to `spent`, so each request takes a copy with a list of its own.

    `thinking` is the nearest to the caller's reasoning that the model accepts, if that has been looked for.
    """

    connection: Connection
    name: str
    api_format: ApiFormat
    server: ServerKind
    extra_body: Fields
    decoding: DecodingOptions
    takes_system: bool = True
    schema_support: SchemaSupport = "none"
    thinking: ReasoningConfig | None = None
    context_check: ContextCheck | None = None
    spent: list[Usage] = field(default_factory=list)

    async def ask(self, call: CompletionRequest) -> Completion:
        reply = await self._send(call)
        if reply.refusal:
            reason = quote(self.connection.sdk.redact(str(reply.refusal)))
            raise RefusalError(f"the model refused to answer ({reason}). Reword the question, or use another model.")
        await self.refuse_if_cut(call, reply.usage)
        return reply

    async def refuse_if_cut(self, call: CompletionRequest, usage: Usage) -> None:
        async def count_tokens(prompt: Prompt) -> int:
            return (await self._send(replace(call, prompt=prompt, max_tokens=1))).usage.input_tokens

        prompt = self._adapted(call.prompt)
        if self.context_check:
            await self.context_check.refuse_if_cut(prompt, usage, count_tokens)
        refuse_if_far_fewer(prompt, usage, self.connection.sdk.address)

    def body(self, call: CompletionRequest) -> dict[str, Any]:
        limit = max(call.max_tokens + self._room_to_think(call), self.decoding.fewest_tokens)
        call = replace(
            call, prompt=self._adapted(call.prompt), thinking=call.thinking and (self.thinking or call.thinking)
        )
        own = self.api_format.body(call, self.server, self.schema_support)
        return {
            "model": self.name,
            self.decoding.limit_field: limit,
            **(own if call.thinking else _merged(self.decoding.fields, own)),
            **self.extra_body,
            **call.fields,
        }

    async def _send(self, call: CompletionRequest) -> Completion:
        body = await self.connection.post(self.api_format.path, partial(self.body, call))
        with self.connection.reading():
            reply = self.api_format.reply(body)
            text, thinking = (self.connection.sdk.redact(each, _SHORTEST_REAL_KEY) for each in _apart(reply))
        self.spent.append(reply.usage)
        return replace(reply, text=text, thinking=thinking.strip())

    def _room_to_think(self, call: CompletionRequest) -> int:
        if call.thinking:
            accepted = self.thinking or call.thinking
            return max(accepted.budget_tokens or _THINKING_TOKENS, call.thinking.budget_tokens or 0)
        return _THINKING_TOKENS if self.decoding.thinks and not call.top else 0

    def _adapted(self, prompt: Prompt) -> Prompt:
        turns = tuple(Turn(turn.role, _defused(turn.content)) for turn in tools_as_text(prompt.turns))
        return replace(
            prompt,
            turns=turns if self.takes_system else without_system_role(turns),
            seams=tuple(map(defused, prompt.seams)),
        )


def _merged(first: Fields, second: Fields) -> dict[str, Any]:
    """An object that both have gets the fields of both, as Anthropic's `output_config` needs."""
    shared = [name for name in first.keys() & second.keys() if isinstance(first[name], dict)]
    return {**first, **second, **{name: first[name] | second[name] for name in shared}}


def _defused(content: RichText) -> RichText:
    return concat(*(defused(part) if isinstance(part, str) else part for part in parts_of(content)))


def _apart(reply: Completion) -> tuple[str, str]:
    """The answer and the thinking. Some servers leave the thinking in the text, its opening tag being optional."""
    for opening, closing in _THINKING_TAGS.items():
        if reply.text.lstrip().startswith(opening) or (closing in reply.text and not reply.text.startswith("{")):
            thinking, _, text = reply.text.partition(closing)
            return text, reply.thinking + thinking.replace(opening, "", 1)
    return reply.text, reply.thinking
