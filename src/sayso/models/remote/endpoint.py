"""A model on a server, asked in the way that it was found to accept."""

from dataclasses import dataclass, field, replace
from typing import Any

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

# Room for thinking that was asked for with no budget, or that cannot be switched off.
_THINKING_TOKENS = 4096
# In a reply, a shorter "key" is more likely a word of the answer.
_SHORTEST_REAL_KEY = 16


@dataclass(frozen=True)
class Endpoint:
    """Every call adds its usage to `spent`, so each request takes a copy with a list of its own."""

    connection: Connection
    name: str
    api_format: ApiFormat
    server: ServerKind
    extra_body: Fields
    decoding: DecodingOptions
    takes_system: bool = True
    schema_support: SchemaSupport = "none"
    spent: list[Usage] = field(default_factory=list)

    async def ask(self, call: CompletionRequest) -> Completion:
        body = await self.connection.post(self.api_format.path, self.body(call))
        with self.connection.reading():
            reply = self.api_format.reply(body)
            text, thinking = (self.connection.sdk.redact(each, _SHORTEST_REAL_KEY) for each in _apart(reply))
        self.spent.append(reply.usage)
        if reply.refusal:
            reason = quote(self.connection.sdk.redact(str(reply.refusal)))
            raise RefusalError(f"the model refused to answer ({reason}). Reword the question, or use another model.")
        return replace(reply, text=text, thinking=thinking.strip())

    def body(self, call: CompletionRequest) -> dict[str, Any]:
        call = replace(call, prompt=self._adapted(call.prompt))
        limit = max(call.max_tokens + self._room_to_think(call), self.decoding.fewest_tokens)
        return {
            "model": self.name,
            self.decoding.limit_field: limit,
            **({} if call.thinking else self.decoding.fields),
            **self.api_format.body(call, self.server, self.schema_support),
            **self.extra_body,
            **call.fields,
        }

    def _room_to_think(self, call: CompletionRequest) -> int:
        if call.thinking:
            return call.thinking.budget_tokens or _THINKING_TOKENS
        return _THINKING_TOKENS if self.decoding.thinks and not call.top else 0

    def _adapted(self, prompt: Prompt) -> Prompt:
        turns = tuple(Turn(turn.role, _defused(turn.content)) for turn in tools_as_text(prompt.turns))
        return replace(
            prompt,
            turns=turns if self.takes_system else without_system_role(turns),
            seams=tuple(map(defused, prompt.seams)),
        )


def _defused(content: RichText) -> RichText:
    return concat(*(defused(part) if isinstance(part, str) else part for part in parts_of(content)))


def _apart(reply: Completion) -> tuple[str, str]:
    """The answer and the thinking. Some servers leave the thinking in the text, its opening tag being optional."""
    opens = reply.text.lstrip().startswith("<think>")
    if opens or ("</think>" in reply.text and not reply.text.startswith("{")):
        thinking, _, text = reply.text.partition("</think>")
        return text, reply.thinking + thinking.replace("<think>", "", 1)
    return reply.text, reply.thinking
