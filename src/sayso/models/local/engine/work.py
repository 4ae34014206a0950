"""What the engine is asked for, and what it asks of a runner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sayso.models.local.engine.trie import HasBytes, Node, Tokens


@dataclass(frozen=True)
class Branch:
    """Asks for the logits of `next_tokens` after `tokens`. Later prompts may well part from it at `seams`.

    If it `generates`, it also asks for the likeliest token, and the next branch will go on from its end.
    """

    tokens: Tokens
    next_tokens: Tokens
    whole_vocabulary: bool = False
    seams: Tokens = ()
    generates: bool = False


@dataclass(frozen=True)
class BranchLogits:
    """`vocabulary_total` is the log-sum-exp of every token's logit, if the branch asked for it.

    A model that stops early gives only `hidden_states`, an array with a row for each layer that is read.
    """

    logits: list[float]
    vocabulary_total: float | None = None
    likeliest_token: int | None = None
    hidden_states: Any = None


@dataclass(frozen=True)
class JobResult:
    """`computed_tokens` leaves out what the cache held and what another job in flight paid for."""

    branches: list[BranchLogits]
    computed_tokens: int


@dataclass(frozen=True)
class Computed:
    kv_cache: HasBytes | None
    output: HasBytes
    snapshot: HasBytes | None = None


class StepAbandonedError(Exception):
    """Every caller that a step served has gone."""


class ModelRunner(Protocol):
    """Runs the model. It reads nodes and never changes them, so a failed step leaves the cache as it was."""

    bytes_per_token: int
    cacheable_tokens: int
    """A longer prompt runs whole and alone, as a node with no parent."""
    packs: bool
    """True: a step may hold many nodes, and each gets a KV cache. False: it holds one, which gets none."""
    needs_snapshots: bool
    """Whether the model resumes only from a snapshot. Each node that `goes_on` then gets one."""

    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        """Parents come before their children. The model can resume from any parent that is not among them."""

    def split_kv_cache(self, kv_cache: Any, length: int) -> tuple[HasBytes, HasBytes]: ...

    def logits(self, outputs: Sequence[Any], branches: Sequence[Branch]) -> list[BranchLogits]: ...
