"""JSON to and from a server through a provider's SDK: a bounded number of calls at once, and sayso's own errors."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from sayso.content import as_text
from sayso.errors import InvalidRequestError, PromptTooLongError, ProviderError, RefusalError, SaysoError, first_line
from sayso.remote.sdks import OPENAI, callers_sdk, own_sdk
from sayso.settings import Settings
from sayso.tasks import LoopBound

_LONGEST_MESSAGE = 300
_TOO_LONG = re.compile(r"context.(length|window)|prompt is too long|max_tokens_exceeded", re.IGNORECASE)


class Connection:
    """Its coroutines run on one loop. A caller's async client runs on the caller's, which holds its connections."""

    def __init__(self, settings: Settings) -> None:
        self._bound = settings.client if isinstance(settings.client, LoopBound) else None
        self._is_own = settings.base_url is not None
        if settings.base_url is None:
            self.sdk = callers_sdk(self._bound.client if self._bound else settings.client)
        else:
            self.sdk = own_sdk(settings.base_url, settings.api)
        self._is_async = inspect.iscoroutinefunction(self.sdk.client.post)
        if self._is_async and not (self._is_own or self._bound):
            raise InvalidRequestError(
                f"got an {type(self.sdk.client).__name__}. Give it to AsyncSystemOneClient, or use the sync class.",
                ("client",),
            )
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        self._threads = ThreadPoolExecutor(settings.max_concurrency, "sayso-call")
        # A redirect would take the state, and some kinds of key, to wherever the server says.
        self._options: dict[str, Any] = {"headers": self.sdk.headers, "follow_redirects": False}
        if self.sdk.provider is OPENAI:
            self._options["security"] = {"bearer_auth": True}  # As its own methods do: never the admin key.
        if settings.deadline and not self._is_async:
            # A thread cannot be cancelled, so it has to give up too.
            own_timeout = getattr(self.sdk.client.timeout, "read", self.sdk.client.timeout)
            self._options["timeout"] = min(settings.deadline, own_timeout or settings.deadline)

    @property
    def root(self) -> str:
        """Where a server's own routes are, beside those under /v1."""
        return self.sdk.address.removesuffix("/v1")

    async def get(self, path: str) -> dict[str, Any]:
        return await self._call(self.sdk.client.get, path)

    async def post(self, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
        return await self._call(self.sdk.client.post, path, body=body)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._is_own:
            await self.sdk.client.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For code that picks a reply apart, which may have any shape."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ProviderError(
                f"{self.sdk.address} sent a reply of an unexpected shape. Check the base URL, and api=.", 200
            ) from None

    async def _call(self, method: Callable[..., Any], path: str, **arguments: object) -> dict[str, Any]:
        call = partial(method, path, cast_to=object, options=dict(self._options), **arguments)
        try:
            async with self._slots:
                body = await self._run(call)
        except Exception as error:  # The SDKs let through errors of decoding, and of the caller's own hooks.
            failure = self._explain(error)
        else:
            if isinstance(body, dict) and not body.get("error") and body.get("object") != "error":
                return body
            failure = self._refusal(body, _embedded_status(body))
        raise failure  # Outside the handler: the SDK's error holds the request, and with it the key.

    async def _run(self, call: partial[Any]) -> object:
        if not self._is_async:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        if self._bound and self._bound.loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._bound.loop))
        return await call()

    def _explain(self, error: Exception) -> SaysoError:
        module, address = self.sdk.module, self.sdk.address
        if isinstance(error, module.APIStatusError):
            return self._refusal(error.body, error.status_code)
        reason = self._shown(first_line(error.__cause__ or error))
        if isinstance(error, module.APITimeoutError):
            return ProviderError(f"{address} did not answer in time. Try again, or lower max_concurrency.")
        if isinstance(error, module.APIConnectionError):
            return ProviderError(f"cannot reach {address} ({reason}). Check the URL, and that the server is running.")
        return ProviderError(f"the call to {address} failed: {reason}")

    def _refusal(self, body: object, status: int) -> SaysoError:
        match body:
            case {"n_prompt_tokens": int(tokens), "n_ctx": int(limit)} if tokens >= limit:
                return PromptTooLongError(tokens, limit)
            case {"code": "content_filter" | "invalid_prompt"}:
                return RefusalError(f"a content filter stopped the prompt: {self._shown(_message(body))}")
        message = self._shown(_message(body))
        if status in (400, 413) and _TOO_LONG.search(str(body)):
            return InvalidRequestError(f"the prompt is too long: {message} Shorten the state or the examples.")
        remedies = {
            401: self.sdk.key_remedy,
            403: self.sdk.key_remedy,
            404: "Check the base URL, the model's name and api=.",
            429: "Lower max_concurrency, or try again later.",
        }
        remedy = "Give the URL that it redirects to." if 300 <= status < 400 else remedies.get(status, "")
        return ProviderError(f"{self.sdk.address} answered {status}: {message} {remedy}".strip(), status)

    def _shown(self, text: str) -> str:
        line = " ".join(self.sdk.redact(text).split()) or "no message"
        return f"{line[:_LONGEST_MESSAGE].rstrip('.')}."


def _message(body: Any) -> str:
    """Every server wraps its message differently."""
    if isinstance(body, dict):
        for name in ("error", "message", "detail"):
            if body.get(name):
                return _message(body[name])
    return as_text(body or "")


def _embedded_status(body: object) -> int:
    match body:
        case {"error": {"code": int(status)}} | {"code": int(status)}:
            return status
    return 200
