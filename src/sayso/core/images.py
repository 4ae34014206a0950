"""Images, and the text that has them in it."""

import base64
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from sayso.errors import InvalidRequestError, first_line, quote

IMAGE_PARTS = ("image", "image_url", "input_image")
MAX_PIXELS = 50_000_000
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def media_type(self) -> str:
        for signature, media_type in _SIGNATURES.items():
            if self.data.startswith(signature):
                return media_type
        raise InvalidRequestError("an image is not a PNG, JPEG, GIF or WebP file. Convert it to one of those.")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """As a Pillow image of which only the header has been read. A fault in decoding it is the caller's mistake."""
        from PIL import Image as Pillow
        from PIL import UnidentifiedImageError

        try:
            picture = Pillow.open(io.BytesIO(self.data), formats=["PNG", "JPEG", "WEBP", "GIF"])
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"it has {picture.width} by {picture.height} pixels")
            yield picture
        except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
            reason = "its format is unknown" if isinstance(error, UnidentifiedImageError) else first_line(error)
            raise InvalidRequestError(
                f"cannot read the image that starts {self.data[:8]!r}: {reason}. "
                f"Give a PNG, JPEG, WebP or GIF of at most {MAX_PIXELS:,} pixels."
            ) from None

    def as_part(self) -> dict[str, Any]:
        """The part of a message that `parse_image` reads back."""
        return {"type": "image_url", "image_url": {"url": self.url}}


RichText = str | tuple[str | Image, ...]
"""Plain text, or if it has images, its parts in order. No text among them is empty or next to another."""


def parse_image(part: dict[str, Any]) -> Image:
    """An image part as OpenAI's or Anthropic's API spells it."""
    match part:
        case {"source": {"data": str(encoded)}}:
            pass
        case {"image_url": {"url": str(url)}} | {"image_url": str(url)} if re.match(r"data:[^,]*;base64,", url):
            encoded = url.partition(",")[2]
        case _:
            raise InvalidRequestError(
                f"got {quote(part)}; sayso fetches no URL and opens no path. Give the image itself, as "
                '{"type": "image_url", "image_url": {"url": "data:image/png;base64,..."}}.'
            )
    return image_from_base64(encoded)


def image_from_base64(encoded: str) -> Image:
    try:
        return Image(base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        raise InvalidRequestError(f"the image's data, {quote(encoded)}, is not base64. Encode it again.") from None


def parts_of(text: RichText | Image) -> tuple[str | Image, ...]:
    return text if isinstance(text, tuple) else (text,)


def images_in(text: RichText) -> list[Image]:
    return [part for part in parts_of(text) if isinstance(part, Image)]


def join(separator: str, pieces: Iterable[RichText | Image]) -> RichText:
    """`str.join`, for text that may have images."""
    parts: list[str | Image] = []
    for piece in pieces:
        parts += [separator, *parts_of(piece)]
    merged: list[str | Image] = []
    for is_text, run in groupby(parts[1:], key=lambda part: isinstance(part, str)):
        if not is_text:
            merged += run
        elif text := "".join(map(str, run)):
            merged.append(text)
    return tuple(merged) if images_in(tuple(merged)) else "".join(map(str, merged))


def concat(*pieces: RichText | Image) -> RichText:
    return join("", pieces)


def as_rich_json(value: Any) -> RichText:
    """JSON on one line, for a value in which some strings have images."""
    match value:
        case tuple():
            inside = (part if isinstance(part, Image) else json.dumps(part, ensure_ascii=False)[1:-1] for part in value)
            return concat('"', *inside, '"')
        case list():
            return concat("[", join(", ", map(as_rich_json, value)), "]")
        case dict():
            fields = (concat(as_rich_json(key), ": ", as_rich_json(item)) for key, item in value.items())
            return concat("{", join(", ", fields), "}")
    return json.dumps(value, ensure_ascii=False)


def plain_text(text: RichText) -> str:
    """Each image is only named."""
    return "".join(f"[image {part.digest[:8]}]" if isinstance(part, Image) else part for part in parts_of(text))
