"""Some servers cut a prompt to fit their context, and answer as if they had read it all. These checks notice."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from sayso.core.answers import Usage
from sayso.core.images import concat, images_in, plain_text
from sayso.core.states import Turn
from sayso.errors import InvalidRequestError, ProviderError
from sayso.lm.reads import Prompt
from sayso.models.remote.connection import Connection

# Tokenizers spend a token or more on each of these: three Chinese or Japanese characters, four digits, or a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[0-9]{{1,4}}|[A-Za-z]{{1,32}}|[^\s\x00-\x7f{_UNSPACED}]{{1,32}}")
_FEWEST_TOKENS_A_WORD = 0.7
# A smaller gap says more about how a server counts than about what it read.
_LEAST_LOST_TOKENS = 200

# A prompt with fewer words fills no context that is in use.
_FEWEST_WORDS_TO_FILL = 500
_PADDING_WORDS = 64
_PADDING = " one two three four" * (_PADDING_WORDS // 4)

# The most that a chat template is taken to add to a turn, and to a whole prompt.
_TEMPLATE_TOKENS_A_TURN = 16
_TEMPLATE_TOKENS = 512

CountTokens = Callable[[Prompt], Awaitable[int]]
"""Sends a prompt in the same way as the one being checked, and gives the number of tokens that the server read."""


def word_count(prompt: Prompt) -> int:
    return sum(_WORD.subn("", plain_text(turn.content))[1] for turn in prompt.turns)


def refuse_if_far_fewer(prompt: Prompt, usage: Usage, address: str) -> None:
    """For every server. A count of 0 is one that it left out, and some count cached tokens apart from the rest."""
    read, words = usage.input_tokens, word_count(prompt)
    if usage.cached_tokens > read:
        read += usage.cached_tokens
    if 0 < read < min(_FEWEST_TOKENS_A_WORD * words, words - _LEAST_LOST_TOKENS):
        raise _too_long(f"{address} read only {read:,} tokens of about {words:,} words")


class ContextCheck(Protocol):
    """Notices a cut that is too small to show in the count of tokens alone."""

    async def refuse_if_cut(self, prompt: Prompt, usage: Usage, count_tokens: CountTokens) -> None: ...


class PaddingCheck(ContextCheck):
    """For a server of unknown habits. If a prompt was read whole, then more words make for more tokens.

    This costs a call, so it is done only for a prompt that is longer than any before it.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._tokens_known_to_fit = 0

    async def refuse_if_cut(self, prompt: Prompt, usage: Usage, count_tokens: CountTokens) -> None:
        read = usage.input_tokens
        if read <= self._tokens_known_to_fit or word_count(prompt) < _FEWEST_WORDS_TO_FILL:
            return
        *earlier, last = prompt.turns
        padded = replace(prompt, turns=(*earlier, Turn(last.role, concat(last.content, _PADDING))))
        try:
            read_all = await count_tokens(padded) >= read + _PADDING_WORDS / 2
        except InvalidRequestError:
            read_all = True  # A server that refuses too long a prompt does not cut one.
        if not read_all:
            raise _too_long(f"{self._address} stopped reading at {read:,} tokens")
        self._tokens_known_to_fit = max(self._tokens_known_to_fit, read)


@dataclass(frozen=True)
class OllamaCheck(ContextCheck):
    """Ollama drops whole turns, the oldest first. Only its own API can be told to refuse a prompt instead."""

    connection: Connection
    model: str
    context_tokens: int

    async def refuse_if_cut(self, prompt: Prompt, usage: Usage, count_tokens: CountTokens) -> None:
        # When a reply runs past the context, the start of the prompt makes way for it.
        overflowed = usage.input_tokens + usage.output_tokens > self.context_tokens + 1
        if overflowed or not await self._fits(prompt):
            raise _too_long(
                f"Ollama cuts it to its context of {self.context_tokens:,} tokens", "raise OLLAMA_CONTEXT_LENGTH"
            )

    async def _fits(self, prompt: Prompt) -> bool:
        turns = [*prompt.turns, Turn("assistant", prompt.prefill)] if prompt.prefill else prompt.turns
        messages = [_ollama_message(turn) for turn in turns]
        # No token is shorter than a byte.
        most_tokens = sum(len(each["content"].encode()) + _TEMPLATE_TOKENS_A_TURN for each in messages)
        if not prompt.images and most_tokens + _TEMPLATE_TOKENS <= self.context_tokens:
            return True
        fields = {"stream": False, "think": False, "truncate": False, "options": {"num_predict": 1}}
        try:
            await self.connection.post(
                f"{self.connection.root}/api/chat", {"model": self.model, "messages": messages, **fields}
            )
        except InvalidRequestError:
            return False
        return True


async def find_ollama(connection: Connection, model: str) -> OllamaCheck | None:
    """None for any other server. Ollama lists a model's context only once a call has loaded that model."""
    try:
        loaded = await connection.get(f"{connection.root}/api/ps")
    except ProviderError as error:
        if error.status_code is None:
            raise
        return None
    names = (model.lower(), f"{model.lower()}:latest")
    for entry in listed if isinstance(listed := loaded.get("models"), list) else ():
        match entry:
            case {"name": str(name), "context_length": int(context_tokens)} if name.lower() in names:
                return OllamaCheck(connection, model, context_tokens)
    return None


def _ollama_message(turn: Turn) -> dict[str, Any]:
    images = [image.base64 for image in images_in(turn.content)]
    return {"role": turn.role, "content": plain_text(turn.content), "images": images}


def _too_long(finding: str, remedy: str = "give the model a longer context") -> InvalidRequestError:
    return InvalidRequestError(f"the prompt is too long: {finding}. Shorten the state or the examples, or {remedy}.")
