"""Images in a conversation. Each travels as bytes, and holds its place in a turn's text with a placeholder."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sayso.errors import InvalidRequestError, quote

IMAGE_PARTS = ("image", "image_url", "input_image")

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
    try:
        return Image(base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        raise InvalidRequestError(f"the image's data, {quote(encoded)}, is not base64. Encode it again.") from None


def describe_images(text: str) -> str:
    """`text` with placeholders that are fit to show, and the same in every process."""
    return PLACEHOLDER.sub(lambda match: f"[image {match[1][:8]}]", text)
