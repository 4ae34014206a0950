"""Verbalizers as paths of tokens after a prompt, and each one's logit from the logits along its path.

Only the tokens that tell one from its rivals are read. Most differ in their first token, and need one position.
"Very good" and "Very bad" need a second, after "Very".
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.core.scoring import log_sum_exp
from sayso.errors import InvalidRequestError, quote
from sayso.models.local.engine.trie import Tokens, shared_length
from sayso.models.local.engine.work import BranchLogits
from sayso.models.local.tokens.chat import ChatEncoder


@dataclass(frozen=True)
class Fork:
    """A place where verbalizers part. If one ends here, its share is what the others leave of the vocabulary."""

    next_tokens: Tokens
    ends_a_verbalizer: bool


@dataclass(frozen=True)
class VerbalizerTree:
    """Paths start `merged` tokens before the end of the prompt, where a verbalizer fuses with the prefill."""

    merged: int
    paths: tuple[tuple[Tokens, ...], ...]
    forks: Mapping[Tokens, Fork]

    def logits(self, read: Mapping[Tokens, BranchLogits]) -> list[float]:
        """Each verbalizer's first logit, plus the log of its share at every later fork. Its spellings add up."""
        steps = {prefix: _step_logits(fork, read[prefix], is_first=not prefix) for prefix, fork in self.forks.items()}

        def along(path: Tokens) -> float:
            moves: list[int | None] = [*path, None]
            return sum(steps[path[:depth]][move] for depth, move in enumerate(moves) if path[:depth] in steps)

        return [log_sum_exp([along(path) for path in spellings]) for spellings in self.paths]


def verbalizer_tree(
    encoder: ChatEncoder, ending: str, verbalizers: Sequence[Sequence[str]], exact: bool
) -> VerbalizerTree:
    """`verbalizers` holds each answer's spellings. If `exact`, each must add one token of its own to the prompt."""
    (prompt,) = encoder.tokenize([ending])
    spelt = [encoder.tokenize([ending + spelling for spelling in spellings]) for spellings in verbalizers]
    kept = min(shared_length(prompt, tokens) for spellings in spelt for tokens in spellings)
    owners: dict[Tokens, int] = {}
    for answer, (tokens, *_) in enumerate(spelt):
        unusable = exact and (tokens[:-1] != prompt or tokens == prompt)
        if unusable or len(tokens) == kept or owners.setdefault(tokens[kept:], answer) != answer:
            needed, remedy = ("one token", "the default prompt") if exact else ("a text", "another model")
            text = quote(verbalizers[answer][0])
            raise InvalidRequestError(
                f"the label {text} is not {needed} of its own to this model's tokenizer. Use {remedy}."
            )
    # A verbalizer's first spelling is its own. Another spelling counts only if no other verbalizer could mean it.
    claims: dict[Tokens, set[int]] = defaultdict(set)
    for answer, spellings in enumerate(spelt):
        for tokens in spellings[1:]:
            claims[tokens[kept:]].add(answer)
    owners = {path: min(claim) for path, claim in claims.items() if len(claim) == 1 and path} | owners
    return _shortened(owners, len(verbalizers), merged=len(prompt) - kept)


def _shortened(owners: Mapping[Tokens, int], count: int, merged: int) -> VerbalizerTree:
    """Cut each path at the first token that no other verbalizer shares."""
    reached_by: dict[Tokens, set[int]] = defaultdict(set)
    for path, answer in owners.items():
        for depth in range(1, len(path) + 1):
            reached_by[path[:depth]].add(answer)
    paths: list[set[Tokens]] = [set() for _ in range(count)]
    next_tokens: dict[Tokens, set[int]] = defaultdict(set)
    for path, answer in owners.items():
        length = next((depth for depth in range(1, len(path)) if len(reached_by[path[:depth]]) == 1), len(path))
        paths[answer].add(path[:length])
        for depth in range(length):
            next_tokens[path[:depth]].add(path[depth])
    forks = {
        prefix: Fork(tuple(sorted(tokens)), prefix in owners)
        for prefix, tokens in next_tokens.items()
        if not prefix or len(tokens) > 1 or prefix in owners
    }
    return VerbalizerTree(merged, tuple(tuple(sorted(spellings)) for spellings in paths), forks)


def _step_logits(fork: Fork, read: BranchLogits, is_first: bool) -> dict[int | None, float]:
    """By next token, with None for stopping here."""
    going_on = log_sum_exp(read.logits)
    total = read.vocabulary_total if fork.ends_a_verbalizer else 0.0 if is_first else going_on
    assert total is not None
    steps: dict[int | None, float] = {
        token: logit - total for token, logit in zip(fork.next_tokens, read.logits, strict=True)
    }
    if fork.ends_a_verbalizer:
        # The floor is float32's resolution: a smaller remainder is rounding.
        steps[None] = math.log(max(-math.expm1(going_on - total), 1e-7))
    return steps
