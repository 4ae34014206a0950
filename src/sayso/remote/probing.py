"""Finds out what a server really supports, with a few tiny calls that hold none of the caller's text.

A fixed prompt makes a rejection mean one thing, so no error's wording is read, and no later answer changes the method.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath
from typing import Any

from sayso.errors import InvalidRequestError, ProviderError, quote, suggest
from sayso.prompts.json_answers import object_schema
from sayso.reads import Prompt
from sayso.remote import servers
from sayso.remote.calls import Call, Reply, Surface
from sayso.remote.connection import Connection
from sayso.remote.exact import ExactLabels
from sayso.remote.model import ServedModel
from sayso.remote.scorers import SCORERS
from sayso.remote.sdks import OPENAI
from sayso.settings import LABEL_METHODS, Method, Settings
from sayso.states import Turn

MOST_LISTED = 20

_PROBE = Prompt((Turn("system", "Be brief."), Turn("user", "Reply with the letter A, or with it in JSON.")), "")
_REJECTED = (400, 422, 501)
_FEWER_LISTED = 5
_THINKING_OPENERS = ("<think>", "<|channel|>")


@dataclass(frozen=True)
class Listing:
    """What the server says of the model. `weights` tells apart, where it can, models served under one name."""

    name: str
    owner: str
    weights: str


@dataclass(frozen=True)
class Findings:
    model: ServedModel
    method: Method
    most_listed: int = 0
    has_prefill: bool = False
    exact: ExactLabels | None = None


async def find_listing(connection: Connection, wanted: str | None) -> Listing:
    entries: list[dict[str, Any]] = []
    try:
        listed = await connection.get("/models" if connection.sdk.provider is OPENAI else "/v1/models")
        with connection.reading():
            entries = [{"id": each.get("name"), **each} for each in listed.get("data") or listed.get("models") or ()]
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
    if servers.BY_OWNER.get(str(entry.get("owned_by"))) is servers.LLAMA_CPP:
        with suppress(ProviderError):  # An alias hides the file's name, which is all that sets a fine-tune apart.
            weights.append(PurePath(str((await connection.get(f"{connection.root}/props")).get("model_path"))).name)
    return Listing(name, str(entry.get("owned_by")), " ".join(str(each) for each in weights if each))


async def probe(connection: Connection, surface: Surface, listing: Listing, settings: Settings) -> Findings:
    server = servers.BY_OWNER.get(listing.owner, servers.OTHER)
    model, plain = await _first_accepted(connection, surface, listing.name, server, settings)
    if settings.method in LABEL_METHODS or settings.method == "auto":
        if most_listed := await _most_listed(model):
            findings = Findings(model, "grammar" if settings.method == "grammar" else "logprobs", most_listed)
            return await _for_labels(findings, plain, settings)
        if settings.method != "auto" or settings.prompt == "v1":
            reason = "gives no log-probabilities here, or cannot stop thinking"
            asked = "prompt" if settings.method == "auto" else "method"
            raise InvalidRequestError(
                f"got {getattr(settings, asked)!r}, but {quote(model.name)} {reason}. Leave this option out.", (asked,)
            )
    return Findings(await _for_json(model), "discrete" if settings.method == "discrete" else "structured")


async def _first_accepted(
    connection: Connection, surface: Surface, name: str, server: servers.Server, settings: Settings
) -> tuple[ServedModel, Reply]:
    rejections = []
    for takes_system, manner in product((True, False), surface.manners(server)):
        model = ServedModel(connection, name, surface, server, settings.extra_body, manner, takes_system)
        try:
            reply = await model.ask(Call(_PROBE, 1))
        except ProviderError as error:
            if error.status_code not in _REJECTED:
                raise
            rejections.append(error)
        else:
            thinks = manner.thinks or _thought(reply) or (reply.truncated and not reply.text)
            return replace(model, manner=replace(manner, thinks=thinks)), reply
    raise rejections[0]


async def _most_listed(model: ServedModel) -> int:
    for top in (MOST_LISTED, _FEWER_LISTED) if model.surface.has_logprobs else ():
        if reply := await _attempt(model, Call(_PROBE, 1, top=top)):
            return top if reply.positions and reply.positions[0].listed and not _thought(reply) else 0
    return 0


async def _for_labels(findings: Findings, plain: Reply, settings: Settings) -> Findings:
    model = findings.model
    if findings.method == "grammar":
        forced = await _attempt(model, Call(_PROBE, 1, fields=model.server.grammar('root ::= "7"')))
        if not forced or forced.text.strip() != "7":
            raise InvalidRequestError(
                f"got 'grammar', but {model.connection.sdk.address} enforces none. Use 'logprobs'.", ("method",)
            )
    has_prefill = False
    if model.surface.has_prefill and (reply := await _attempt(model, Call(replace(_PROBE, prefill="A"), 1, top=1))):
        # A server that closes the turn and opens another adds three tokens or more.
        has_prefill = bool(model.server.prefill) or reply.usage.input_tokens - plain.usage.input_tokens in (1, 2)
    if settings.prompt == "v1" and not (has_prefill and model.takes_system):
        raise InvalidRequestError(
            f"'v1' needs a system turn and an assistant prefill, and {model.connection.sdk.address} does not take "
            "both. Use the default prompt, or llama.cpp, vLLM or SGLang through Chat Completions.",
            ("prompt",),
        )
    return replace(findings, has_prefill=has_prefill, exact=await _exact_labels(model, has_prefill))


async def _exact_labels(model: ServedModel, has_prefill: bool) -> ExactLabels | None:
    """Older releases, and routers in front of a server, lack the routes or ignore the fields."""
    scorer = SCORERS.get(model.server.name)
    if scorer is None or not model.surface.has_prefill or not await scorer.is_safe(model):
        return None
    try:
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            unlikely = await scorer.tokenize(model, "zebra quartz")
            await scorer.logprobs(model, _PROBE, sorted(set(unlikely)), absolute=False)
            return ExactLabels(scorer, has_prefill)
    except ProviderError as error:
        if error.status_code not in (200, 404, 405, *_REJECTED):
            raise
    return None


async def _for_json(model: ServedModel) -> ServedModel:
    call = Call(_PROBE, 16, schema=object_schema({"letter": {"type": "string", "enum": ["A"]}}))
    for support in model.surface.schema_supports:
        if await _attempt(candidate := replace(model, schema_support=support), call):
            return candidate
    return model


async def _attempt(model: ServedModel, call: Call) -> Reply | None:
    """None if the server rejects the call. Any other fault says nothing about what it supports."""
    try:
        return await model.ask(call)
    except ProviderError as error:
        if error.status_code in (403, *_REJECTED):
            return None
        raise


def _thought(reply: Reply) -> bool:
    opening = reply.positions[0].token if reply.positions else reply.text
    return bool(reply.thinking or reply.usage.reasoning_tokens or opening.strip().startswith(_THINKING_OPENERS))
