"""The cases that a readout is trained on: a like amount from each labelled task and from each generator."""

from collections.abc import Iterable, Iterator
from itertools import chain
from random import Random

from sayso.core.content import as_text
from sayso.core.questions import Noul
from sayso.training.readout.cases import Batches, Case, Generator
from sayso.training.readout.generated import agents, judging, messages, records
from sayso.training.readout.rewording import as_items_of_one_state, is_short, reworded_batches
from sayso.training.readout.tagging import tag_batches
from sayso.training.readout.tasks import LabelledTask

GENERATED_TASKS: dict[str, list[Generator]] = {
    "generated/routing": [messages.routing],
    "generated/requests": [messages.requests_made, messages.quoted_replies, messages.qualities],
    "generated/rubrics": [messages.rubrics],
    "generated/numbers": [records.amounts, records.dates],
    "generated/policies": [records.policies],
    "generated/records": [records.paths, records.numbered_options],
    "generated/agents": [agents.tool_calls, agents.tool_calls, agents.tool_reports],
    "generated/gates": [agents.gates],
    "generated/pairs": [judging.relevance, judging.sameness, judging.claims, judging.instruction_following],
}
# They share their phrases.
GENERATED_TWINS = [("generated/routing", "generated/requests"), ("generated/agents", "generated/gates")]
_SHARE_AS_ITEMS = 0.06


def labelled_cases(task: LabelledTask, characters: int) -> list[Case]:
    """About `characters` of text. A larger amount starts with the same cases, so their hidden states are reused."""
    rng = Random(task.name)
    batches = chain(reworded_batches(task, rng), tag_batches(task, rng))
    return _take((_sometimes_as_items(batch, rng) for batch in batches), characters)


def generated_cases(name: str, characters: int) -> list[Case]:
    return _take(_generated_batches(name), characters)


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
    for batch in batches:
        taken += batch
        characters -= sum(map(len, _computed_texts(batch)))
        if characters <= 0:
            break
    return taken


def _computed_texts(batch: list[Case]) -> Iterator[str]:
    yield from {as_text(case.state) for case in batch}
    for case in batch:
        yield as_text(case.question.instructions or "")
        yield from map(as_text, case.question.criteria or ())
