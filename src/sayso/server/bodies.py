"""From the bytes on the wire to a JSON object. Each limit is checked before the work that it bounds."""

import asyncio
import json
import re
import zlib
from collections.abc import Callable
from compression import zstd
from itertools import accumulate, islice
from typing import Any

from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import Request

from sayso.data.documents import unique_keys
from sayso.errors import InvalidRequestError, first_line, quote
from sayso.server.errors import HttpError, too_large
from sayso.server.limits import Limits

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": zstd.ZstdDecompressor,
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
}
# The closing quote is optional so that an unfinished string is passed over once, not once for each quote in it.
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_BRACKET = re.compile(r"[][{}]")


async def read_body(request: Request, limits: Limits, hold: Callable[[int], None]) -> bytes:
    """The body, decompressed. `hold` is told its size as that grows."""
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in ("identity", *_DECOMPRESSORS):
        message = f"got the Content-Encoding {quote(encoding)}. Use zstd, gzip or none."
        raise HttpError(415, "invalid_request_error", message)
    body = await _receive(request, limits, hold)
    if encoding != "identity":
        body = await asyncio.to_thread(_decompress, body, encoding, limits.max_expanded_bytes)
        hold(len(body))
    return body


def parse_body(body: bytes, content_type: str, limits: Limits) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The JSON object, and the other parts of a multipart body by name. Any other content type is read as JSON."""
    media_type, options = parse_options_header(content_type)
    if media_type.lower() != b"multipart/form-data":
        return _parse_json(body, limits), {}
    parts = _split_parts(body, options.get(b"boundary"), limits)
    if "request" not in parts:
        raise InvalidRequestError(f"got the parts {quote(list(parts))}. Put the JSON in a part named 'request'.")
    return _parse_json(parts.pop("request"), limits), parts


async def _receive(request: Request, limits: Limits, hold: Callable[[int], None]) -> bytes:
    def check(size: int) -> None:
        if size > limits.max_body_bytes:
            raise too_large(f"the body, of {size:,} bytes or more,", limits.max_body_bytes, "--max-body-bytes")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        # A stalled upload would otherwise keep its place in the queue for ever.
        async with asyncio.timeout(limits.max_upload_seconds):
            async for chunk in request.stream():
                body += chunk
                check(len(body))
                hold(len(body))
    except TimeoutError:
        message = f"the body took over {limits.max_upload_seconds:g} s. Try again, or raise --max-upload-seconds."
        raise HttpError(408, "timeout_error", message) from None
    return bytes(body)


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    decompressor = _DECOMPRESSORS[encoding]()
    try:
        expanded: bytes = decompressor.decompress(body, limit + 1)
        if len(expanded) > limit:
            raise too_large("the body's size in bytes, once decompressed,", limit, "--max-expanded-bytes")
        if not decompressor.eof or decompressor.unused_data:
            raise ValueError("it is cut short, or goes on past its end")
    except (zstd.ZstdError, zlib.error, ValueError) as error:
        raise InvalidRequestError(
            f"the body is not one {encoding} stream ({first_line(error)}). Check it against its Content-Encoding."
        ) from None
    return expanded


def _split_parts(body: bytes, boundary: bytes | None, limits: Limits) -> dict[str, bytes]:
    parts: list[tuple[bytes | None, Field | File]] = []

    def add(part: Field | File) -> None:
        parts.append((part.field_name, part))
        if len(parts) > limits.max_images + 1:
            raise too_large("the number of parts besides 'request'", limits.max_images, "--max-images")

    try:
        # Users' images are never spooled to disk.
        parser = FormParser(
            "multipart/form-data", add, add, boundary=boundary, config={"MAX_MEMORY_FILE_SIZE": len(body)}
        )
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise InvalidRequestError(
            f"the body is not multipart/form-data ({first_line(error)}). Check its boundary and its parts' headers."
        ) from None
    return unique_keys(((name or b"").decode(errors="replace"), _content(part)) for name, part in parts)


def _content(part: Field | File) -> bytes:
    if isinstance(part, Field):
        return part.value or b""
    part.file_object.seek(0)
    return part.file_object.read()


def _parse_json(body: bytes, limits: Limits) -> dict[str, Any]:
    try:
        text = body.decode("utf-8-sig")
        _check_shape(text, limits)
        document = json.loads(text, object_pairs_hook=unique_keys)
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"byte {error.start} of the body is not UTF-8. Send it as UTF-8.") from None
    except ValueError as error:
        raise InvalidRequestError(f"the body is not JSON ({error}). Send one JSON object.") from None
    if not isinstance(document, dict):
        raise InvalidRequestError(f"the body is {quote(document)}. Send one JSON object.")
    return document


def _check_shape(text: str, limits: Limits) -> None:
    """Parsed, a body of nothing but brackets takes thirty times its size, and holds up every thread meanwhile."""
    most_strings = 2 * limits.max_json_values + 1  # A value may have a key.
    skeleton, strings = _JSON_STRING.subn("", text, most_strings)
    if strings == most_strings or sum(map(skeleton.count, ",[{")) > limits.max_json_values:
        raise too_large("the number of values in the JSON", limits.max_json_values, "--max-json-values")
    # Surplus closing brackets make the JSON invalid where they begin, so the parser stops there.
    brackets = islice(_BRACKET.finditer(skeleton), 2 * limits.max_json_values)
    depth = max(accumulate(1 if bracket[0] in "[{" else -1 for bracket in brackets), default=0)
    if depth > limits.max_json_depth:
        raise too_large(f"the JSON's depth, {depth:,},", limits.max_json_depth, "--max-json-depth")
