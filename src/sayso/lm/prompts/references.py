"""Questions that point into a state, as at `rows[7]` or `documents.D03`.

A small model cannot count to the eighth row, and what the other rows say leaks into its answer. So the item that a
question names is shown under that name, with every other part of the state except its fellow items. They stay if the
question may be about them too, and the named value is then quoted in the question.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from sayso.core.content import Content

Step = str | int

_PATH = re.compile(r"`([^`\n]+)`|(?<![\w.`])(\w+(?:\.\w+|\[\d+\])+)")
_STEP = re.compile(r"""\[(-?\d+)\]|\[["']([^\]]+)["']\]|\.?([^.\[\]]+)""")
# English words that set an item against its fellows. A false alarm costs only time and a little accuracy.
_COMPARISON = re.compile(
    r"\bthe (others|rest|list|only|most|least|best|worst|(?!request|interest)\w{3,}est)\b"
    r"|\b(outlier|average|median|majority|among|unique|of all|of them|duplicate(?= of|\W*$))\b"
    r"|\b(before|after|above|below) it\b",
    re.IGNORECASE,
)
_WHICH_ITEM = (
    "other|another|any|every|no|previous|preceding|prior|earlier|later|next|following|first|last|neighbou?ring"
)
_ITEM_NOUNS = ("one", "row", "item", "record", "entry", "entries", "document")
_FEWEST_ITEMS = 3
_LONGEST_QUOTE = 2000


@dataclass(frozen=True)
class _Reference:
    written: str
    steps: tuple[Step, ...]
    value: Any


def focus(state: Content, instructions: str, criteria: str = "") -> tuple[Content, str]:
    """The state and the instructions to show. Paths in `criteria`, the text of the options, count as well."""
    paths = _PATH.finditer(f"{instructions}\n{criteria}")
    references = [reference for match in paths if (reference := _resolve(state, match))]
    items = [item for reference in references if (item := _item_steps(state, reference.steps))]
    if items and not _may_need_fellow_items(instructions, references, items):
        return _isolate(state, items), instructions
    return state, _PATH.sub(lambda match: _quoted(state, match), instructions)


def _resolve(state: Content, match: re.Match[str]) -> _Reference | None:
    value: Any = state
    steps: list[Step] = []
    for index, quoted, name in _STEP.findall((match[1] or match[2]).removeprefix("$")):
        key = index or quoted or name
        if isinstance(value, dict) and key in value:
            steps.append(key)
        elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", key) and -len(value) <= int(key) < len(value):
            steps.append(int(key) % len(value))
        else:
            return None
        value = value[steps[-1]]
    return _Reference(match[0], tuple(steps), value) if steps else None


def _item_steps(state: Any, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The steps as far as the first item of a collection, or none if they pass through no collection."""
    for count, step in enumerate(steps, 1):
        if _is_collection(state):
            return steps[:count]
        state = state[step]
    return ()


def _is_collection(value: list[Any] | dict[str, Any]) -> bool:
    """Items of one kind that stand by themselves, unlike the fields of a record or the turns of a conversation."""
    if len(value) < _FEWEST_ITEMS:
        return False
    if isinstance(value, list):
        return not any(isinstance(item, dict) and "role" in item for item in value)
    return len({re.sub(r"\d+", "0", key) for key in value}) == 1


def _may_need_fellow_items(instructions: str, references: list[_Reference], items: list[tuple[Step, ...]]) -> bool:
    collections = {item[:-1] for item in items}
    if any(steps[: len(reference.steps)] == reference.steps for reference in references for steps in collections):
        return True
    prose = _PATH.sub(" ", instructions)
    names = [str(steps[-1]) for steps in collections if steps]
    nouns = "|".join([*_ITEM_NOUNS, *(re.escape(name.removesuffix("s")) for name in names)])
    fellows = [rf"({_WHICH_ITEM}) ({nouns})s?", *(f"the {re.escape(name)}" for name in names)]
    return bool(_COMPARISON.search(prose) or re.search(rf"\b({'|'.join(fellows)})\b", prose, re.IGNORECASE))


def _isolate(state: Content, items: list[tuple[Step, ...]]) -> dict[str, Any]:
    """What all such questions share comes first, so it is computed once."""
    collections = {item[:-1] for item in items}
    rest = {} if () in collections else _without(state, collections)
    shown = rest if isinstance(rest, dict) else {"state": rest}
    for steps in items:
        value: Any = state
        for step in steps:
            value = value[step]
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        shown[name.removeprefix(".")] = value
    return shown


def _without(value: Any, collections: set[tuple[Step, ...]], at: tuple[Step, ...] = ()) -> Any:
    if not any(steps[: len(at)] == at for steps in collections):
        return value
    if isinstance(value, list):
        return [_without(each, collections, (*at, index)) for index, each in enumerate(value)]
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if (*at, key) not in collections}
        return {key: _without(each, collections, (*at, key)) for key, each in kept.items()}
    return value


def _quoted(state: Content, match: re.Match[str]) -> str:
    reference = _resolve(state, match)
    # A model finds a field of the state itself with ease.
    if reference is None or (len(reference.steps) == 1 and not _item_steps(state, reference.steps)):
        return match[0]
    value = json.dumps(reference.value, ensure_ascii=False)
    return f"{reference.written} ({value})" if len(value) <= _LONGEST_QUOTE else match[0]
