"""Cuts a step's rows into blocks, each of which takes one attention call. It holds no keys and no values."""

from collections.abc import Iterator, Mapping, Sequence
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


def masks(blocks: Sequence[Block], window: int | None, like: Tensor) -> list[Tensor]:
    """A block of one node sees its keys in the order of their positions, so all such masks are views of one."""
    latest = max(block.queries[0][1].start for block in blocks)
    query_at = latest + torch.arange(max(block.shape[0] for block in blocks))
    causal = _additive(_in_reach(query_at, torch.arange(latest + _BLOCK_ROWS), window), like)

    def mask(block: Block) -> Tensor:
        if len(block.queries) > 1:
            return _additive(_visible(block, window), like)
        rows, keys = block.shape
        return causal[:rows].narrow(1, latest - block.queries[0][1].start, keys)

    return list(map(mask, blocks))


def _visible(block: Block, window: int | None) -> Tensor:
    lineages = [set(node.lineage()) for node, _ in block.queries]
    related = torch.tensor([[node in lineage for node in block.seen] for lineage in lineages])
    related = related.repeat_interleave(torch.tensor(list(block.seen.values())), dim=1)
    related = related.repeat_interleave(torch.tensor([len(positions) for _, positions in block.queries]), dim=0)
    query_at = torch.tensor([position for _, positions in block.queries for position in positions])
    key_at = torch.cat([torch.arange(node.start, node.start + count) for node, count in block.seen.items()])
    return related & _in_reach(query_at, key_at, window)


def _in_reach(query_at: Tensor, key_at: Tensor, window: int | None) -> Tensor:
    earlier = key_at <= query_at[:, None]
    return earlier if window is None else earlier & (key_at > query_at[:, None] - window)


def _additive(visible: Tensor, like: Tensor) -> Tensor:
    mask = torch.zeros(visible.shape, dtype=like.dtype).masked_fill_(~visible, -torch.inf)
    return mask.to(like.device)
