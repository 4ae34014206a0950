"""Images in a conversation. Each travels as bytes, and holds its place in a turn's text with a placeholder."""

import base64
import hashlib
import io
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sayso.errors import InvalidRequestError, first_line, quote

IMAGE_PARTS = ("image", "image_url", "input_image")
MAX_PIXELS = 50_000_000

# The secret keeps a caller's text from passing for an image.
_SECRET = secrets.token_hex(8)
PLACEHOLDER = re.compile(rf"<image:{_SECRET}:([0-9a-f]{{64}})>")


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def placeholder(self) -> str:
        return f"<image:{_SECRET}:{self.digest}>"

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
        with self.opened() as picture:
            url = f"data:{picture.get_format_mimetype()};base64,{base64.b64encode(self.data).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}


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


def describe_images(text: str) -> str:
    """`text` with placeholders that are fit to show, and the same in every process."""
    return PLACEHOLDER.sub(lambda match: f"[image {match[1][:8]}]", text)
