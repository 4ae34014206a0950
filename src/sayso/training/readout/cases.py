"""The unit of a readout's training data: a state, a question about it, and the right answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from sayso.core.content import Content
from sayso.core.questions import Choice, Noul, Question, Score


@dataclass(frozen=True)
class Case:
    """`answer` is one of `outcomes(question)`. `weight` is how much the case counts in training."""

    state: Content
    question: Question
    answer: str
    weight: float = 1.0


Batches = Iterator[list[Case]]
"""The cases of a batch share states or options, so they cost fewer tokens together than apart."""
Generator = Callable[[Random], list[Case]]


def noul_case(state: Content, instructions: str, answer: bool, sides: tuple[str, str] | None = None) -> Case:
    criteria = {"true": sides[0], "false": sides[1]} if sides else None
    return Case(state, Noul(instructions=instructions, criteria=criteria), "true" if answer else "false")


def choice_case(
    state: Content, instructions: str, options: Mapping[str, str | None] | Sequence[str], answer: str
) -> Case:
    criteria = options if isinstance(options, Mapping) else dict.fromkeys(options)
    return Case(state, Choice(instructions=instructions, criteria=criteria), answer)


def score_case(state: Content, instructions: str, levels: Sequence[str], answer: int) -> Case:
    return Case(state, Score(instructions=instructions, criteria=levels), str(answer))


def catch_all(rng: Random) -> tuple[str, str | None]:
    """The key and the description of an option for whatever the others leave out."""
    return rng.choice(
        [
            ("other", None),
            ("other", "None of these"),
            ("other", "Anything else"),
            ("none", "No option fits"),
            ("none of the above", None),
            ("unknown", "Not covered by the other options"),
            ("something_else", None),
            ("out_of_scope", None),
        ]
    )
