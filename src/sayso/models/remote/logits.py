"""The verbalizers' logits: exact ones from the servers that can score chosen tokens, or else from a top list."""

import asyncio
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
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
# Labels with less probability than this, all together, are not what the model was about to write.
_LEAST_MASS = 1e-4
# Enough to lift a label above the whole vocabulary, and small enough that the rest does not round to zero in float32.
_BIAS = 60
_AFTER_BIAS_ONLY: dict[str, Any] = {
    "post_sampling_probs": True,
    "samplers": ["temperature"],
    "temperature": 1,
    "dynatemp_range": 0,
    "mirostat": 0,
}
_MOST_VLLM_TOKENS = 128
# From the first of these releases until the second, SGLang crashes when scoring is mixed with ordinary traffic.
# Before the second, scoring also ignores a LoRA adapter.
_FIRST_FRAGILE_SGLANG = (0, 5, 14)
_MENDED_SGLANG = (1, 0, 1)


@dataclass(frozen=True)
class VerbalizerLogits:
    """`mass` is the labels' measured share of all probability. The logits of `missing` labels are estimates."""

    logits: Scores
    mass: float | None
    missing: tuple[str, ...] = ()
    token_ids: dict[str, list[list[int]]] = field(default_factory=dict)


def read_top_logprobs(read: LogitRead, positions: Sequence[Position]) -> VerbalizerLogits | None:
    """None if the labels have next to no probability. A label of two letters may be split over two positions."""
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
    if not measured or math.fsum([*measured.values(), *begun.values()]) < _LEAST_MASS:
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
        """For each of `tokens` after `prompt`. Unless `absolute`, all may be too high by one constant.

        Even then, none is above its odds against the likeliest token of all.
        """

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
            endpoint, CompletionRequest(prompt, 1, top=len(tokens) + 1, fields=bias | _AFTER_BIAS_ONLY)
        )
        listed = {entry["id"]: entry["prob"] for entry in position["top_probs"]}
        if listed.keys().isdisjoint(tokens):
            raise LookupError("the bias had no effect")
        # The one more that is listed is the likeliest of the other tokens, which shows what the labels are up against.
        unbiased = {token: _log(share) - _BIAS * (token in tokens) for token, share in listed.items()}
        total = log_sum_exp(list(unbiased.values()))
        shares = {token: unbiased.get(token, -math.inf) - total for token in tokens}  # It omits what rounds to zero.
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
        call = CompletionRequest(prompt, 1, top=1)
        *query, last = (await endpoint.connection.post("/tokenize", partial(endpoint.body, call)))["tokens"]
        adapter = endpoint.extra_body.get("lora_path")
        body = {
            **{name: value for name, value in endpoint.extra_body.items() if name != "temperature"},  # It rejects one.
            # This route finds an adapter only in the model's name.
            "model": f"{endpoint.name}:{adapter}" if adapter and ":" not in endpoint.name else endpoint.name,
            "query": query,
            "items": [[last]],
            "label_token_ids": tokens,
            "apply_softmax": False,
        }
        scored = await endpoint.connection.post("/score", body)
        counts = scored.get("usage") or {}
        cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
        usage = Usage(input_tokens=counts.get("prompt_tokens") or len(query) + 1, cached_tokens=cached or 0)
        endpoint.spent.append(usage)
        await endpoint.refuse_if_cut(call, usage)
        return dict(zip(tokens, map(_log, scored["scores"][0]), strict=True))

    async def is_safe(self, endpoint: Endpoint) -> bool:
        try:
            about = await endpoint.connection.get(f"{endpoint.connection.root}/server_info")
        except ProviderError:
            return False
        version = tuple(map(int, re.findall(r"\d+", str(about.get("version")))[:3]))
        may_have_adapter = "lora_path" in endpoint.extra_body or ":" in endpoint.name
        # A build from source calls itself 0.0.0, and may be of any age.
        return version >= _MENDED_SGLANG or ((0, 1) < version < _FIRST_FRAGILE_SGLANG and not may_have_adapter)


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
        """None where these labels, or this prompt, cannot be scored in this way, or have next to no probability."""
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
        if total < math.log(_LEAST_MASS):
            return None
        return VerbalizerLogits(
            {key: max(logit, total + _LOWEST) for key, logit in logits.items()},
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
