"""Answers reads with a model behind an API. Nothing is sent until the first request has been checked."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from sayso.answers import Reading, Usage
from sayso.errors import DeadlineError, InvalidRequestError, SaysoError, located
from sayso.images import describe_images
from sayso.prompts.turns import transcript
from sayso.reads import Abilities, DecisionRead, LabelRead, Notes, Prompt, Read, Result, Scores, Text, TextRead
from sayso.remote.calls import Call, Surface
from sayso.remote.connection import Connection
from sayso.remote.labels import read_labels
from sayso.remote.loop import BackgroundLoop
from sayso.remote.probing import Findings, Listing, find_listing, probe
from sayso.remote.sdks import ANTHROPIC
from sayso.settings import Api, Settings
from sayso.tasks import T, Task


class RemoteBackend:
    config_digest = ""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.name = settings.served_model or ""
        self.useful_concurrency = 2 * settings.max_concurrency  # One slow answer then leaves no call idle.
        self.connection = Connection(settings)
        self.api = _choose_api(settings, self.connection)
        self.listing: Listing | None = None
        self.findings: Findings | None = None
        self._probing = asyncio.Lock()
        self.loop = BackgroundLoop(self.connection.close)

    @property
    def model(self) -> Self:
        return self

    def session(self, diagnostics: bool) -> "RemoteSession":
        return RemoteSession(self, diagnostics)

    def tells_apart(self, prefill: str, labels: Sequence[str]) -> bool:
        return len(set(labels)) == len(labels)

    def close(self) -> None:
        self.loop.close()

    async def connect(self) -> None:
        """A failure is not remembered, so the next request tries again."""
        async with self._probing:
            if self.listing is None:
                listing = await find_listing(self.connection, self.settings.served_model)
                if self.api != "systemone":
                    self.findings = await probe(self.connection, _surface(self.api), listing, self.settings)
                self.name, self.listing = listing.name, listing


class RemoteSession:
    def __init__(self, backend: RemoteBackend, diagnostics: bool) -> None:
        self._backend = backend
        self._readings: dict[str, list[Reading]] | None = {} if diagnostics else None
        self._notes = Notes()
        self._spent: list[Usage] = []
        self._opened_at = time.monotonic()

    def abilities(self) -> Task[Abilities]:
        backend = self._backend
        if backend.listing is None:
            yield backend.loop.submit(partial(self._in_time, backend.connect))
        assert backend.listing is not None
        served = Abilities(backend.name, backend.listing.weights, backend.connection.sdk.address, backend.api)
        found = backend.findings
        return replace(served, method=found.method, has_prefill=found.has_prefill) if found else served

    def read(self, reads: Sequence[Read]) -> Task[list[Result]]:
        results: list[Result] = yield self._backend.loop.submit(partial(self._read_all, reads))
        return results

    def usage(self) -> Usage:
        return Usage(**{name: sum(getattr(each, name) for each in self._spent) for name in Usage.model_fields})

    def readings(self) -> dict[str, list[Reading]] | None:
        return self._readings

    def notes(self) -> Notes:
        return self._notes

    async def _read_all(self, reads: Sequence[Read]) -> Sequence[Result]:
        if decisions := [read for read in reads if isinstance(read, DecisionRead)]:
            return await self._in_time(partial(self._decide, decisions))
        return await asyncio.gather(*map(self._read_or_fail, reads))

    async def _decide(self, reads: Sequence[DecisionRead]) -> Sequence[Result]:
        from sayso.remote.passthrough import decide  # Needs the openai package, which a user of Messages may lack.

        backend = self._backend
        assert backend.listing is not None
        results, usage = await decide(
            backend.connection, backend.listing, reads, backend.settings.extra_body, self._notes
        )
        self._spent.append(usage)
        return results

    async def _read_or_fail(self, read: Read) -> Result:
        """A failure is a result too, so that the other questions keep the answers that were paid for."""
        assert isinstance(read, LabelRead | TextRead)
        assert self._backend.findings is not None
        findings = replace(self._backend.findings, model=replace(self._backend.findings.model, spent=self._spent))
        try:
            with located("questions", read.question_id):
                if isinstance(read, LabelRead):
                    return await self._in_time(partial(self._read_labels, findings, read))
                return await self._in_time(partial(self._read_text, findings, read))
        except SaysoError as error:
            return error

    async def _read_labels(self, findings: Findings, read: LabelRead) -> Scores:
        scores = await read_labels(findings, read, wants_mass=self._readings is not None)
        if scores.missing:
            self._notes.missing_labels[read.question_id] = scores.missing
        self._record(read, label_token_ids=scores.token_ids, logits=scores.logits, label_mass=scores.mass)
        return scores.logits

    async def _read_text(self, findings: Findings, read: TextRead) -> Text:
        reply = await findings.model.ask(Call(read.prompt, read.max_tokens, schema=read.schema, thinking=read.thinking))
        text = Text(reply.text, reply.thinking, reply.truncated)
        if read.schema is None:  # All of an analysis is reasoning, whether or not the server calls it that.
            unnamed = reply.usage.output_tokens - reply.usage.reasoning_tokens
            self._spent.append(Usage(input_tokens=0, reasoning_tokens=max(unnamed, 0)))
        if trace := text.whole if read.schema is None else text.thought:
            self._notes.reasoning[read.question_id] = trace
        self._record(read, reply=reply.text)
        return text

    def _record(self, read: LabelRead | TextRead, **found: object) -> None:
        if self._readings is not None:
            reading = Reading.model_validate({"prompt": _shown(read.prompt), **found})
            self._readings.setdefault(read.question_id, []).append(reading)

    async def _in_time(self, work: Callable[[], Awaitable[T]]) -> T:
        deadline = self._backend.settings.deadline
        try:
            async with asyncio.timeout(deadline and self._opened_at + deadline - time.monotonic()):
                return await work()
        except TimeoutError:
            raise DeadlineError(
                f"no answer came within the deadline of {deadline:g} seconds. Raise it, or ask less at once."
            ) from None


def _choose_api(settings: Settings, connection: Connection) -> Api:
    is_anthropic = connection.sdk.provider is ANTHROPIC
    api = settings.api or ("messages" if is_anthropic else "chat_completions")
    if is_anthropic != (api == "messages"):
        needed = "an OpenAI" if is_anthropic else "an Anthropic"
        raise InvalidRequestError(f"got {api!r}, which needs {needed} client. Give one, or leave api out.", ("api",))
    if settings.method == "grammar" and api != "chat_completions":
        raise InvalidRequestError(f"'grammar' needs api='chat_completions', but got {api!r}. Use 'auto'.", ("method",))
    return api


def _surface(api: Api) -> Surface:
    """Each imports its own SDK, and a user needs only one."""
    if api == "messages":
        from sayso.remote.messages import MessagesSurface

        return MessagesSurface()
    from sayso.remote.chat import ChatSurface
    from sayso.remote.responses import ResponsesSurface

    return ResponsesSurface() if api == "responses" else ChatSurface()


def _shown(prompt: Prompt) -> str:
    """The server applies the chat template, so only the turns are known."""
    return describe_images(f"{transcript(prompt.turns)}\nassistant: {prompt.prefill}")
