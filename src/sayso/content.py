"""Content: the text, object or array that states, instructions and descriptions are made of."""

import json
from typing import Any

from sayso.errors import InvalidRequestError, quote

Content = str | dict[str, Any] | list[Any]


def checked_content(value: object) -> Content:
    """A private copy of `value` in plain JSON types, so that the caller may change the original at once."""
    if not isinstance(value, str | dict | list | tuple):
        raise InvalidRequestError(
            f"got {quote(value)}; expected text, an object or an array. To use it as text, put it in quotes."
        )
    try:
        serialised = json.dumps(value, ensure_ascii=False, allow_nan=False)
        copy: Content = json.loads(serialised.encode())
    except UnicodeEncodeError as error:
        broken = error.object[error.start : error.end]
        raise InvalidRequestError(f"{quote(broken)} is not a Unicode character. Remove or replace it.") from None
    except RecursionError:
        raise InvalidRequestError("the value is nested too deeply. Flatten it.") from None
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"not valid JSON ({error}). Convert that value to text.") from None
    return copy


def as_text(content: Content) -> str:
    """Text as it is; anything else as JSON on one line, in the caller's key order."""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
