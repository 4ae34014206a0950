"""The providers' SDK clients: recognising the caller's, making our own, and deciding which key may go where."""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sayso.errors import InvalidRequestError, first_line
from sayso.settings import KEY_VARIABLE, Api

# The SDKs refuse to run without a key, and would look for one themselves.
_NO_KEY = "none"
_ACCOUNT_HEADERS = {"openai-organization", "openai-project", "x-api-key"}
_SECRET_NAME = re.compile(r"auth|key|token|secret|sig|cookie", re.IGNORECASE)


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

    def may_have_key(self, base_url: str) -> bool:
        """Whether the keys in `key_variables` are meant for this URL."""
        url, named = urlsplit(base_url), urlsplit(os.environ.get(self.url_variable, ""))
        is_own = url.scheme == "https" and f".{url.hostname}".endswith(f".{self.domain}")
        return is_own or (url.scheme, url.netloc) == (named.scheme, named.netloc)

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
