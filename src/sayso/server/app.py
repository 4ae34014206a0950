"""The routes."""

import json
import traceback
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi_standalone_docs import StandaloneDocs  # type: ignore[import-untyped]
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from sayso.core.questions import dump_question
from sayso.pages.serving import PAGE_HEADERS, SHARED_FOLDER, PageFiles
from sayso.server.access import Access
from sayso.server.dialects.base import Dialect
from sayso.server.dialects.decisions import DecisionsRequest
from sayso.server.dialects.system_one import ClassifierRequest, SystemOneRequest
from sayso.server.errors import HttpError, as_http_error
from sayso.server.handler import RequestHandler
from sayso.server.monitoring import NO_TELEMETRY, Monitored, log_fault

_DIALECTS: dict[str, type[Dialect]] = {
    dialect.path: dialect for dialect in (SystemOneRequest, ClassifierRequest, DecisionsRequest)
}
_ROUTES = (*_DIALECTS, "/v1/models", "/metrics", "/health", "/", "/docs", "/openapi.json")
_PLAYGROUND = Path(__file__).parent / "playground"
_SCHEMAS = "#/components/schemas/"
_REFUSED: dict[int | str, dict[str, Any]] = {
    400: {"description": "An unknown model, or a prompt over the token limit"},
    401: {"description": "A missing or wrong key"},
    413: {"description": "Over a limit on size"},
    422: {"description": "An invalid request"},
    429: {"description": "The queue is full; see `Retry-After`"},
}


def create_app(handler: RequestHandler, access: Access) -> ASGIApp:
    app = FastAPI(
        title="sayso",
        version=version("sayso"),
        summary="Typed decisions from a language model.",
        redoc_url=None,
        redirect_slashes=False,
        telemetry=NO_TELEMETRY,
        exception_handlers={HTTPException: _no_such_route},
    )
    started = datetime.now(UTC)
    for dialect in _DIALECTS.values():
        _add_dialect(app, dialect, handler)

    @app.get("/v1/models", summary="The served model, in TypeSafe's shape and in OpenAI's")
    async def models() -> dict[str, Any]:
        model = handler.client.name
        described = {model: "The model that this server runs.", "jev-latest": f"An alias of {model}."}
        return {
            "models": [
                {"name": name, "description": description, "release_date": started.date().isoformat()}
                for name, description in described.items()
            ],
            "object": "list",
            "data": [{"id": model, "object": "model", "created": int(started.timestamp()), "owned_by": "sayso"}],
            "x_fitted_questions": list(handler.client.fitted_questions),
            "x_certified_questions": sorted(handler.client.model.certified),
            "x_fitted_definitions": {key: dump_question(each) for key, each in handler.client.fitted_questions.items()},
            "x_fitted_only": handler.fitted_only,
        }

    @app.head("/health", include_in_schema=False)
    @app.get("/health", summary="200 once the model is warm, and 503 until then")
    async def health() -> JSONResponse:
        if not handler.ready:
            return JSONResponse({"status": "loading"}, 503, {"Retry-After": "1"})
        return JSONResponse({"status": "ready"} | ({} if access.needs_key else {"model": handler.client.name}))

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(handler.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def playground() -> FileResponse:
        return FileResponse(_PLAYGROUND / "index.html", headers=PAGE_HEADERS)

    app.mount("/playground", PageFiles(directory=_PLAYGROUND))
    app.mount("/shared", PageFiles(directory=SHARED_FOLDER))
    StandaloneDocs(app)  # FastAPI's own page would load its scripts from a CDN.
    _describe_bodies(app.openapi(), access)
    app.add_middleware(_Guarded, access)
    return Monitored(app, handler.metrics, _ROUTES)


def _add_dialect(app: FastAPI, dialect: type[Dialect], handler: RequestHandler) -> None:
    # FastAPI is not given the body, which it would read with no limit and parse on the event loop.
    async def answer(request: Request) -> Response:
        return Response(await handler.answer(dialect, request), media_type="application/json")

    content = {"application/json": {"schema": {"$ref": _SCHEMAS + dialect.__name__}}}
    app.post(
        dialect.path,
        summary=dialect.summary,
        operation_id=dialect.path.rpartition("/")[2],
        response_model=dialect.reply_type,
        responses=_REFUSED,
        openapi_extra={"requestBody": {"required": True, "content": content}},
    )(answer)


def _describe_bodies(openapi: dict[str, Any], access: Access) -> None:
    dialects = [(dialect, "validation") for dialect in _DIALECTS.values()]
    _, schemas = models_json_schema(dialects, ref_template=_SCHEMAS + "{model}")  # type: ignore[arg-type]
    openapi["components"]["schemas"] |= schemas["$defs"]
    for question in ("Choice", "Score", "Noul"):  # Only in Python does the class imply the type.
        schemas["$defs"][question].setdefault("required", []).append("type")
    if access.needs_key:
        openapi["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"key": []}]


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. /docs lists the routes and their methods."
    response = _refuse(request.scope, HttpError(error.status_code, "api_usage_error", message))
    response.headers.update(error.headers or {})
    return response


class _Guarded:
    """ASGI middleware that checks who is asking, and words every failure in the dialect of its route."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = Headers(scope=scope)
            self._access.check_origin(headers)
            if scope["path"].startswith(("/v1/", "/metrics")):
                self._access.check_key(headers)
            await self._app(scope, receive, send)
        except Exception as error:
            # Nobody reads a 499, but it is logged and counted.
            response = Response(status_code=499) if isinstance(error, ClientDisconnect) else _refuse(scope, error)
            _drop_locals(error)
            await response(scope, receive, send)


def _drop_locals(error: BaseException | None) -> None:
    """An error and its futures form a cycle, which would keep the request's body until a full garbage collection."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _refuse(scope: Scope, error: Exception) -> Response:
    failure = as_http_error(error)
    if failure.status >= 500 and failure is not error:
        log_fault(scope["request_id"], error)
    # In ASCII, since the caller's text in a message need not be valid Unicode.
    body = json.dumps(_DIALECTS.get(scope["path"], Dialect).error_body(failure))
    return Response(body, failure.status, failure.headers, "application/json")
