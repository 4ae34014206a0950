"""The verbalizers' logits: exact ones from the servers that can score chosen tokens, or else from a top list."""

import asyncio
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sayso.core.answers import Usage
from sayso.core.scoring import log_sum_exp
from sayso.errors import InvalidRequestError, ProviderError, quote
from sayso.lm.reads import LogitRead, Prompt, Scores
from sayso.models.remote.apis.base import LLAMA_CPP, SGLANG, VLLM, CompletionRequest, Fields, Position
from sayso.models.remote.endpoint import Endpoint

# OpenAI writes -9999 for a token that it did not measure.
_UNMEASURED = -9000
_ROUNDING = 1e-3
# float32's resolution: a smaller remainder is rounding.
_LEAST_REMAINDER = 1e-7
# Enough to lift any token above the whole vocabulary, and small enough to leave float32 five decimals.
_BIAS = 100
_AFTER_BIAS_ONLY: dict[str, Any] = {
    "post_sampling_probs": True,
    "samplers": ["temperature"],
    "temperature": 1,
    "dynatemp_range": 0,
    "mirostat": 0,
}
_MOST_VLLM_TOKENS = 128
# These releases crash when scoring is mixed with ordinary traffic.
_FRAGILE_SGLANG = re.compile(r"0\.5\.1[4-7]\b")


@dataclass(frozen=True)
class VerbalizerLogits:
    """`mass` is the labels' measured share of all probability. The logits of `missing` labels are estimates."""

    logits: Scores
    mass: float | None
    missing: tuple[str, ...] = ()
    token_ids: dict[str, list[list[int]]] = field(default_factory=dict)


def read_top_logprobs(read: LogitRead, positions: Sequence[Position]) -> VerbalizerLogits | None:
    """None if no label is listed. A label of two letters may be split over the first two positions."""
    tidy = (lambda text: text) if read.prompt.exact else str.strip
    owners = {tidy(spelling): key for key, spellings in read.verbalizers.items() for spelling in spellings}
    measured: dict[str, float] = defaultdict(float)
    # By the start of a label, the probability that went that way and was not followed to its end.
    begun: dict[str, float] = defaultdict(float)
    first = _probabilities(positions[0])
    for token, probability in first:
        if (text := tidy(token)) in owners:
            measured[owners[text]] += probability
        elif text and any(spelling.startswith(text) for spelling in owners):
            begun[text] += probability
    if (start := tidy(positions[0].token)) in begun and len(positions) > 1:
        reached = max((probability for token, probability in first if token == positions[0].token), default=0.0)
        for token, probability in _probabilities(positions[1]):
            begun[start] -= reached * probability
            if (text := start + token.rstrip()) in owners:
                measured[owners[text]] += reached * probability
    if not measured:
        return None
    missing = [key for key in read.verbalizers if key not in measured]
    # A missing label gets an equal share of what is left, but cannot beat the last token that was listed.
    remainder = max(1 - math.fsum(probability for _, probability in first), _LEAST_REMAINDER)
    share = min(remainder / max(len(missing), 1), *(probability for _, probability in first))
    estimates = dict.fromkeys(missing, share)
    for start, probability in begun.items():
        heirs = [key for key in missing if tidy(read.verbalizers[key][0]).startswith(start)]
        for key in heirs:
            estimates[key] += max(probability, 0.0) / len(heirs)
    logits = {key: math.log(max(measured.get(key) or estimates.get(key, 0.0), math.ulp(0))) for key in read.verbalizers}
    return VerbalizerLogits(logits, min(1.0, math.fsum(measured.values())), tuple(missing))


def _probabilities(position: Position) -> list[tuple[str, float]]:
    if not all(logprob <= _ROUNDING for _, logprob in position.listed):
        raise ProviderError("the server sent a log-probability that is above 0, or not a number. Use another method.")
    return [(token, math.exp(logprob)) for token, logprob in position.listed if logprob > _UNMEASURED]


