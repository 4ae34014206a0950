"""A request's id, its line in the log, and the Prometheus metrics. None of them holds anything that a caller wrote."""

import logging
import secrets
import time
import traceback
from collections.abc import Collection
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.core.answers import SystemOneResponse
from sayso.server.limits import Queue

log = logging.getLogger("sayso.server")

# FastAPI would hand errors, and the states that they quote, to any OpenTelemetry exporter in the process.
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_POLLED_ROUTES = ("/health", "/metrics")


class PrometheusMetrics:
    def __init__(self, queue: Queue) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("sayso_requests", "Requests finished.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "sayso_request_seconds", "Time to a 200 response.", ["route"], buckets=_SECONDS_BUCKETS, registry=registry
        )
        self._questions = Counter("sayso_questions", "Questions answered.", registry=registry)
        self._tokens = Counter("sayso_tokens", "Tokens. Cached ones are part of input.", ["kind"], registry=registry)
        Gauge("sayso_queue_requests", "Requests in progress.", registry=registry).set_function(lambda: queue.requests)
        Gauge("sayso_queue_bytes", "The size of their bodies.", registry=registry).set_function(lambda: queue.bytes)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def count_answers(self, response: SystemOneResponse) -> None:
        self._questions.inc(len(response.answers))
        self._tokens.labels("input").inc(response.usage.input_tokens)
        self._tokens.labels("cached").inc(response.usage.cached_tokens)
        self._tokens.labels("output").inc(response.usage.output_tokens)


class Monitored:
    """ASGI middleware. A path that is not in `routes` is the caller's own text, and is recorded as "other"."""

    def __init__(self, app: ASGIApp, metrics: PrometheusMetrics, routes: Collection[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope["path"] if scope["path"] in self._routes else "other"
        request_id = scope["request_id"] = f"req_{secrets.token_hex(12)}"
        started = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - started
                headers = MutableHeaders(scope=message)
                headers["x-typesafe-request-id"] = headers["x-request-id"] = request_id
                headers["server-timing"] = f"total;dur={seconds * 1000:.1f}"
                self._metrics.count_request(route, message["status"], seconds)
                if route not in _POLLED_ROUTES:
                    log.info("%s %s %d %.0f ms", request_id, route, message["status"], seconds * 1000)
            await send(message)

        await self._app(scope, receive, send_and_record)


def log_fault(request_id: str, error: BaseException) -> None:
    """An error's message may quote a state, so the log gets only its class and where it was raised."""
    cause = error.__cause__ or error
    frames = "".join(traceback.format_tb(cause.__traceback__))
    log.error("%s failed with %s\n%s", request_id, type(cause).__name__, frames.rstrip())
