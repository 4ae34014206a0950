"""Greedy generation on the engine. Each token is a branch one longer than the last, so the trie is the cache."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from sayso.local.encoding import EncodedPrompt
from sayso.local.trie import Tokens
from sayso.local.work import Branch, JobResult
from sayso.tasks import Task


@dataclass
class Draft:
    prompt: EncodedPrompt
    max_tokens: int
    written: Tokens = ()
    ended: bool = False

    def branch(self) -> Branch:
        return Branch(self.prompt.tokens + self.written, (), seams=self.prompt.seams, generates=True)


def generate(
    drafts: Sequence[Draft], submit: Callable[[Sequence[Branch]], Future[JobResult]], end_tokens: Collection[int]
) -> Task[int]:
    """Write all the drafts, a token of each in every step. Returns how many tokens of the prompts were computed."""
    computed_tokens = None
    while open_drafts := [draft for draft in drafts if not draft.ended and len(draft.written) < draft.max_tokens]:
        result: JobResult = yield submit([draft.branch() for draft in open_drafts])
        computed_tokens = result.computed_tokens if computed_tokens is None else computed_tokens
        for draft, logits in zip(open_drafts, result.branches, strict=True):
            assert logits.likeliest_token is not None
            draft.ended = logits.likeliest_token in end_tokens
            draft.written += () if draft.ended else (logits.likeliest_token,)
    return computed_tokens or 0
