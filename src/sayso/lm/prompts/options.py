"""What the keys and descriptions of a choice's options say of them."""

import re
from collections.abc import Sequence

from sayso.core.content import as_text
from sayso.core.questions import Choice, Question

_CATCH_ALL_NAME = re.compile(
    r"others?|none( of .*)?|unknown|misc(ellaneous)?|general|n/?a|not applicable|out of scope|oos|off topic"
    r"|fallback|no match|unrelated|(some|any|every)thing else"
)
_CATCH_ALL_DESCRIPTION = re.compile(r"(some|any|every)thing else|none of the|no other|not covered")


def is_catch_all(question: Choice, key: str) -> bool:
    name, description = re.sub(r"[_-]", " ", key), as_text(question.criteria[key] or "")
    return bool(_CATCH_ALL_NAME.fullmatch(name.lower()) or _CATCH_ALL_DESCRIPTION.match(description.lower()))


def option_texts(question: Question) -> list[str]:
    """Each option of a choice in words. Other questions have none."""
    options = question.criteria if isinstance(question, Choice) else {}
    names = spoken_names(list(options))
    return [f"{names[key]}: {as_text(about)}" if about else names[key] for key, about in options.items()]


def spoken_names(keys: Sequence[str]) -> dict[str, str]:
    """`card_arrival` as `card arrival`: fewer tokens, and closer to what a state says."""
    spoken = {key: key.replace("_", " ") for key in keys}
    return spoken if len(set(spoken.values())) == len(keys) else dict(zip(keys, keys, strict=True))
