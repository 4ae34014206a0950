"""The routes. The page's files are open to all and hold nothing of the review; everything else needs its key."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse

from sayso.errors import InvalidRequestError, SaysoError
from sayso.pages.serving import PAGE_HEADERS, SHARED_FOLDER, PageFiles
from sayso.review.journal import Step
from sayso.review.session import Job, Session
from sayso.review.views import Screen, view
from sayso.server.access import Access
from sayso.server.errors import HttpError, as_http_error
from sayso.server.monitoring import NO_TELEMETRY

_PAGE = Path(__file__).parent / "page"
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def create_app(session: Session, access: Access) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        telemetry=NO_TELEMETRY,
        exception_handlers=dict.fromkeys([SaysoError, RequestValidationError], _refuse),
    )

    @app.middleware("http")
    async def check_key(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        """Not as a dependency, for which FastAPI would first read the body, however large."""
        path = request.scope["path"]
        if path != "/" and not path.startswith(("/page/", "/shared/")):
            try:
                access.check_key(request.headers)
            except HttpError:
                return _json({"message": "Open the whole address that `sayso review` printed."}, 401)
        return await respond(request)

    @app.get("/")
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers=PAGE_HEADERS)

    app.include_router(_api(session), prefix="/api")
    app.mount("/page", PageFiles(directory=_PAGE))
    app.mount("/shared", PageFiles(directory=SHARED_FOLDER))
    return app


def _api(session: Session) -> APIRouter:
    """Each is quick, and runs on the event loop: a second thread would have to wait its turn behind a fit."""
    api = APIRouter()

    @api.get("/output")
    async def output() -> FileResponse:
        if not session.written or not session.output.is_file():
            raise InvalidRequestError("The labelled file is not there. Write it again.")
        return FileResponse(session.output, media_type="application/octet-stream", headers=_PRIVATE)

    @api.get("/{screen}")
    async def look(screen: Screen, row: str | None = None) -> Response:
        with session.lock:
            return _json(view(session, screen, row))

    def after(action: Callable[[], str | None], screen: Screen) -> Response:
        """Every action is answered with the screen as it then is. It may name the row to show."""
        with session.lock:
            return _json(view(session, screen, action()))

    @api.post("/{screen}/questions")
    async def ask(screen: Screen, questions: Annotated[dict[str, Any], Body(embed=True)]) -> Response:
        return after(lambda: session.ask(questions), screen)

    @api.post("/{screen}/columns")
    async def columns(screen: Screen, columns: Annotated[list[str], Body(embed=True)]) -> Response:
        return after(lambda: session.choose_columns(columns), screen)

    @api.post("/{step}/label")
    async def label(
        step: Step,
        version: Annotated[str, Body(embed=True)],
        row: Annotated[str, Body(embed=True)],
        answers: Annotated[list[int], Body(embed=True)],
    ) -> Response:
        return after(lambda: session.label(version, step, row, answers), step)

    @api.post("/{step}/undo")
    async def undo(step: Step, label: Annotated[int, Body(embed=True)]) -> Response:
        return after(lambda: session.undo(label), step)

    @api.post("/{step}/skipped")
    async def skipped(step: Step) -> Response:
        return after(lambda: session.bring_back_skipped(step), step)

    @api.post("/{screen}/rewording")
    async def rewording(
        screen: Screen, question: Annotated[str, Body(embed=True)], keep: Annotated[bool, Body(embed=True)]
    ) -> Response:
        return after(lambda: session.settle_rewording(question, keep), screen)

    @api.post("/{screen}/goal")
    async def goal(screen: Screen, max_error: Annotated[float, Body(embed=True)]) -> Response:
        return after(lambda: session.set_goal(max_error), screen)

    @api.post("/{screen}/start")
    async def start(screen: Screen, job: Annotated[Job, Body(embed=True)]) -> Response:
        return after(lambda: session.start(job), screen)

    @api.post("/{screen}/stop")
    async def stop(screen: Screen) -> Response:
        return after(session.stop, screen)

    @api.post("/{screen}/retry")
    async def retry(screen: Screen) -> Response:
        return after(session.retry, screen)

    return api


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = InvalidRequestError("The page sent something that sayso does not understand. Reload it.")
    failure = as_http_error(error)
    return _json({"message": failure.message, "problem": failure.problem, "location": failure.location}, failure.status)


def _json(document: object, status: int = 200) -> Response:
    # In ASCII, since a file's text need not be valid Unicode.
    return Response(json.dumps(document), status, _PRIVATE, "application/json")