class TokenScorer(ABC):
    takes_images = True

    async def tokenize(self, endpoint: Endpoint, text: str) -> list[int]:
        path, fields = self.tokenize_call(endpoint.connection.root, text)
        return list((await endpoint.connection.post(path, {"model": endpoint.name, **fields}))["tokens"])

    def tokenize_call(self, root: str, text: str) -> tuple[str, Fields]:
        return f"{root}/tokenize", {"prompt": text, "add_special_tokens": False}

    @abstractmethod
    async def logprobs(
        self, endpoint: Endpoint, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        """For each of `tokens` after `prompt`. Unless `absolute`, all may be off by one constant."""

    async def is_safe(self, endpoint: Endpoint) -> bool:
        return True


class LlamaCppScorer(TokenScorer):
    """It has no field for this. But an equal bias keeps the tokens' odds, and puts them at the top of the list."""

    def tokenize_call(self, root: str, text: str) -> tuple[str, Fields]:
        return f"{root}/tokenize", {"content": text, "parse_special": False}

    async def logprobs(
        self, endpoint: Endpoint, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        bias = {"logit_bias": [[token, _BIAS] for token in tokens]}
        position = await self._first_position(
            endpoint, CompletionRequest(prompt, 1, top=len(tokens), fields=bias | _AFTER_BIAS_ONLY)
        )
        listed = {entry["id"]: entry["prob"] for entry in position["top_probs"]}
        if listed.keys().isdisjoint(tokens):
            raise LookupError("the bias had no effect")
        shares = {token: _log(listed.get(token, 0.0)) for token in tokens}  # It leaves out what rounds to zero.
        if not absolute:
            return shares
        # The bias hides the scale. Asked in the usual way, it gives the chosen token's value from before the bias.
        chosen = await self._first_position(endpoint, CompletionRequest(prompt, 1, top=1, fields=bias))
        return {token: share - shares[chosen["id"]] + chosen["logprob"] for token, share in shares.items()}

    async def _first_position(self, endpoint: Endpoint, call: CompletionRequest) -> Any:
        return (await endpoint.ask(call)).body["choices"][0]["logprobs"]["content"][0]


class VllmScorer(TokenScorer):
    async def logprobs(
        self, endpoint: Endpoint, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        listed: dict[str, float] = {}
        for start in range(0, len(tokens), _MOST_VLLM_TOKENS):
            fields = {
                "logprob_token_ids": tokens[start : start + _MOST_VLLM_TOKENS],
                "return_tokens_as_token_ids": True,
            }
            listed.update((await endpoint.ask(CompletionRequest(prompt, 1, top=1, fields=fields))).positions[0].listed)
        return {token: listed[f"token_id:{token}"] for token in tokens}


class SglangScorer(TokenScorer):
    takes_images = False

    def tokenize_call(self, root: str, text: str) -> tuple[str, Fields]:
        return super().tokenize_call("", text)  # Its route is under /v1.

    async def logprobs(
        self, endpoint: Endpoint, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        *query, last = (
            await endpoint.connection.post("/tokenize", endpoint.body(CompletionRequest(prompt, 1, top=1)))
        )["tokens"]
        body = {"query": query, "items": [[last]], "label_token_ids": tokens, "apply_softmax": False}
        scored = await endpoint.connection.post("/score", {"model": endpoint.name, **body})
        details = (scored.get("usage") or {}).get("prompt_tokens_details") or {}
        endpoint.spent.append(Usage(input_tokens=len(query) + 1, cached_tokens=details.get("cached_tokens") or 0))
        return dict(zip(tokens, map(_log, scored["scores"][0]), strict=True))

    async def is_safe(self, endpoint: Endpoint) -> bool:
        with suppress(ProviderError):
            about = await endpoint.connection.get(f"{endpoint.connection.root}/server_info")
            return not _FRAGILE_SGLANG.match(str(about.get("version")))
        return False


SCORERS: dict[str, TokenScorer] = {
    LLAMA_CPP.name: LlamaCppScorer(),
    VLLM.name: VllmScorer(),
    SGLANG.name: SglangScorer(),
}


def _log(probability: float) -> float:
    return math.log(probability) if probability else -math.inf


# What float32 rounds to zero, as a logarithm. JSON, and so a diagnostic, has no minus infinity.
_LOWEST = -104.0


@dataclass(frozen=True)
class _Token:
    """A token, after the prefill and then `written`."""

    written: str
    token: int


_Path = tuple[_Token, ...]


class ExactScorer:
    """It remembers how the server tokenises each label, so that a question then costs one call."""

    def __init__(self, scorer: TokenScorer, has_prefill: bool) -> None:
        self._scorer = scorer
        self._has_prefill = has_prefill
        # Only sayso's own prefills and letters get in, so this stays small.
        self._tokens: dict[str, list[int]] = {}
        self._tokenizing = asyncio.Lock()

    async def score(self, endpoint: Endpoint, read: LogitRead, wants_mass: bool) -> VerbalizerLogits | None:
        """None where these labels, or this prompt, cannot be scored in this way."""
        if read.prompt.images and not self._scorer.takes_images:
            return None
        with endpoint.connection.reading():
            paths = {key: await self._paths(endpoint, read, spellings) for key, spellings in read.verbalizers.items()}
            if not all(paths.values()):
                return None
            wanted: dict[str, set[int]] = defaultdict(set)
            for step in (step for spelt in paths.values() for path in spelt for step in path):
                wanted[step.written].add(step.token)
            logprobs = {}
            for written, tokens in wanted.items():  # In turn, so that each finds the prompt in the server's cache.
                prompt = replace(read.prompt, prefill=read.prompt.prefill + written)
                logprobs[written] = await self._scorer.logprobs(
                    endpoint, prompt, sorted(tokens), absolute=wants_mass or bool(written)
                )
        logits = {
            key: log_sum_exp([sum(logprobs[step.written][step.token] for step in path) for path in spelt])
            for key, spelt in paths.items()
        }
        total = log_sum_exp(list(logits.values()))
        return VerbalizerLogits(
            logits if total == -math.inf else {key: max(logit, total + _LOWEST) for key, logit in logits.items()},
            mass=min(1.0, math.exp(total)) if wants_mass else None,
            token_ids={key: [[step.token for step in path] for path in spelt] for key, spelt in paths.items()},
        )

    async def _paths(self, endpoint: Endpoint, read: LogitRead, spellings: tuple[str, ...]) -> list[_Path]:
        """A label's first spelling may take two tokens. Any other counts only if it takes one."""
        prefill, own = read.prompt.prefill, spellings[0]
        added = [await self._added(endpoint, prefill, spelling) for spelling in spellings]
        paths: list[_Path] = [(_Token("", tokens[0]),) for tokens in added if len(tokens) == 1]
        if len(added[0]) == 1:
            return list(dict.fromkeys(paths))
        if read.prompt.exact:
            raise InvalidRequestError(
                f"the label {quote(own)} is not one token of its own to this model's tokenizer. Use the default prompt."
            )
        if self._has_prefill and len(added[0]) == 2 and await self._added(endpoint, prefill, own[:-1]) == added[0][:1]:
            return [(_Token("", added[0][0]), _Token(own[:-1], added[0][1])), *dict.fromkeys(paths)]
        return []

    async def _added(self, endpoint: Endpoint, prefill: str, text: str) -> list[int]:
        """The tokens that `text` adds to `prefill`: none if the two merge."""
        before, after = await self._tokenize(endpoint, prefill), await self._tokenize(endpoint, prefill + text)
        return after[len(before) :] if after[: len(before)] == before else []

    async def _tokenize(self, endpoint: Endpoint, text: str) -> list[int]:
        if text not in self._tokens:
            async with self._tokenizing:
                if text not in self._tokens:
                    # Some tokenizers put a space before the start of a text, but none does after a line break.
                    self._tokens[text] = await self._scorer.tokenize(endpoint, f"\n{text}")
        return self._tokens[text]
