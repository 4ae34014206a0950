"""The cases that a readout is trained on: a like amount from each labelled task and from each generator."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from random import Random

from sayso.core.content import as_text
from sayso.core.questions import Noul
from sayso.training.readout.cases import Batches, Case, Generator
from sayso.training.readout.generated import agents, judging, messages, records, topics, traits
from sayso.training.readout.rewording import as_items_of_one_state, is_short, reworded_batches
from sayso.training.readout.tagging import tag_batches
from sayso.training.readout.tasks import LabelledTask

GENERATED_TASKS: dict[str, list[Generator]] = {
    "generated/routing": [messages.routing],
    "generated/requests": [messages.requests_made, messages.quoted_replies, messages.qualities],
    "generated/topics": [topics.topic_filters],
    "generated/rubrics": [messages.rubrics],
    "generated/numbers": [records.amounts, records.dates],
    "generated/policies": [records.policies],
    "generated/records": [records.paths, records.numbered_options],
    "generated/agents": [agents.tool_calls, agents.tool_calls, agents.tool_reports],
    "generated/gates": [agents.gates],
    "generated/objects": [agents.mistaken_objects],
    "generated/traits": [traits.traits],
    "generated/inferences": [judging.inferences],
    "generated/pairs": [judging.relevance, judging.sameness, judging.claims, judging.instruction_following],
}
# They share their phrases.
GENERATED_TWINS = [
    ("generated/routing", "generated/requests"),
    ("generated/agents", "generated/gates", "generated/objects"),
]
# A task of long states gets more text than the others, since it would otherwise have too few cases to count.
_MOST_CHARACTERS_A_CASE = 170
# Where yeses are rare, the mixture seeks them out. Left at full weight, they would teach a head to say yes too often.
_RARE = 1 / 3
_WEIGHT_OF_A_RARE_YES = 0.5
# How many times the usual text a task gets, and its cases' weight. Gates are unlike all else, and their errors costly.
# Broad topics have to outweigh a dozen tasks with narrow intents.
_EMPHASIS = {
    "generated/gates": (1.6, 3),
    "generated/topics": (3, 5),
    "generated/traits": (3, 2),
    "generated/objects": (0.8, 1),
}
_SHARE_AS_ITEMS = 0.06


def labelled_cases(task: LabelledTask, characters: int) -> list[Case]:
    """About `characters` of text. A larger amount starts with the same cases, so their hidden states are reused."""
    rng = Random(task.name)
    batches = chain(reworded_batches(task, rng), tag_batches(task, rng))
    cases = _take((_sometimes_as_items(batch, rng) for batch in batches), characters)
    if not _has_rare_yeses(task):
        return cases
    return [replace(case, weight=_WEIGHT_OF_A_RARE_YES) if _is_yes(case) else case for case in cases]


def _has_rare_yeses(task: LabelledTask) -> bool:
    """So has a task with no nouls of its own, since any one tag or option seldom holds."""
    nouls = [case for row in task.rows for case in row if isinstance(case.question, Noul)]
    return sum(map(_is_yes, nouls)) <= _RARE * len(nouls)


def _is_yes(case: Case) -> bool:
    return isinstance(case.question, Noul) and case.answer == "true"


def generated_cases(name: str, characters: int) -> list[Case]:
    amount, weight = _EMPHASIS.get(name, (1, 1))
    return [replace(case, weight=weight) for case in _take(_generated_batches(name), round(amount * characters))]


def _generated_batches(name: str) -> Batches:
    rng = Random(name)
    while True:
        yield rng.choice(GENERATED_TASKS[name])(rng)


def _sometimes_as_items(batch: list[Case], rng: Random) -> list[Case]:
    is_plain = all(is_short(case) and isinstance(case.state, str) and not case.question.examples for case in batch)
    if rng.random() < _SHARE_AS_ITEMS and is_plain:
        nouls = [case for case in batch if isinstance(case.question, Noul)]
        return [case for case in batch if case not in nouls] + as_items_of_one_state(nouls, rng)
    return batch


def _take(batches: Iterable[list[Case]], characters: int) -> list[Case]:
    taken: list[Case] = []
    fewest_cases = characters // _MOST_CHARACTERS_A_CASE
    for batch in batches:
        taken += batch
        characters -= sum(map(len, _computed_texts(batch)))
        if characters <= 0 and len(taken) >= fewest_cases:
            break
    return taken


def _computed_texts(batch: list[Case]) -> Iterator[str]:
    yield from {as_text(case.state) for case in batch}
    for case in batch:
        yield as_text(case.question.instructions or "")
        yield from map(as_text, case.question.criteria or ())
