"""Readouts: plans, free of I/O, that turn a state into one question's probabilities.

A plan yields a round of reads, is sent their results, and may then yield more.
"""

from collections.abc import Generator, Sequence
from typing import Any, Protocol, TypeVar

from sayso.examples import Demonstration
from sayso.prompts import formats, v1
from sayso.prompts.labelling import LabelledQuestion
from sayso.questions import Noul, Question
from sayso.reads import LabelLogits, LabelRead
from sayso.scoring import softmax, v1_noul
from sayso.states import State

T = TypeVar("T")
Plan = Generator[list[LabelRead], list[LabelLogits], T]


class Readout(Protocol):
    def plan(self, state: State) -> Plan[list[float]]:
        """Ends with the probabilities of `outcomes(question)`."""


class LabelReadout:
    """The share of each answer's label after one of sayso's own prompts."""

    def __init__(
        self, question_id: str, question: LabelledQuestion, examples: Sequence[Demonstration], state_last: bool
    ) -> None:
        self._question_id = question_id
        self._question = question
        self._examples = examples
        self._state_last = state_last

    def plan(self, state: State) -> Plan[list[float]]:
        if len(self._question.labels) == 1:
            return [1.0]
        prompt = formats.render(self._question, state, self._examples, self._state_last)
        (logits,) = yield [LabelRead(self._question_id, prompt, self._question.spellings())]
        return softmax(list(logits.values()))


class V1Readout:
    def __init__(self, question_id: str, question: Question, system_text: str) -> None:
        self._question_id = question_id
        self._question = question
        self._system_text = system_text
        self._labels = {label: (label,) for label in v1.labels(question)}

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = v1.render(self._system_text, self._question, state)
        (logits,) = yield [LabelRead(self._question_id, prompt, self._labels)]
        probabilities = softmax(list(logits.values()))
        if isinstance(self._question, Noul):
            yes = v1_noul(probabilities)
            return [yes, 1 - yes]
        return probabilities


def together(plans: Sequence[Plan[T]]) -> Plan[list[T]]:
    """One plan whose every round holds the next round of each of `plans`, so that they can share work."""
    endings: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        rounds = {}
        for index, reply in replies.items():
            try:
                rounds[index] = plans[index].send(reply)
            except StopIteration as stop:
                endings[index] = stop.value
        if not rounds:
            return [endings[index] for index in range(len(plans))]
        results = iter((yield [read for reads in rounds.values() for read in reads]))
        replies = {index: [next(results) for _ in reads] for index, reads in rounds.items()}
