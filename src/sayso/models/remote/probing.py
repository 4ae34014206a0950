"""Finds out what a server really supports, with a few tiny calls that hold none of the caller's text.

A fixed prompt makes a rejection mean one thing, so no error's wording is read, and no later answer changes the method.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import PurePath
from typing import Any

from sayso.config import LOGIT_METHODS, Method, ReasoningConfig, Settings
from sayso.core.states import Turn
from sayso.errors import InvalidRequestError, ProviderError, quote, suggest
from sayso.lm.prompts.json_answers import object_schema
from sayso.lm.reads import Prompt
from sayso.models.remote.apis.base import (
    BY_OWNER,
    LLAMA_CPP,
    OTHER,
    SGLANG,
    ApiFormat,
    Completion,
    CompletionRequest,
    Fields,
    ServerKind,
)
from sayso.models.remote.connection import OPENAI, Connection
from sayso.models.remote.endpoint import Endpoint
from sayso.models.remote.logits import SCORERS, ExactScorer
from sayso.models.remote.truncation import ContextCheck, PaddingCheck, find_ollama

MOST_LISTED = 20

_PROBE = Prompt((Turn("system", "Be brief."), Turn("user", "Reply with the letter A, or with it in JSON.")), "")
_REJECTED = (400, 422, 501)
_FEWER_LISTED = 5
_THINKING_OPENER = re.compile(r"\s*[<\[][\w|:]*(think|thought|channel)", re.IGNORECASE)
# Unless told not to, OpenRouter cuts the middle out of a prompt that is too long for a model with a small context.
_NO_COMPRESSION = {"plugins": [{"id": "context-compression", "enabled": False}]}


@dataclass(frozen=True)
class Listing:
    """What the server says of the model. `weights` tells apart, where it can, models served under one name.

    `fields` belong in every call to it. `certified` has the ids of the questions that sayso's own server certifies.
    """

    name: str
    owner: str
    weights: str
    fields: Fields = field(default_factory=dict)
    certified: tuple[str, ...] = ()


@dataclass(frozen=True)
class Capabilities:
    endpoint: Endpoint
    method: Method
    most_listed: int = 0
    has_prefill: bool = False
    exact: ExactScorer | None = None


async def find_listing(connection: Connection, wanted: str | None) -> Listing:
    entries: list[dict[str, Any]] = []
    certified: tuple[str, ...] = ()
    try:
        listed = await connection.get("/models" if connection.sdk.provider is OPENAI else "/v1/models")
        with connection.reading():
            entries = [{"id": each.get("name"), **each} for each in listed.get("data") or listed.get("models") or ()]
            certified = tuple(listed.get("x_certified_questions", ()))
    except ProviderError as error:
        # The list is optional, and a key may lack the right to it.
        if wanted is None or error.status_code is None or error.status_code == 429 or error.status_code > 501:
            raise
    names = [str(entry["id"]) for entry in entries]
    if wanted is None and len(names) != 1:
        remedy = suggest("", names) if names else "Name the model."
        raise InvalidRequestError(f"missing, and {connection.sdk.address} lists {len(names)}. {remedy}", ("model",))
    name = wanted or names[0]
    # llama.cpp answers with its one model, whatever the name.
    entry = entries[names.index(name)] if name in names else entries[0] if len(entries) == 1 else {}
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    weights = [entry.get("id", name), entry.get("root"), meta.get("n_params"), meta.get("size")]
    if BY_OWNER.get(str(entry.get("owned_by"))) is LLAMA_CPP:
        with suppress(ProviderError):  # An alias hides the file's name, which is all that sets a fine-tune apart.
            weights.append(PurePath(str((await connection.get(f"{connection.root}/props")).get("model_path"))).name)
    is_openrouter = any("top_provider" in each for each in entries)
    return Listing(
        name,
        owner=str(entry.get("owned_by")),
        weights=" ".join(str(each) for each in weights if each),
        fields=_NO_COMPRESSION if is_openrouter else {},
        certified=certified,
    )


async def probe(connection: Connection, api_format: ApiFormat, listing: Listing, settings: Settings) -> Capabilities:
    server = BY_OWNER.get(listing.owner, OTHER)
    extra_body = {**listing.fields, **settings.extra_body}
    endpoint, plain = await _first_accepted(connection, api_format, listing.name, server, extra_body)
    endpoint = replace(
        endpoint,
        thinking=await _accepted_thinking(endpoint, settings.reasoning),
        context_check=await _context_check(endpoint),
    )
    if settings.method in LOGIT_METHODS or settings.method == "auto":
        if most_listed := await _most_listed(endpoint):
            capabilities = Capabilities(
                endpoint, "grammar" if settings.method == "grammar" else "logprobs", most_listed
            )
            return await _for_logits(capabilities, plain, settings)
        if settings.method != "auto" or settings.prompt == "v1":
            reason = "gives no log-probabilities here, or cannot stop thinking"
            asked = "prompt" if settings.method == "auto" else "method"
            raise InvalidRequestError(
                f"got {getattr(settings, asked)!r}, but {quote(endpoint.name)} {reason}. Leave this option out.",
                (asked,),
            )
    return Capabilities(await _for_json(endpoint), "discrete" if settings.method == "discrete" else "structured")


async def _first_accepted(
    connection: Connection, api_format: ApiFormat, name: str, server: ServerKind, extra_body: Fields
) -> tuple[Endpoint, Completion]:
    rejections = []
    for takes_system, decoding in product((True, False), api_format.decoding_options(server)):
        endpoint = Endpoint(connection, name, api_format, server, extra_body, decoding, takes_system)
        try:
            reply = await endpoint.ask(CompletionRequest(_PROBE, 1))
        except ProviderError as error:
            if error.status_code not in _REJECTED:
                raise
            rejections.append(error)
        else:
            thinks = decoding.thinks or _thought(reply) or (reply.truncated and not reply.text)
            endpoint = replace(endpoint, decoding=replace(decoding, thinks=thinks))
            # An empty reply alone is no proof. If thinking is off after all, an effort would switch it on.
            if thinks and (rejections or _thought(reply)):
                return await _at_least_effort(endpoint) or (endpoint, reply)
            return endpoint, reply
    raise rejections[0]


async def _at_least_effort(endpoint: Endpoint) -> tuple[Endpoint, Completion] | None:
    for effort in endpoint.api_format.low_efforts:
        decoding = replace(endpoint.decoding, fields={**endpoint.decoding.fields, **effort})
        if reply := await _attempt(candidate := replace(endpoint, decoding=decoding), CompletionRequest(_PROBE, 1)):
            return candidate, reply
    return None


async def _accepted_thinking(endpoint: Endpoint, asked: ReasoningConfig | None) -> ReasoningConfig | None:
    """None leaves the caller's own, for the server to accept, or to say what is wrong with it."""
    if asked is None or (asked.mode == "two_step" and not asked.effort):
        return None
    options = endpoint.api_format.thinking_options(asked)
    for option in options if options != [asked] else ():
        if await _attempt(endpoint, CompletionRequest(_PROBE, 1, thinking=option)):
            return option
    return None


