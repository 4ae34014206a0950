"""A plan yields a round of reads, is sent their results, and may then yield more."""

from collections.abc import Generator, Sequence
from typing import Any, Protocol, TypeVar

from sayso.reads import Read, Scores
from sayso.states import State

T = TypeVar("T")
Plan = Generator[Sequence[Read], list[Scores], T]


class Readout(Protocol):
    def plan(self, state: State) -> Plan[list[float]]:
        """Ends with the probabilities of `outcomes(question)`."""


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
