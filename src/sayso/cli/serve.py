"""`sayso serve`: the HTTP server and its playground."""

import logging
import os
import signal
from typing import Annotated, Any

from typer import Option

from sayso.cli import options as shared
from sayso.client import AsyncSystemOneClient, LazyClient
from sayso.config import Options, Settings
from sayso.errors import InvalidRequestError
from sayso.server.access import KEY_VARIABLE
from sayso.server.limits import Limits

_CLIENT_DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


def _limit(meaning: str, least: int = 1, most: int | None = None) -> Any:
    return Option(metavar="N", min=least, max=most, help=meaning)


@shared.with_model_options
def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port. 0 picks a free one.")] = 8000,
    allow_keyless: Annotated[
        bool, Option("--allow-keyless", help=f"Listen beyond loopback even though {KEY_VARIABLE} is not set.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name that a keyless server answers to. May be repeated.")
    ] = None,
    fitted: shared.Fitted = None,
    fitted_only: Annotated[
        bool, Option("--fitted-only", help="Refuse other questions, and load only what the fitted ones need.")
    ] = False,
    cache_bytes: Annotated[int, _limit("The size of the prefix cache.", 0)] = _CLIENT_DEFAULTS["cache_bytes"],
    max_prompt_tokens: Annotated[int, _limit("Tokens in one prompt.")] = _CLIENT_DEFAULTS["max_prompt_tokens"],
    max_questions: Annotated[int, _limit("Questions in a request.")] = _CLIENT_DEFAULTS["max_questions"],
    max_request_chars: Annotated[int, _limit("Characters in all its prompts.")] = _CLIENT_DEFAULTS["max_request_chars"],
    max_body_bytes: Annotated[int, _limit("The size of a body as sent.")] = Limits.max_body_bytes,
    max_expanded_bytes: Annotated[int, _limit("Its size once decompressed.")] = Limits.max_expanded_bytes,
    max_upload_seconds: Annotated[float, _limit("The time that it may take to arrive.")] = Limits.max_upload_seconds,
    # Much deeper JSON would exhaust Python's stack.
    max_json_depth: Annotated[int, _limit("Levels of nesting in its JSON.", most=200)] = Limits.max_json_depth,
    max_json_values: Annotated[int, _limit("Values in its JSON.")] = Limits.max_json_values,
    max_images: Annotated[int, _limit("Images in a request.", 0)] = Limits.max_images,
    max_image_pixels: Annotated[int, _limit("Pixels in all of them together.")] = Limits.max_image_pixels,
    max_queue: Annotated[int, _limit("Requests in progress. Past it comes 429.")] = Limits.max_queue,
    max_queue_bytes: Annotated[int, _limit("The size of their bodies together.")] = Limits.max_queue_bytes,
    *,
    client_options: Options,
) -> None:
    """Serve the System One and Decisions APIs, and a playground.

    \b
    sayso serve
    sayso serve --fitted tickets.fit --fitted-only
    SAYSO_SERVER_KEY=secret sayso serve --host 0.0.0.0 --port 8080
    """
    options = client_options | Options(
        fitted=fitted,
        cache_bytes=cache_bytes,
        max_prompt_tokens=max_prompt_tokens,
        max_questions=max_questions,
        max_request_chars=max_request_chars,
    )
    LazyClient(**options).close()  # A mistake should not have to wait for the server to start.
    if fitted_only and not fitted:
        raise InvalidRequestError("got --fitted-only without --fitted. Add --fitted FOLDER, or leave it out.")
    limits = Limits(
        max_body_bytes=max_body_bytes,
        max_expanded_bytes=max_expanded_bytes,
        max_upload_seconds=max_upload_seconds,
        max_json_depth=max_json_depth,
        max_json_values=max_json_values,
        max_images=max_images,
        max_image_pixels=max_image_pixels,
        max_queue=max_queue,
        max_queue_bytes=max_queue_bytes,
    )
    from sayso.server.running import Server  # Keeps `sayso --help` light.

    server = Server(
        lambda: AsyncSystemOneClient(**options),
        host=host,
        port=port,
        allow_keyless=allow_keyless,
        allowed_hosts=allow_host or (),
        fitted_only=fitted_only,
        limits=limits,
    )

    def after_signal(*_: object) -> None:
        """Runs once the requests in flight have finished. A thread that is loading a model cannot be stopped."""
        if not server.handler.ready:
            os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, after_signal)
    _log_to_stderr()
    server.run()


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
    log = logging.getLogger("sayso.server")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It would quote bytes of a malformed body.