async def _context_check(endpoint: Endpoint) -> ContextCheck | None:
    """None for the servers that refuse too long a prompt. SGLang has a flag that makes it cut one instead."""
    sdk = endpoint.connection.sdk
    if endpoint.server not in (OTHER, SGLANG) or sdk.provider.hosts(sdk.address):
        return None
    return await find_ollama(endpoint.connection, endpoint.name) or PaddingCheck(sdk.address)


async def _most_listed(endpoint: Endpoint) -> int:
    for top in (MOST_LISTED, _FEWER_LISTED) if endpoint.api_format.has_logprobs else ():
        if reply := await _attempt(endpoint, CompletionRequest(_PROBE, 1, top=top)):
            return top if reply.positions and reply.positions[0].listed and not _thought(reply) else 0
    return 0


async def _for_logits(capabilities: Capabilities, plain: Completion, settings: Settings) -> Capabilities:
    endpoint = capabilities.endpoint
    if capabilities.method == "grammar":
        forced = await _attempt(endpoint, CompletionRequest(_PROBE, 1, fields=endpoint.server.grammar('root ::= "7"')))
        if not forced or forced.text.strip() != "7":
            raise InvalidRequestError(
                f"got 'grammar', but {endpoint.connection.sdk.address} enforces none. Use 'logprobs'.", ("method",)
            )
    has_prefill = False
    if endpoint.api_format.has_prefill and (
        reply := await _attempt(endpoint, CompletionRequest(replace(_PROBE, prefill="A"), 1, top=1))
    ):
        # A server that closes the turn and opens another adds three tokens or more.
        has_prefill = bool(endpoint.server.prefill) or reply.usage.input_tokens - plain.usage.input_tokens in (1, 2)
    if settings.prompt == "v1" and not (has_prefill and endpoint.takes_system):
        raise InvalidRequestError(
            f"'v1' needs a system turn and an assistant prefill, and {endpoint.connection.sdk.address} does not take "
            "both. Use the default prompt, or llama.cpp, vLLM or SGLang through Chat Completions.",
            ("prompt",),
        )
    return replace(capabilities, has_prefill=has_prefill, exact=await _exact_scorer(endpoint, has_prefill))


async def _exact_scorer(endpoint: Endpoint, has_prefill: bool) -> ExactScorer | None:
    """Older releases, and routers in front of a server, lack the routes or ignore the fields."""
    scorer = SCORERS.get(endpoint.server.name)
    if scorer is None or not endpoint.api_format.has_prefill or not await scorer.is_safe(endpoint):
        return None
    try:
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            unlikely = await scorer.tokenize(endpoint, "zebra quartz")
            await scorer.logprobs(endpoint, _PROBE, sorted(set(unlikely)), absolute=False)
            return ExactScorer(scorer, has_prefill)
    except ProviderError as error:
        if error.status_code not in (200, 404, 405, *_REJECTED):
            raise
    return None


async def _for_json(endpoint: Endpoint) -> Endpoint:
    call = CompletionRequest(_PROBE, 16, schema=object_schema({"letter": {"type": "string", "enum": ["A"]}}))
    for support in endpoint.api_format.schema_supports:
        if await _attempt(candidate := replace(endpoint, schema_support=support), call):
            return candidate
    return endpoint


async def _attempt(endpoint: Endpoint, call: CompletionRequest) -> Completion | None:
    """None if the server rejects the call. Any other fault says nothing about what it supports."""
    try:
        return await endpoint.ask(call)
    except ProviderError as error:
        if error.status_code in (403, *_REJECTED):
            return None
        raise


def _thought(reply: Completion) -> bool:
    opening = reply.positions[0].token if reply.positions else reply.text
    return bool(reply.thinking or reply.usage.reasoning_tokens or _THINKING_OPENER.match(opening))
