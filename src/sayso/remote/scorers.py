"""Log-probabilities of chosen tokens, from the three servers that can give them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sayso.answers import Usage
from sayso.errors import ProviderError
from sayso.reads import Prompt
from sayso.remote import servers
from sayso.remote.calls import Call
from sayso.remote.model import ServedModel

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


class TokenScorer(ABC):
    takes_images = True

    @abstractmethod
    async def tokenize(self, model: ServedModel, text: str) -> list[int]: ...

    @abstractmethod
    async def logprobs(
        self, model: ServedModel, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        """For each of `tokens` after `prompt`. Unless `absolute`, all may be off by one constant."""

    async def is_safe(self, model: ServedModel) -> bool:
        return True


class LlamaCppScorer(TokenScorer):
    """It has no field for this. But an equal bias keeps the tokens' odds, and puts them at the top of the list."""

    async def tokenize(self, model: ServedModel, text: str) -> list[int]:
        body = {"model": model.name, "content": text, "parse_special": False}
        return list((await model.connection.post(f"{model.connection.root}/tokenize", body))["tokens"])

    async def logprobs(
        self, model: ServedModel, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        bias = {"logit_bias": [[token, _BIAS] for token in tokens]}
        position = await self._first_position(model, Call(prompt, 1, top=len(tokens), fields=bias | _AFTER_BIAS_ONLY))
        listed = {entry["id"]: entry["prob"] for entry in position["top_probs"]}
        if listed.keys().isdisjoint(tokens):
            raise LookupError("the bias had no effect")
        shares = {token: _log(listed.get(token, 0.0)) for token in tokens}  # It leaves out what rounds to zero.
        if not absolute:
            return shares
        # The bias hides the scale. Asked in the usual way, it gives the chosen token's value from before the bias.
        chosen = await self._first_position(model, Call(prompt, 1, top=1, fields=bias))
        return {token: share - shares[chosen["id"]] + chosen["logprob"] for token, share in shares.items()}

    async def _first_position(self, model: ServedModel, call: Call) -> Any:
        return (await model.ask(call)).body["choices"][0]["logprobs"]["content"][0]


class VllmScorer(TokenScorer):
    async def tokenize(self, model: ServedModel, text: str) -> list[int]:
        body = {"model": model.name, "prompt": text, "add_special_tokens": False}
        return list((await model.connection.post(f"{model.connection.root}/tokenize", body))["tokens"])

    async def logprobs(
        self, model: ServedModel, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        listed: dict[str, float] = {}
        for start in range(0, len(tokens), _MOST_VLLM_TOKENS):
            fields = {
                "logprob_token_ids": tokens[start : start + _MOST_VLLM_TOKENS],
                "return_tokens_as_token_ids": True,
            }
            listed.update((await model.ask(Call(prompt, 1, top=1, fields=fields))).positions[0].listed)
        return {token: listed[f"token_id:{token}"] for token in tokens}


class SglangScorer(TokenScorer):
    takes_images = False

    async def tokenize(self, model: ServedModel, text: str) -> list[int]:
        body = {"model": model.name, "prompt": text, "add_special_tokens": False}
        return list((await model.connection.post("/tokenize", body))["tokens"])

    async def logprobs(
        self, model: ServedModel, prompt: Prompt, tokens: Sequence[int], absolute: bool
    ) -> dict[int, float]:
        *query, last = (await model.connection.post("/tokenize", model.body(Call(prompt, 1, top=1))))["tokens"]
        body = {"query": query, "items": [[last]], "label_token_ids": tokens, "apply_softmax": False}
        scored = await model.connection.post("/score", {"model": model.name, **body})
        details = (scored.get("usage") or {}).get("prompt_tokens_details") or {}
        model.spent.append(Usage(input_tokens=len(query) + 1, cached_tokens=details.get("cached_tokens") or 0))
        return dict(zip(tokens, map(_log, scored["scores"][0]), strict=True))

    async def is_safe(self, model: ServedModel) -> bool:
        with suppress(ProviderError):
            about = await model.connection.get(f"{model.connection.root}/server_info")
            return not _FRAGILE_SGLANG.match(str(about.get("version")))
        return False


SCORERS: dict[str, TokenScorer] = {
    servers.LLAMA_CPP.name: LlamaCppScorer(),
    servers.VLLM.name: VllmScorer(),
    servers.SGLANG.name: SglangScorer(),
}


def _log(probability: float) -> float:
    return math.log(probability) if probability else -math.inf
