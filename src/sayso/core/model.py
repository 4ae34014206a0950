"""The one seam between sayso and whatever answers its questions."""

import time
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Protocol, Self, runtime_checkable

from sayso.core.answers import Explanation, Reading, Usage, total_usage
from sayso.core.questions import Demonstration, Question, demonstrations
from sayso.core.scoring import Decision
from sayso.core.states import State
from sayso.errors import SaysoError
from sayso.util.files import digest
from sayso.util.tasks import Task


@dataclass(frozen=True)
class CheckedQuestion:
    """`question` holds the examples that apply to it, from whichever level, and `examples` has them checked.

    `company` is all the questions of the request. Few models care, and those say so in `question_keys`.
    """

    question: Question
    examples: tuple[Demonstration, ...]
    company: tuple[Question, ...]

    @classmethod
    def alone(cls, question_id: str, question: Question) -> Self:
        return cls(question, demonstrations(question_id, question), (question,))


CheckedQuestions = Mapping[str, CheckedQuestion]


Decisions = dict[str, Decision | SaysoError]
"""By question id. An error in a decision's place ends that question alone."""


@dataclass
class Trace:
    """What a model reports of one request, besides its decisions. `readings` is None unless they are wanted."""

    readings: dict[str, list[Reading]] | None = None
    reasoning: dict[str, str] = field(default_factory=dict)
    explanations: dict[str, Explanation] = field(default_factory=dict)
    method: str | None = None
    spent: list[Usage] = field(default_factory=list)
    started_at: float = field(default_factory=time.monotonic)

    @property
    def usage(self) -> Usage:
        return total_usage(self.spent)


@dataclass(frozen=True)
class Identity:
    """Two models give the same answers if their identities are equal.

    `weights` is a digest of them all, or what a server says of them. `wording` is the version of sayso's prompts, and
    `options` has the settings that change answers. `checkpoint` only says where local weights lie: a name and a commit.
    """

    weights: str
    precision: str | None = None
    wording: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: tuple[str, str | None] | None = field(default=None, compare=False)

    def as_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "precision": self.precision, "wording": self.wording, **self.options}


class Decider(Protocol):
    """A model with its questions. Many threads may use one at once."""

    def decide(self, state: State, trace: Trace) -> Task[Decisions]: ...


@runtime_checkable
class Model(Protocol):
    """Making one is cheap, and loads nothing. A subclass needs only `name`, `identity` and `prepare`.

    A copy made by pickling is not loaded, and means the same model in any working directory.
    """

    name: str
    """What responses give as their `model`. A server's may be empty until `identity` or `prepare` has run."""
    address: str | None = None
    """Set if even its identity has to be asked for over the network."""
    own_questions: Mapping[str, Question] = MappingProxyType({})
    """What a request that has no questions is asked."""
    certified: Collection[str] = ()
    """The ids of the questions whose decisions say whether they are accepted."""
    reads_state_as_data: bool = False
    """Whether a `state` is data even if it looks like a conversation."""

    @abstractmethod
    def identity(self) -> Task[Identity]:
        """Loads nothing, except to settle the precision of weights that are new to this machine."""

    @abstractmethod
    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        """For questions that have passed `check`. It loads whatever they need."""

    def check(self, questions: CheckedQuestions) -> None:
        """Refuses questions that it cannot answer, before anything is fetched or loaded."""
        return

    def question_keys(self, questions: CheckedQuestions) -> Task[dict[str, str]]:
        """For each question, a digest of all that its answer depends on, besides the state."""
        identity = digest((yield from self.identity()).as_dict(), self.address)
        return {key: digest(identity, each.question, each.examples) for key, each in questions.items()}

    def has_seen(self, state: State) -> bool:
        """Whether it is known to have been fitted on this state, so that its answer says little about new ones."""
        return False

    def load(self) -> None:
        """Loads what most requests need, if it has not yet."""
        return

    @property
    def concurrency(self) -> int:
        """How many requests in flight keep it busy. It may know better once it is loaded."""
        return 1

    def unload(self) -> None:
        """Frees its weights until they are next needed. Nothing may be in flight."""
        return

    def close(self) -> None:
        """Frees all that it holds. Calls in flight fail, and so do later ones."""
        return
