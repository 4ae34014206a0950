"""From chat turns to token ids, such that only the chat template can write a control token."""

import json
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from tokenizers import AddedToken, Tokenizer

from sayso.core.content import as_text
from sayso.core.images import concat, parts_of, plain_text
from sayso.core.states import ToolCall, Turn, tools_as_text, without_system_role
from sayso.errors import BackendError, InvalidRequestError, PromptTooLongError, first_line
from sayso.lm.reads import Prompt
from sayso.models.local.engine.trie import Tokens, shared_length

# How a generation prompt may end, and what takes it from there to the place of the answer.
_THINKING_EXITS = {
    "<think>": "</think>\n\n",
    "<thought>": "</thought>\n",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|start|>assistant": "<|channel|>final<|message|>",
}
# Some templates write today's date, which would change the prompt under stored answers and fitted heads.
_TEMPLATE_DATE = datetime(2026, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Far more than real text averages, so a text longer than this per allowed token is worth a look before encoding.
_CHARACTERS_PER_TOKEN = 12
_NO_IMAGES: Mapping[str, Tokens] = {}
_PROBE_TURNS = (Turn("user", "Hello"),)


@dataclass(frozen=True)
class EncodedPrompt:
    """`ending` runs from the last control token on. Nothing before it can merge with a verbalizer."""

    text: str
    tokens: Tokens
    ending: str
    seams: Tokens


def refuse_huge(text: str, max_tokens: int, tokenize: Callable[[str], Sized]) -> None:
    """Tokenising megabytes only to refuse them would take long, and their start is proof enough."""
    length = max(max_tokens * _CHARACTERS_PER_TOKEN, 100_000)
    while length < len(text):
        if (tokens := len(tokenize(text[:length]))) > 2 * max_tokens:
            raise PromptTooLongError(tokens, max_tokens, at_least=True)
        length *= 4


class ChatEncoder:
    """Safe to share between threads.

    The tokenizer is copied with every control token switched off, and a secret alias added for each. The template's
    own control tokens are rewritten to their aliases, so the library still tokenises the prompt whole, with its own
    rules for the spaces around such tokens, and the same characters in a caller's text stay text.
    """

    def __init__(self, tokenizer: Any, max_tokens: int, finds_seams: bool = False, wants_parts: bool = False) -> None:
        self._wants_parts = wants_parts
        self._finds_seams = finds_seams
        self._template = tokenizer
        self._template_text = _TODAY.sub(
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        self._max_tokens = max_tokens
        self._secret = secrets.token_hex(8)
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._aliases: dict[str, str] = {}
        self._model_ids: list[int] = []
        self._alias_control_tokens()
        any_control = "|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))) or "(?!)"
        self._control = re.compile(any_control)
        self._control_start = re.compile(f"(?={any_control})(.)", re.DOTALL)
        self._hidden_mark = secrets.token_hex(8)

    def encode(self, prompt: Prompt, image_token: int = -1, images: Mapping[str, Tokens] = _NO_IMAGES) -> EncodedPrompt:
        """Each `image_token` that the template writes becomes the tokens that `images` has for its digest."""
        rendered = self._render_open_turn(prompt) if prompt.in_user_turn else self._render(prompt)
        if rendered.endswith(":") and not prompt.exact and not prompt.in_user_turn:
            rendered += " "  # As the template puts after "Assistant:" in a finished turn.
        aliased = self._control.sub(lambda match: self._aliases[match[0]], rendered)
        aliased = aliased.replace(self._hidden_mark, "") + prompt.prefill
        self._refuse_huge(aliased)
        (tokens,) = self.tokenize([aliased])
        if prompt.images:
            tokens = _with_images(tokens, image_token, [images[image.digest] for image in prompt.images])
        self.check_length(len(tokens))
        text = rendered.replace(self._hidden_mark, "") + prompt.prefill
        ending = aliased[max(aliased.rfind(f"<{self._secret}"), 0) :]
        before_seams = [aliased.rpartition(seam)[0].rstrip() for seam in prompt.seams if seam and self._finds_seams]
        seams = sorted(shared_length(before, tokens) for before in self.tokenize(before_seams))
        return EncodedPrompt(text, tokens, ending, tuple(seams))

    def sample_tokens(self, prompt: Prompt) -> Tokens:
        """For a prompt of sayso's own, to which the caller's limit on length does not apply."""
        unlimited = copy(self)
        unlimited._max_tokens = sys.maxsize
        return unlimited.encode(prompt).tokens

    def usual_ending(self, prefill: str) -> str:
        return self.encode(Prompt(_PROBE_TURNS, prefill)).ending

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        # Unlike `encode`, this lets other threads run meanwhile, a server's event loop among them.
        encodings = (self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids for text in texts)
        return [tuple(map(self._model_ids.__getitem__, ids)) for ids in encodings]

    def decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(list(tokens))

    def room_after(self, tokens: Tokens) -> int:
        return self._max_tokens - len(tokens)

    def refuse_long_text(self, text: str) -> None:
        """Refuse a text that can fit in no prompt, before work is spent on it elsewhere."""
        self._refuse_huge(text)
        self.check_length(len(self.tokenize([text])[0]), at_least=True)

    def check_length(self, tokens: int, at_least: bool = False) -> None:
        if tokens > self._max_tokens:
            raise PromptTooLongError(tokens, self._max_tokens, at_least)

    def _alias_control_tokens(self) -> None:
        added = self._tokenizer.get_added_tokens_decoder()
        # Some control tokens, such as <think>, are not marked special. Added runs of spaces are ordinary text.
        controls = {
            token_id: token
            for token_id, token in added.items()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        }
        self.end_tokens = frozenset(token_id for token_id, token in controls.items() if token.special)
        self._aliases = {token.content: f"<{self._secret}:{token_id}>" for token_id, token in controls.items()}
        self._tokenizer.add_special_tokens([AddedToken(token.content, special=True) for token in controls.values()])
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.add_tokens(
            [
                AddedToken(self._aliases[old.content], lstrip=old.lstrip, rstrip=old.rstrip, normalized=old.normalized)
                for old in controls.values()
            ]
        )
        # Maps each alias back. It also makes all prompts share one integer object a token, which is most of their size.
        vocabulary = self._tokenizer.get_vocab()
        self._model_ids = list(range(max(vocabulary.values()) + 1))
        for token_id, token in controls.items():
            self._model_ids[vocabulary[self._aliases[token.content]]] = token_id

    def _refuse_huge(self, text: str) -> None:
        refuse_huge(text, self._max_tokens, lambda start: self.tokenize([start])[0])

    def _render_open_turn(self, prompt: Prompt) -> str:
        *earlier, last = prompt.turns
        end_mark = secrets.token_hex(8)
        marked = replace(prompt, turns=(*earlier, replace(last, content=concat(last.content, end_mark))))
        return self._render(marked).partition(end_mark)[0]

    def _render(self, prompt: Prompt) -> str:
        """The first form of the turns that the template renders in full."""
        reason = ""
        for turns in _forms(prompt):
            try:
                rendered = self._apply_template(turns)
                if self._shows_everything(rendered, turns):
                    return _past_thinking(rendered)
                reason = "it leaves some of them out"
            except Exception as error:  # A template is a program, and may fail in any way on turns it did not expect.
                reason = first_line(error)
        problem = f"the model's chat template does not take these turns ({reason})."
        if prompt.exact:
            raise InvalidRequestError(f"{problem} Use the default prompt, which adapts to it.")
        raise BackendError(f"{problem} Use another model.")

    def _apply_template(self, turns: Sequence[Turn]) -> str:
        messages = [self._message(turn) for turn in turns]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(self._template.apply_chat_template(messages, **options, chat_template=self._template_text))

    def _shows_everything(self, rendered: str, turns: Sequence[Turn]) -> bool:
        position = 0
        for turn in turns:
            for part in parts_of(turn.content):
                text = self._hide(part).strip() if isinstance(part, str) else ""
                # Searching on from the previous turn keeps this linear. Some templates move text around, though.
                found = rendered.find(text, position)
                if found < 0 and text not in rendered:
                    return False
                position = max(position, found + len(text)) if found >= 0 else position
        if any(turn.tool_calls for turn in turns):
            return rendered != self._apply_template([replace(turn, tool_calls=()) for turn in turns])
        return True

    def _hide(self, text: str) -> str:
        """Break up control tokens in a caller's text, so that neither the template nor the aliasing finds them."""
        if not self._control.search(text):
            return text
        return self._control_start.sub(lambda match: match[1] + self._hidden_mark, text)

    def _message(self, turn: Turn) -> dict[str, Any]:
        fields = {"content": plain_text(turn.content), "name": turn.name, "tool_call_id": turn.tool_call_id}
        message: dict[str, Any] = {name: self._hide(text) for name, text in fields.items() if text is not None}
        if self._wants_parts:
            message["content"] = [
                {"type": "text", "text": self._hide(part)} if isinstance(part, str) else {"type": "image"}
                for part in parts_of(turn.content)
            ]
        if turn.tool_calls:
            message["tool_calls"] = [self._tool_call(call) for call in turn.tool_calls]
        return {"role": turn.role, **message}

    def _tool_call(self, call: ToolCall) -> dict[str, Any]:
        arguments = call.arguments
        with suppress(ValueError):  # Templates want an object where OpenAI's API has its JSON text.
            arguments = json.loads(as_text(arguments))
        hidden = json.loads(self._hide(json.dumps(arguments, ensure_ascii=False)))
        function = {"name": self._hide(call.name), "arguments": hidden}
        return {"id": self._hide(call.id or ""), "type": "function", "function": function}


def _forms(prompt: Prompt) -> Iterator[Sequence[Turn]]:
    yield prompt.turns
    yield tools_as_text(prompt.turns) if prompt.exact else without_system_role(prompt.turns)


def _with_images(tokens: Tokens, image_token: int, images: list[Tokens]) -> Tokens:
    if tokens.count(image_token) != len(images):
        raise InvalidRequestError("the model's chat template leaves an image out. Put every image in a user turn.")
    remaining = iter(images)
    return tuple(each for token in tokens for each in (next(remaining) if token == image_token else (token,)))


def _past_thinking(rendered: str) -> str:
    ending = rendered[-40:].rstrip()
    return rendered + next((closer for opener, closer in _THINKING_EXITS.items() if ending.endswith(opener)), "")
