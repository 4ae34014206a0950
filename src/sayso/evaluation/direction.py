"""Keeps a user's right-to-left text in its own order on a page."""

import re
import unicodedata

# A text in Arabic or Hebrew often has Latin names in it, and the reverse is rare, so a minority is enough.
_LEAST_RIGHT_TO_LEFT_SHARE = 0.4
_QUOTATION = re.compile(r"""((?<!\w)(?:'.*?'|".*?")(?!\w))""")


def of(text: str) -> str:
    """`rtl` or `ltr`, by all the words. HTML's `dir="auto"` goes by the first, which may be a brand or a role."""
    words = [kind for kind in map(_first_letter_class, text.split()) if kind]
    right_to_left = sum(kind != "L" for kind in words)
    return "rtl" if right_to_left > _LEAST_RIGHT_TO_LEFT_SHARE * len(words) else "ltr"


def split_at_quotations(sentence: str) -> list[str]:
    """Every second piece is a quotation. Unless that is isolated, it can draw the numbers beside it into its order."""
    return _QUOTATION.split(sentence)


def _first_letter_class(word: str) -> str | None:
    return next((kind for kind in map(unicodedata.bidirectional, word) if kind in ("L", "R", "AL")), None)
