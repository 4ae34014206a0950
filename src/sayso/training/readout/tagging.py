"""Makes questions from rows that list all their tags: about one tag, its absence, either of two, or which holds."""

from collections import defaultdict
from random import Random

from sayso.training.readout.cases import Batches, Case, catch_all, choice_case, noul_case
from sayso.training.readout.tasks import LabelledTask, TaggedRow

_BATCH_ROWS = 4
_ONE_TAG = [
    "Does the text involve {}?",
    "Does it mention or express {}?",
    "The text shows or concerns {}.",
    'Does the tag "{}" apply?',
    "Is there any {} here?",
]
_NO_TAG = ["The text has nothing to do with {}.", "Is it free of {}?", "It does not mention or express {}."]
_EITHER_TAG = ["Does the text involve {} or {}?", "It mentions or expresses either {} or {}."]
_BOTH_TAGS = ["Does the text involve both {} and {}?"]
_WHICH_TAG = ["Which tag fits?", "Which of these does the text involve?", "Classify the text."]


def tag_batches(task: LabelledTask, rng: Random) -> Batches:
    """Picks a tag before it picks a row, so that rare tags are asked about as well. Uses each row once at most."""
    by_tag = defaultdict(list)
    for row in rng.sample(task.tagged_rows, len(task.tagged_rows)):
        if row.tags:
            by_tag[rng.choice(row.tags)].append(row)
    tags = sorted({tag for row in task.tagged_rows for tag in row.tags})
    while remaining := [tag for tag, rows in by_tag.items() if rows]:
        picked = rng.sample(remaining, min(_BATCH_ROWS, len(remaining)))
        rows = [(tag, by_tag[tag].pop()) for tag in picked]
        batch = [case for tag, row in rows for case in _nouls(row, tag, tags, task, rng)]
        yield batch + (_choices([row for _, row in rows], picked, rng) if rng.random() < 0.4 else [])


def _spoken(tag: str) -> str:
    return tag.replace("_", " ")


def _nouls(row: TaggedRow, present: str, tags: list[str], task: LabelledTask, rng: Random) -> list[Case]:
    absent = [tag for tag in tags if tag not in row.tags]
    asked = [present, *rng.sample(absent, min(3, len(absent)))]
    cases = [noul_case(row.state, _about(tag, task, rng), tag in row.tags) for tag in asked[:3]]
    if len(asked) < 2:
        return cases
    first, second = rng.sample(asked, 2)
    holds = [first in row.tags, second in row.tags]
    draw = rng.random()
    if draw < 0.5:
        compound, answer = rng.choice(_EITHER_TAG), any(holds)
    elif draw < 0.6:
        compound, answer = rng.choice(_BOTH_TAGS), all(holds)
    else:
        first = rng.choice([present, asked[-1]])
        compound, answer = rng.choice(_NO_TAG), first not in row.tags
    return [*cases, noul_case(row.state, compound.format(_spoken(first), _spoken(second)), answer)]


def _about(tag: str, task: LabelledTask, rng: Random) -> str:
    if meaning := task.meanings.get(tag):
        return meaning[0].upper() + meaning[1:]
    return rng.choice(_ONE_TAG).format(_spoken(tag))


def _choices(rows: list[TaggedRow], tags: list[str], rng: Random) -> list[Case]:
    options: dict[str, str | None] = dict.fromkeys(tags)
    fallback, description = catch_all(rng)
    if rng.random() < 0.4:
        options.popitem()
        options[fallback] = description
    instructions, cases = rng.choice(_WHICH_TAG), []
    for row in rows:
        fitting = [tag for tag in options if tag in row.tags] or [fallback]
        if len(fitting) == 1 and len(options) > 1:
            cases.append(choice_case(row.state, instructions, options, fitting[0]))
    return cases
