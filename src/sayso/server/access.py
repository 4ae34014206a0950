"""Who may use the server: holders of a key or, where there is none, anything but another site's web page."""

import hashlib
import hmac
import ipaddress
import os
import re
from collections.abc import Iterable, Mapping

from sayso.errors import InvalidRequestError, quote
from sayso.server.errors import HttpError

KEY_VARIABLE = "SAYSO_SERVER_KEY"


def keys_from_environment() -> list[str]:
    """Commas separate several keys, so that one can be replaced without a gap."""
    if KEY_VARIABLE not in os.environ:
        return []
    keys = [key.strip() for key in os.environ[KEY_VARIABLE].split(",")]
    # An empty value is usually a secret that failed to arrive, and must not leave the server open.
    if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
        raise InvalidRequestError(
            f"{KEY_VARIABLE} holds a key that is empty, or is not ASCII without spaces. Correct it, or unset it."
        )
    return keys


class Access:
    def __init__(self, keys: Iterable[str], allowed_hosts: Iterable[str], loopback_only: bool) -> None:
        self._key_digests = [_digest(key) for key in keys]
        self._allowed_hosts = {"localhost", *map(_host_name, allowed_hosts)}
        self._loopback_only = loopback_only

    @property
    def needs_key(self) -> bool:
        return bool(self._key_digests)

    def check_key(self, headers: Mapping[str, str]) -> None:
        if not self.needs_key:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpError(401, "authentication_error", "no API key. Send it as 'Authorization: Bearer KEY'.")
        # Digests have one length, and every one is compared, so the time says nothing about any key.
        given = _digest(key.strip())
        if not sum(hmac.compare_digest(given, known) for known in self._key_digests):
            raise HttpError(401, "authentication_error", f"wrong API key. Send one from the server's {KEY_VARIABLE}.")

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Browsers put `Origin` on every POST, and a page can forge neither it nor `Host`."""
        if self.needs_key:
            return
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise HttpError(
                403,
                "permission_error",
                f"a page from {quote(origin)} may not use this server. Call it from a program or its own playground.",
            )
        # A site can point its own name at this machine, and then has the server's origin (DNS rebinding).
        name = _host_name(host)
        if (self._loopback_only or origin is not None) and name not in self._allowed_hosts and not _is_address(name):
            raise HttpError(
                403,
                "permission_error",
                f"this server has no key, and does not answer to the name {quote(name)}. "
                f"Use its IP address, add the name with --allow-host, or set {KEY_VARIABLE}.",
            )


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").lower()


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
