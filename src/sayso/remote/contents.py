"""A turn's text and images as the parts that an API takes."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.errors import InvalidRequestError
from sayso.images import PLACEHOLDER, Image

# A server tokenises for itself, and takes these for control tokens wherever they stand.
_CONTROL_TOKEN = re.compile(
    r"(?=<[|\uff5c][^<>\s]{1,40}>|<[^<>\s]{1,40}\|>|</?(?:s|think|tool_call|tool_response|bos|eos)>"
    r"|<(?:start|end)_of_\w{1,20}>|\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS)\])(.)"
)
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


@dataclass(frozen=True)
class EncodedImage:
    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def defused(text: str) -> str:
    """`text` with a zero-width space in anything that is spelt like a well-known control token."""
    return _CONTROL_TOKEN.sub("\\1\u200b", text)


def parts(
    content: str, images: Sequence[Image], text_type: str, image_part: Callable[[EncodedImage], dict[str, Any]]
) -> list[dict[str, Any]]:
    by_digest = {image.digest: image for image in images}
    return [
        image_part(_encoded(by_digest[piece])) if index % 2 else {"type": text_type, "text": piece}
        for index, piece in enumerate(PLACEHOLDER.split(content))
        if piece.strip()
    ]


def has_image(content: str) -> bool:
    return PLACEHOLDER.search(content) is not None


def _encoded(image: Image) -> EncodedImage:
    for signature, media_type in _SIGNATURES.items():
        if image.data.startswith(signature):
            return EncodedImage(media_type, base64.b64encode(image.data).decode())
    raise InvalidRequestError("an image is not a PNG, JPEG, GIF or WebP file. Convert it to one of those.")
