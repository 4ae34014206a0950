"""Filters by a broad topic. Most labelled tasks have narrow intents, and alone they teach a head to be too strict."""

from random import Random

from sayso.training.readout.cases import Case, noul_case
from sayso.training.readout.generated.phrases import phrases
from sayso.training.readout.rewording import as_items_of_one_state

_CONDITIONS = ["The {text} is about {topic}", "It concerns {topic}", "The {text} has to do with {topic}"]
_ASKS = [
    "{condition}.",
    "Is it true? {condition}.",
    "Does it meet the following condition: {condition}",
    "Keep it if this holds: {condition}",
    "Is the {text} about {topic}?",
    "Does this relate to {topic}?",
]
_SIDES = [None, None, ("It meets the condition", "It does not meet the condition"), ("A match", "Not a match")]


def topic_filters(rng: Random) -> list[Case]:
    """One condition for a few texts, of which half are on its topic."""
    wanted, *others = rng.sample(rng.choice(phrases("topics")), 3)
    words = {"text": rng.choice(["text", "message", "note", "entry"]), "topic": rng.choice(wanted["names"])}
    instructions = rng.choice(_ASKS).format(condition=rng.choice(_CONDITIONS).format(**words), **words)
    texts = [*rng.sample(wanted["texts"], 2), *(rng.choice(other["texts"]) for other in others)]
    sides = rng.choice(_SIDES)
    cases = [noul_case(text, instructions, text in wanted["texts"], sides) for text in rng.sample(texts, len(texts))]
    return as_items_of_one_state(cases, rng) if rng.random() < 0.5 else cases
