"""A plan yields a round of reads, is sent their results, and may then yield more."""

from collections.abc import Generator, Sequence
from typing import Any, Protocol, TypeVar

from sayso.errors import BackendError, SaysoError
from sayso.reads import Read
from sayso.states import State

T = TypeVar("T")
Plan = Generator[Sequence[Read], list[Any], T]


class Readout(Protocol):
    def plan(self, state: State) -> Plan[list[float]]:
        """Ends with the probabilities of `outcomes(question)`."""


def together(plans: Sequence[Plan[T]]) -> Plan[list[T | SaysoError]]:
    """One plan whose every round holds the next round of each of `plans`, so that they can share work.

    A plan that fails, or whose read does, ends with its error, and the others go on.
    """
    endings: dict[int, T | SaysoError] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        rounds = {}
        for index, reply in replies.items():
            if failure := next((result for result in reply or () if isinstance(result, SaysoError)), None):
                endings[index] = failure
                continue
            try:
                rounds[index] = plans[index].send(reply)
            except StopIteration as stop:
                endings[index] = stop.value
            except BackendError as error:
                endings[index] = error
        if not rounds:
            return [endings[index] for index in range(len(plans))]
        results = iter((yield [read for reads in rounds.values() for read in reads]))
        replies = {index: [next(results) for _ in reads] for index, reads in rounds.items()}
