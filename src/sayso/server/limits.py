"""What one request may hold, and how much work may wait. The client has its own limits on questions and tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sayso.server.errors import HttpError

_MIB = 2**20


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 16 * _MIB
    max_expanded_bytes: int = 16 * _MIB
    max_upload_seconds: float = 30
    max_json_depth: int = 64
    max_json_values: int = 250_000
    max_images: int = 16
    max_image_pixels: int = 50_000_000
    max_queue: int = 32
    max_queue_bytes: int = 64 * _MIB


class Queue:
    """The requests taken on and not yet answered, and the bytes of their bodies. For the event loop's thread only."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.requests = 0
        self.bytes = 0

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the body's size whenever that grows."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            others = self.bytes - held
            # Alone, any body within its own limits fits: otherwise no retry could ever succeed.
            if others and others + size > self._limits.max_queue_bytes:
                raise _full(f"{others:,} bytes of requests", "--max-queue-bytes")
            self.bytes, held = others + size, size

        if self.requests >= self._limits.max_queue:
            raise _full(f"{self.requests} requests", "--max-queue")
        self.requests += 1
        try:
            yield hold
        finally:
            self.requests -= 1
            self.bytes -= held


def _full(load: str, flag: str) -> HttpError:
    return HttpError(429, "rate_limit_error", f"the server is busy with {load}. Try again shortly, or raise {flag}.")
