"""What all models behind an API share. Nothing is sent until the first request has been checked."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from sayso.config import Api, Settings
from sayso.core.model import Model
from sayso.errors import DeadlineError, InvalidRequestError
from sayso.models.remote.connection import ANTHROPIC, Connection
from sayso.models.remote.probing import Listing, find_listing
from sayso.util.files import digest
from sayso.util.tasks import Task
from sayso.util.threads import BackgroundLoop


class ServedModel(Model):
    address: str

    def __init__(self, settings: Settings, sdk_client: object) -> None:
        if sdk_client is not None and settings.base_url is not None:
            problem = "given together with a client, whose key is meant for its own URL. Give only one."
            raise InvalidRequestError(problem, ("base_url",))
        if settings.readout:
            problem = "a learned readout needs hidden states, which no API gives. Leave it out, or give no base URL."
            raise InvalidRequestError(problem, ("readout",))
        self.settings = settings
        # The default model is one for this process. With none named, the server is asked which it has.
        self.name = settings.model if "model" in settings.model_fields_set else ""
        self.connection = Connection(settings, sdk_client)
        self.address = self.connection.sdk.address
        self.api = _choose_api(settings, self.connection)
        self._listing: Listing | None = None
        self._connecting = asyncio.Lock()
        self.loop = BackgroundLoop(self.connection.close)

    @property
    def concurrency(self) -> int:
        return 2 * self.settings.max_concurrency  # One slow answer then leaves no call idle.

    def close(self) -> None:
        self.loop.close()

    def connect(self) -> Task[Listing]:
        """A failure is not remembered, so the next request tries again."""
        if self._listing is None:
            yield self.loop.submit(partial(self.in_time, self._connect, time.monotonic()))
        assert self._listing is not None
        return self._listing

    async def probe(self, listing: Listing) -> None:
        """Finds out, once, how the model is to be asked."""

    async def in_time[T](self, work: Callable[[], Awaitable[T]], started_at: float) -> T:
        deadline = self.settings.deadline
        try:
            async with asyncio.timeout(deadline and started_at + deadline - time.monotonic()):
                return await work()
        except TimeoutError:
            raise DeadlineError(
                f"no answer came within the deadline of {deadline:g} seconds. Raise it, or ask less at once."
            ) from None

    def served_options(self, method: str, has_prefill: bool) -> dict[str, Any]:
        """For `Identity.options`. `extra_body` is a digest, since those fields may hold a secret."""
        extra_body = digest(json.dumps(self.settings.extra_body, sort_keys=True))
        return {
            "model": self.name,
            "api": self.api,
            "method": method,
            "has_prefill": has_prefill,
            "extra_body": extra_body,
        }

    def __reduce__(self) -> tuple[object, ...]:
        if self.settings.base_url is None:
            raise InvalidRequestError("an SDK's client cannot be sent to Ray's workers. Give a base_url.", ("ray",))
        return type(self), (self.settings, None)

    async def _connect(self) -> None:
        async with self._connecting:
            if self._listing is None:
                listing = await find_listing(self.connection, self.name or None)
                await self.probe(listing)
                self.name, self._listing = listing.name, listing


def _choose_api(settings: Settings, connection: Connection) -> Api:
    is_anthropic = connection.sdk.provider is ANTHROPIC
    api = settings.api or ("messages" if is_anthropic else "chat_completions")
    if is_anthropic != (api == "messages"):
        needed = "an OpenAI" if is_anthropic else "an Anthropic"
        raise InvalidRequestError(f"got {api!r}, which needs {needed} client. Give one, or leave api out.", ("api",))
    if settings.method == "grammar" and api != "chat_completions":
        raise InvalidRequestError(f"'grammar' needs api='chat_completions', but got {api!r}. Use 'auto'.", ("method",))
    return api
