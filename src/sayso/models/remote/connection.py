"""JSON to and from a server through a provider's SDK: which key may go where, how many calls at once, and errors."""

import asyncio
import importlib
import inspect
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from sayso.config import KEY_VARIABLE, Api, Settings
from sayso.core.content import as_text
from sayso.errors import InvalidRequestError, PromptTooLongError, ProviderError, RefusalError, SaysoError, first_line
from sayso.util.tasks import LoopBound

# The SDKs refuse to run without a key, and would look for one themselves.
_NO_KEY = "none"
_ACCOUNT_HEADERS = {"openai-organization", "openai-project", "x-api-key"}
_SECRET_NAME = re.compile(r"auth|key|token|secret|sig|cookie", re.IGNORECASE)
_LONGEST_MESSAGE = 300
_TOO_LONG = re.compile(r"context.(length|window)|prompt is too long|max_tokens_exceeded", re.IGNORECASE)
# The statuses that OpenAI's and Anthropic's names for passing faults stand for.
_NAMED_STATUSES = {"rate_limit_exceeded": 429, "rate_limit_error": 429, "server_error": 500, "overloaded_error": 529}
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 8

Body = Mapping[str, Any] | Callable[[], Mapping[str, Any]]


@dataclass(frozen=True)
class Provider:
    """`key_variables` are where its SDK looks for a key when it is given none."""

    package: str
    async_class: str
    domain: str
    key_variables: tuple[str, ...]

    @property
    def url_variable(self) -> str:
        return f"{self.package.upper()}_BASE_URL"

    @property
    def headers_variable(self) -> str:
        return f"{self.package.upper()}_CUSTOM_HEADERS"

    def hosts(self, base_url: str) -> bool:
        url = urlsplit(base_url)
        return url.scheme == "https" and f".{url.hostname}".endswith(f".{self.domain}")

    def may_have_key(self, base_url: str) -> bool:
        """Whether the keys in `key_variables` are meant for this URL."""
        url, named = urlsplit(base_url), urlsplit(os.environ.get(self.url_variable, ""))
        return self.hosts(base_url) or (url.scheme, url.netloc) == (named.scheme, named.netloc)

    def keys(self) -> list[str]:
        return [key for variable in self.key_variables if (key := os.environ.get(variable))]


OPENAI = Provider("openai", "AsyncOpenAI", "api.openai.com", ("OPENAI_API_KEY",))
ANTHROPIC = Provider("anthropic", "AsyncAnthropic", "api.anthropic.com", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))


@dataclass(frozen=True)
class Sdk:
    """A client, and the headers that override its own in every call. `key_remedy` is the advice for a 401."""

    client: Any
    provider: Provider
    headers: dict[str, Any]
    key_remedy: str

    @property
    def module(self) -> Any:
        return sys.modules[self.provider.package]

    @property
    def address(self) -> str:
        """The base URL without the parts that may hold a secret."""
        url = urlsplit(str(self.client.base_url))
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"

    def redact(self, text: str, shortest: int = 4) -> str:
        """Servers quote a key that they reject. Anything under `shortest` characters is taken for a placeholder."""
        for secret in sorted(set(self._secrets()) - {_NO_KEY}, key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, "[key]")
        return text

    def _secrets(self) -> Iterable[str]:
        client = self.client
        named = {**client.default_headers, **client.default_query, **client.base_url.params}
        found = [value for name, value in named.items() if _SECRET_NAME.search(name)]
        found += [getattr(client, "api_key", None), getattr(client, "auth_token", None), client.base_url.password]
        return [secret.removeprefix("Bearer ").strip() for secret in found if isinstance(secret, str)]


def callers_sdk(client: Any) -> Sdk:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    provider = next((each for each in (OPENAI, ANTHROPIC) if each.package in packages), None)
    if provider is None or not hasattr(client, "base_url"):
        raise InvalidRequestError(
            f"got a {type(client).__name__}. Give an OpenAI or Anthropic client, or name a model with model=.",
            ("client",),
        )
    held = {getattr(client, "api_key", None), getattr(client, "auth_token", None)}
    for owner in (OPENAI, ANTHROPIC):
        # An SDK given a base URL and no key takes its provider's key from the environment, and sends it there.
        if held & set(owner.keys()) and not owner.may_have_key(str(client.base_url)):
            remedy = (
                f"sayso kept back ${owner.key_variables[0]}, which is meant for {owner.domain}. Give the client this "
                f"server's own api_key, or set ${owner.url_variable} to this server's URL."
            )
            return Sdk(client, provider, _only_key(client, provider, _NO_KEY), remedy)
    return Sdk(client, provider, {}, "Check the client's api_key.")


