"""A server's life: take the port, load the model while `/health` says so, serve, and finish what is in flight."""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from sayso.client import AsyncSystemOneClient
from sayso.errors import InvalidRequestError, quote
from sayso.server.access import KEY_VARIABLE, Access, keys_from_environment
from sayso.server.app import create_app
from sayso.server.connections import ACCEPTED_AT_ONCE, KEEP_ALIVE_SECONDS, HttpServer, timed_protocol
from sayso.server.handler import RequestHandler
from sayso.server.limits import Limits
from sayso.server.monitoring import log


class Server:
    """Making one takes the port. `open_client` is called later, on a worker thread; its client is closed at exit."""

    def __init__(
        self,
        open_client: Callable[[], AsyncSystemOneClient],
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        allow_keyless: bool = False,
        allowed_hosts: Iterable[str] = (),
        fitted_only: bool = False,
        limits: Limits | None = None,
    ) -> None:
        keys = keys_from_environment()
        self._open_client = open_client
        self._limits = limits or Limits()
        self._socket = listen(host, port, may_be_public=bool(keys) or allow_keyless)
        address, port = self._socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.handler = RequestHandler(self._limits, fitted_only)
        access = Access(keys, [host, *allowed_hosts], ipaddress.ip_address(address).is_loopback)
        config = uvicorn.Config(
            create_app(self.handler, access),
            http=timed_protocol(self._limits.max_upload_seconds),
            backlog=ACCEPTED_AT_ONCE,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # Its lines hold the query string.
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        self._uvicorn = HttpServer(config)

    def run(self) -> None:
        """Serve until `stop`, or on the main thread until SIGTERM or SIGINT, which is then raised again."""
        with self._socket:
            asyncio.run(self._run())

    def stop(self) -> None:
        """Take no more requests, and finish those in flight. Callable from any thread."""
        self._uvicorn.should_exit = True

    async def _run(self) -> None:
        # A thread for every request taken on, so that a short one never waits for long ones to be tokenised.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(self._limits.max_queue + 1))
        serving = asyncio.create_task(self._uvicorn.serve([self._socket]))
        try:
            async with await asyncio.to_thread(self._open_client) as client, self.handler.using(client):
                log.info("serving %s at %s", client.name, self.url)
                await serving
        finally:
            self.stop()
            await serving


def listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    try:
        # IPv4 first: `localhost` may name both, and every client can reach that one.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda each: each[0])
    except OSError, UnicodeError:
        raise InvalidRequestError(f"got {quote(host)}, which has no address. Use an IP address.", ("--host",)) from None
    if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
        raise InvalidRequestError(
            f"{quote(host)} lets other machines in, and there is no API key. "
            f"Set {KEY_VARIABLE}, or add --allow-keyless if everyone who can reach it may use it.",
            ("--host",),
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise InvalidRequestError(
            f"cannot listen on {host}:{port}: {reason}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
