"""A model on a server, asked in the way that it was found to accept."""

from dataclasses import dataclass, field, replace
from typing import Any

from sayso.answers import Usage
from sayso.errors import RefusalError, quote
from sayso.prompts.turns import tools_as_text, without_system_role
from sayso.reads import Prompt
from sayso.remote.calls import Call, Fields, Manner, Reply, SchemaSupport, Surface
from sayso.remote.connection import Connection
from sayso.remote.contents import defused
from sayso.remote.servers import Server
from sayso.states import Turn

# Room for thinking that was asked for with no budget, or that cannot be switched off.
_THINKING_TOKENS = 4096
# In a reply, a shorter "key" is more likely a word of the answer.
_SHORTEST_REAL_KEY = 16


@dataclass(frozen=True)
class ServedModel:
    """Every call adds its usage to `spent`, so each request takes a copy with a list of its own."""

    connection: Connection
    name: str
    surface: Surface
    server: Server
    extra_body: Fields
    manner: Manner
    takes_system: bool = True
    schema_support: SchemaSupport = "none"
    spent: list[Usage] = field(default_factory=list)

    async def ask(self, call: Call) -> Reply:
        body = await self.connection.post(self.surface.path, self.body(call))
        with self.connection.reading():
            reply = self.surface.reply(body)
            text, thinking = (self.connection.sdk.redact(each, _SHORTEST_REAL_KEY) for each in _apart(reply))
        self.spent.append(reply.usage)
        if reply.refusal:
            reason = quote(self.connection.sdk.redact(str(reply.refusal)))
            raise RefusalError(f"the model refused to answer ({reason}). Reword the question, or use another model.")
        return replace(reply, text=text, thinking=thinking.strip())

    def body(self, call: Call) -> dict[str, Any]:
        call = replace(call, prompt=self._adapted(call.prompt))
        limit = max(call.max_tokens + self._room_to_think(call), self.manner.fewest_tokens)
        return {
            "model": self.name,
            self.manner.limit_field: limit,
            **({} if call.thinking else self.manner.fields),
            **self.surface.body(call, self.server, self.schema_support),
            **self.extra_body,
            **call.fields,
        }

    def _room_to_think(self, call: Call) -> int:
        if call.thinking:
            return call.thinking.budget_tokens or _THINKING_TOKENS
        return _THINKING_TOKENS if self.manner.thinks and not call.top else 0

    def _adapted(self, prompt: Prompt) -> Prompt:
        turns = tuple(Turn(turn.role, defused(turn.content)) for turn in tools_as_text(prompt.turns))
        return replace(
            prompt,
            turns=turns if self.takes_system else without_system_role(turns),
            seams=tuple(map(defused, prompt.seams)),
        )


def _apart(reply: Reply) -> tuple[str, str]:
    """The answer and the thinking. Some servers leave the thinking in the text, its opening tag being optional."""
    opens = reply.text.lstrip().startswith("<think>")
    if opens or ("</think>" in reply.text and not reply.text.startswith("{")):
        thinking, _, text = reply.text.partition("</think>")
        return text, reply.thinking + thinking.replace("<think>", "", 1)
    return reply.text, reply.thinking
