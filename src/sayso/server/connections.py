"""How long a connection may keep the server waiting, and how many may be open.

uvicorn times only the silence after a response, and accepts connections until the process has no files left.
"""

import asyncio
import socket
import sys
from enum import Enum, auto
from typing import Any, ClassVar

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

# Proxies commonly keep an idle connection for 60 seconds, and fail a request if the server closes it first.
KEEP_ALIVE_SECONDS = 75
# asyncio accepts this many before any of them can be counted, or closed.
ACCEPTED_AT_ONCE = 16
_BACKLOG = 2048
_MOST_CONNECTIONS = 10_000


class _CallersTurn(Enum):
    BEGIN_REQUEST = auto()
    FINISH_REQUEST = auto()
    READ_RESPONSE = auto()


class HttpServer(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)  # asyncio has just set this to the number that it accepts at once.


class _TimedProtocol(H11Protocol):
    """Closes a connection whose caller is too slow. When too many are open, the longest wait makes way."""

    transfer_seconds: ClassVar[float]
    most_connections: ClassVar[int]
    waiting: ClassVar[dict[_TimedProtocol, asyncio.TimerHandle]]
    """The connections on which it is the caller's turn, the longest wait first."""

    _waiting_for: _CallersTurn | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timer()
        if len(self.connections) > self.most_connections:
            next(iter(self.waiting))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._set_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._set_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_timer()

    def _callers_turn(self) -> _CallersTurn | None:
        if self.flow.write_paused:
            return _CallersTurn.READ_RESPONSE
        if self.cycle is None:
            return _CallersTurn.FINISH_REQUEST
        if not self.cycle.response_complete:
            return None  # The handler times the body, and watches for a disconnection after it.
        has_begun = self.conn.their_state is h11.SEND_BODY or self.conn.trailing_data[0]
        return _CallersTurn.FINISH_REQUEST if has_begun else _CallersTurn.BEGIN_REQUEST

    def _set_timer(self) -> None:
        """A timer runs until the caller has done its part, so a byte now and then gains nothing."""
        turn = self._callers_turn()
        if turn is self._waiting_for or self not in self.connections:
            return
        self._stop_timer()
        self._waiting_for = turn
        if turn is not None:
            seconds = KEEP_ALIVE_SECONDS if turn is _CallersTurn.BEGIN_REQUEST else self.transfer_seconds
            self.waiting[self] = self.loop.call_later(seconds, self._drop)

    def _stop_timer(self) -> None:
        if timer := self.waiting.pop(self, None):
            timer.cancel()

    def _drop(self) -> None:
        self._stop_timer()
        self.transport.abort()  # `close` would wait for the caller to read what is left of a response.


def timed_protocol(transfer_seconds: float) -> type[asyncio.Protocol]:
    """uvicorn takes a class, so each server has a subclass for what its connections share."""
    shared: dict[str, Any] = {
        "transfer_seconds": transfer_seconds,
        "most_connections": _most_connections(),
        "waiting": {},
    }
    return type("TimedProtocol", (_TimedProtocol,), shared)


def _most_connections() -> int:
    """Half of the files that the process may open. The rest are for the model, and for calls to an API."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if files == resource.RLIM_INFINITY else min(files // 2, _MOST_CONNECTIONS)
