"""Whether the rows are in English, which is all that the usual embedders know."""

from collections.abc import Sequence

import chardet

# One short text is often taken for another language, so they are judged a few at a time.
_TEXTS_IN_A_GROUP = 5
_MOST_TEXTS = 200
_MOST_CHARACTERS = 300
_LEAST_SHARE_ENGLISH = 0.6


def is_english(texts: Sequence[str]) -> bool:
    starts = [text[:_MOST_CHARACTERS] for text in texts[:_MOST_TEXTS]]
    groups = [" ".join(starts[at : at + _TEXTS_IN_A_GROUP]) for at in range(0, len(starts), _TEXTS_IN_A_GROUP)]
    languages = [chardet.detect(group.encode(errors="replace"))["language"] for group in groups]
    return sum(language in ("en", None) for language in languages) >= _LEAST_SHARE_ENGLISH * len(groups)
