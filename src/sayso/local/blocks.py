"""Cuts a step's rows into blocks, each of which takes one attention call. It holds no keys and no values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from sayso.local.trie import Node

# A mask has at most this many rows, so it grows with the prompt and never with its square.
_BLOCK_ROWS = 256
# One more attention call costs about as much as this many masked-out pairs of tokens.
_CALL_COST_IN_PAIRS = 4096
_ALIGNED_KEYS = 64
# Kernels add up in another order for the rows left over after a multiple of this.
ALIGNED_ROWS = 4


@dataclass
class Block:
    """Consecutive rows of the step. `seen` gives the tokens that they need of each node, in the order of the keys."""

    first_row: int
    aligned: bool
    rows: int = 0
    queries: list[tuple[Node, range]] = field(default_factory=list)
    seen: dict[Node, int] = field(default_factory=dict)
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """The call's queries and keys, padding included."""
        keys = sum(self.seen.values())
        if not self.aligned:
            return self.rows, keys
        return self.rows + -self.rows % ALIGNED_ROWS, keys + -keys % _ALIGNED_KEYS

    @property
    def ends_a_node(self) -> bool:
        return any(positions.stop == node.end for node, positions in self.queries)

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        if window not in self.masks:
            visible = self._visible(window)
            mask = torch.zeros(self.shape, dtype=like.dtype)
            mask[: self.rows] = -torch.inf
            mask[: self.rows, : visible.shape[1]].masked_fill_(visible, 0)
            self.masks[window] = mask.to(like.device)
        return self.masks[window]

    def _visible(self, window: int | None) -> Tensor:
        query_at = torch.tensor([position for _, positions in self.queries for position in positions])[:, None]
        key_at = torch.cat([torch.arange(node.start, node.start + count) for node, count in self.seen.items()])
        visible = key_at <= query_at
        if len(self.queries) > 1:
            lineages = [set(node.lineage()) for node, _ in self.queries]
            related = torch.tensor([[node in lineage for node in self.seen] for lineage in lineages])
            related = related.repeat_interleave(torch.tensor(list(self.seen.values())), dim=1)
            visible &= related.repeat_interleave(torch.tensor([len(positions) for _, positions in self.queries]), dim=0)
        return visible if window is None else visible & (key_at > query_at - window)


def plan_blocks(first_rows: Mapping[Node, int], aligned: bool) -> list[Block]:
    """If `aligned`, the place and number of a token's keys follow from its position alone.

    Its sums then come out the same to the last bit, whatever else is in the step or was in the cache.
    """
    blocks: list[Block] = []
    for node, first_row in first_rows.items():
        ancestors = {ancestor: len(ancestor.tokens) for ancestor in reversed(list(node.lineage()))}
        for positions in _runs(node, aligned):
            seen = ancestors | {node: positions.stop - node.start}
            if aligned or not blocks or not _cheaper_together(blocks[-1], len(positions), seen):
                blocks.append(Block(first_row + positions.start - node.start, aligned))
            blocks[-1].queries.append((node, positions))
            blocks[-1].rows += len(positions)
            blocks[-1].seen |= seen
    return blocks


def _runs(node: Node, aligned: bool) -> Iterator[range]:
    length = _ALIGNED_KEYS if aligned else _BLOCK_ROWS
    first_cut = node.start + length - (node.start % length if aligned else 0)
    return (range(*ends) for ends in pairwise([node.start, *range(first_cut, node.end, length), node.end]))


def _cheaper_together(block: Block, rows: int, seen: dict[Node, int]) -> bool:
    apart = block.rows * sum(block.seen.values()) + rows * sum(seen.values()) + _CALL_COST_IN_PAIRS
    together = (block.rows + rows) * sum((block.seen | seen).values())
    return block.rows + rows <= _BLOCK_ROWS and together <= apart