def own_sdk(base_url: str, api: Api | None) -> Sdk:
    provider = ANTHROPIC if api == "messages" else OPENAI
    try:
        module = importlib.import_module(provider.package)
    except ImportError:
        raise InvalidRequestError(
            f"this needs the {provider.package} package. In sayso's folder, run: pip install '.[remote]'", ("base_url",)
        ) from None
    base_url = base_url.rstrip("/")
    if provider is ANTHROPIC:
        base_url = base_url.removesuffix("/v1")  # Its SDK puts that in every path.
    elif not urlsplit(base_url).path:
        base_url += "/v1"
    keys = [os.environ.get(KEY_VARIABLE, ""), *(provider.keys() if provider.may_have_key(base_url) else [])]
    key = next(filter(None, map(str.strip, keys)), _NO_KEY)
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequestError(f"the key has a character that no header can hold. Set ${KEY_VARIABLE} again.")
    try:
        client = getattr(module, provider.async_class)(base_url=base_url, api_key=key)
    except Exception as error:  # Its HTTP library is stricter about URLs, and also reads proxy settings.
        raise InvalidRequestError(f"{first_line(error)}. Check the URL and any proxy.", ("base_url",)) from None
    headers = {} if provider.may_have_key(base_url) else _only_key(client, provider, key)
    return Sdk(client, provider, headers, f"Put its key in ${KEY_VARIABLE}.")


def _only_key(client: Any, provider: Provider, key: str) -> dict[str, Any]:
    """Headers that send `key`, and cancel the others that an SDK takes from the environment along with a key."""
    lines = os.environ.get(provider.headers_variable, "").splitlines()
    ambient = {line.partition(":")[0].strip().lower() for line in lines} | _ACCOUNT_HEADERS
    omit = sys.modules[provider.package].omit
    cancelled = {name: omit for name in client.default_headers if name.lower() in ambient - {"authorization"}}
    return cancelled | {"Authorization": f"Bearer {key}"}


class Connection:
    """Its coroutines run on one loop. A caller's async client runs on the caller's, which holds its connections."""

    def __init__(self, settings: Settings, sdk_client: object) -> None:
        self._bound = sdk_client if isinstance(sdk_client, LoopBound) else None
        self._is_own = settings.base_url is not None
        if settings.base_url is None:
            self.sdk = callers_sdk(self._bound.client if self._bound else sdk_client)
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
        async with self._slots:
            return await self._call(self.sdk.client.get, path)

    async def post(self, path: str, body: Body) -> dict[str, Any]:
        """A function makes its body only when the call's turn comes, so a call that waits costs nothing."""
        async with self._slots:
            return await self._call(self.sdk.client.post, path, body=body() if callable(body) else body)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._is_own:
            await self.sdk.client.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For code that picks a reply apart, which may have any shape."""
        try:
            yield
        except AttributeError, LookupError, TypeError, ValueError:
            raise ProviderError(
                f"{self.sdk.address} sent a reply of an unexpected shape. Check the base URL, and api=.", 200
            ) from None

    async def _call(self, method: Callable[..., Any], path: str, **arguments: object) -> dict[str, Any]:
        call = partial(method, path, cast_to=object, options=dict(self._options), **arguments)
        try:
            body = await self._run_with_retries(call)
        except Exception as error:  # The SDKs let through errors of decoding, and of the caller's own hooks.
            failure = self._explain(error)
        else:
            if isinstance(body, dict) and _embedded_error(body) is None:
                return body
            error_body = _embedded_error(body) or body
            failure = self._refusal(error_body, _status_of(error_body))
        raise failure  # Outside the handler: the SDK's error holds the request, and with it the key.

    async def _run_with_retries(self, call: partial[Any]) -> object:
        """The SDK retries by a response's status, and so misses a passing fault that is reported inside a 200."""
        for attempt in range(self.sdk.client.max_retries):
            body = await self._run(call)
            status = _status_of(_embedded_error(body))
            if status not in (408, 409, 429) and status < 500:
                return body
            pause = min(_FIRST_RETRY_SECONDS * 2**attempt, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.75, 1))
        return await self._run(call)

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


def _embedded_error(body: object) -> object:
    """The error inside a 200, if any. OpenRouter puts it in the choice if the provider had begun to answer."""
    match body:
        case {"error": dict(error)} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case dict() if body.get("error") or body.get("object") == "error":
            return body
    return None


def _status_of(error: object) -> int:
    """200 if the error does not say."""
    fields = error if isinstance(error, dict) else {}
    for value in (str(fields.get(name)) for name in ("code", "status", "type")):
        if re.fullmatch("[45][0-9][0-9]", value):
            return int(value)
        if value in _NAMED_STATUSES:
            return _NAMED_STATUSES[value]
    return 200
