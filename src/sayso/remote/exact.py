"""Scores every label by its own tokens, on a server that can score chosen tokens."""

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass, replace

from sayso.errors import InvalidRequestError, quote
from sayso.reads import LabelRead
from sayso.remote.model import ServedModel
from sayso.remote.scorers import TokenScorer
from sayso.remote.top_lists import LabelScores
from sayso.scoring import log_sum_exp

# What float32 rounds to zero, as a logarithm. JSON, and so a diagnostic, has no minus infinity.
_LOWEST = -104.0


@dataclass(frozen=True)
class _Step:
    """A token, after the prefill and then `written`."""

    written: str
    token: int


_Path = tuple[_Step, ...]


class ExactLabels:
    """It remembers how the server tokenises each label, so that a question then costs one call."""

    def __init__(self, scorer: TokenScorer, has_prefill: bool) -> None:
        self._scorer = scorer
        self._has_prefill = has_prefill
        # Only sayso's own prefills and letters get in, so this stays small.
        self._tokens: dict[str, list[int]] = {}
        self._tokenizing = asyncio.Lock()

    async def score(self, model: ServedModel, read: LabelRead, wants_mass: bool) -> LabelScores | None:
        """None where these labels, or this prompt, cannot be scored in this way."""
        if read.prompt.images and not self._scorer.takes_images:
            return None
        with model.connection.reading():
            paths = {key: await self._paths(model, read, spellings) for key, spellings in read.labels.items()}
            if not all(paths.values()):
                return None
            wanted: dict[str, set[int]] = defaultdict(set)
            for step in (step for spelt in paths.values() for path in spelt for step in path):
                wanted[step.written].add(step.token)
            logprobs = {}
            for written, tokens in wanted.items():  # In turn, so that each finds the prompt in the server's cache.
                prompt = replace(read.prompt, prefill=read.prompt.prefill + written)
                logprobs[written] = await self._scorer.logprobs(
                    model, prompt, sorted(tokens), absolute=wants_mass or bool(written)
                )
        logits = {
            key: log_sum_exp([sum(logprobs[step.written][step.token] for step in path) for path in spelt])
            for key, spelt in paths.items()
        }
        total = log_sum_exp(list(logits.values()))
        return LabelScores(
            logits if total == -math.inf else {key: max(logit, total + _LOWEST) for key, logit in logits.items()},
            mass=min(1.0, math.exp(total)) if wants_mass else None,
            token_ids={key: [[step.token for step in path] for path in spelt] for key, spelt in paths.items()},
        )

    async def _paths(self, model: ServedModel, read: LabelRead, spellings: tuple[str, ...]) -> list[_Path]:
        """A label's first spelling may take two tokens. Any other counts only if it takes one."""
        prefill, own = read.prompt.prefill, spellings[0]
        added = [await self._added(model, prefill, spelling) for spelling in spellings]
        paths: list[_Path] = [(_Step("", tokens[0]),) for tokens in added if len(tokens) == 1]
        if len(added[0]) == 1:
            return list(dict.fromkeys(paths))
        if read.prompt.exact:
            raise InvalidRequestError(
                f"the label {quote(own)} is not one token of its own to this model's tokenizer. Use the default prompt."
            )
        if self._has_prefill and len(added[0]) == 2 and await self._added(model, prefill, own[:-1]) == added[0][:1]:
            return [(_Step("", added[0][0]), _Step(own[:-1], added[0][1])), *dict.fromkeys(paths)]
        return []

    async def _added(self, model: ServedModel, prefill: str, text: str) -> list[int]:
        """The tokens that `text` adds to `prefill`: none if the two merge."""
        before, after = await self._tokenize(model, prefill), await self._tokenize(model, prefill + text)
        return after[len(before) :] if after[: len(before)] == before else []

    async def _tokenize(self, model: ServedModel, text: str) -> list[int]:
        if text not in self._tokens:
            async with self._tokenizing:
                if text not in self._tokens:
                    # Some tokenizers put a space before the start of a text, but none does after a line break.
                    self._tokens[text] = await self._scorer.tokenize(model, f"\n{text}")
        return self._tokens[text]
