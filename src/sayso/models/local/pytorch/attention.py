"""Attention for one flat sequence of trie nodes: each token sees its own ancestors, cached or in the same step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sayso.models.local.engine.trie import Node, shared_length
from sayso.models.local.engine.work import StepAbandonedError

# A mask has at most this many rows, so it grows with the prompt and never with its square.
_BLOCK_ROWS = 256
# One more attention call costs about as much as this many masked-out pairs of tokens.
_CALL_COST_IN_PAIRS = 4096
_ALIGNED_KEYS = 64
# Kernels add up in another order for the rows left over after a multiple of this.
ALIGNED_ROWS = 4
IMPLEMENTATION = "sayso_packed"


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


@dataclass(frozen=True)
class _AttentionCall:
    """`fresh` are the pieces that the call before did not leave in place, and `room` is where they go."""

    block: Block
    fresh: list[Tensor]
    room: Tensor
    queries: Tensor
    keys: Tensor
    values: Tensor
    output: Tensor


class PackedStep:
    """The layout of one forward pass. Keys and values have the shape (layers, 2, heads, tokens, head size).

    `layers` are those with attention. A prompt that begins like `opening` takes its keys and values for that
    stretch, in place of those computed here.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        layers: Sequence[int],
        abandoned: Callable[[], bool],
        aligned: bool,
        opening: Node | None,
    ) -> None:
        self.first_rows: dict[Node, int] = {}
        self.rows = 0
        for node in nodes:
            self.first_rows[node] = self.rows
            self.rows += len(node.tokens)
        self.last_rows = [first_row + len(node.tokens) - 1 for node, first_row in self.first_rows.items()]
        # A prompt that runs outside the cache leaves nothing behind, so one layer's worth of space will do.
        self._kept_layers = len(layers) if nodes[0].parent is not None else 1
        self._layers = layers
        self.shortened_layer: int | None = None
        self._abandoned = abandoned
        self._aligned = aligned
        self._known = self._stretches_of(opening) if opening else []
        self._keys_values = torch.empty(0, 2, 0, self.rows, 0)  # A hybrid may be cut off before any attention.
        self._queries = self._output = torch.empty(0)
        self._calls: list[_AttentionCall] = []
        self._masks: dict[int | None, list[Tensor]] = {}

    def kv_cache(self, node: Node) -> Tensor:
        """A copy, so that evicting the node frees exactly its own bytes."""
        return self._keys_values.narrow(3, self.first_rows[node], len(node.tokens)).clone()

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Takes (1, heads, rows, head size), padding rows included, and gives (1, rows, heads, head size)."""
        if self._abandoned():
            raise StepAbandonedError
        if not self._calls:
            self._lay_out(query, key)
        index = self._layers.index(layer)
        kept = index % self._kept_layers
        torch.cat([key, value], out=self._keys_values[kept])
        for first_row, known in self._known:
            self._keys_values[kept].narrow(2, first_row, known.shape[3]).copy_(known[index])
        self._queries.copy_(query)
        window = options.get("sliding_window")
        if window not in self._masks:
            self._masks[window] = masks([call.block for call in self._calls], window, query)
        for call, mask in zip(self._calls, self._masks[window], strict=True):
            torch.cat([piece[kept] for piece in call.fresh], dim=2, out=call.room)
            if layer == self.shortened_layer and not call.block.ends_a_node:
                continue
            call.output.copy_(_attention(call.queries, call.keys, call.values, mask, **options))
        return self._output

    def _stretches_of(self, opening: Node) -> list[tuple[int, Tensor]]:
        stretches = []
        for node, first_row in self.first_rows.items():
            if node.start < opening.end:
                path = tuple(token for each in reversed(list(node.lineage())) for token in each.tokens[: opening.end])
                if (end := shared_length(path, opening.tokens)) > node.start:
                    stretches.append((first_row, opening.kv_cache[:, :, :, node.start : end]))
        return stretches

    def _lay_out(self, query: Tensor, key: Tensor) -> None:
        """Every layer uses the same buffers. All calls read from one, so a prefix that they share is copied once."""
        _, heads, rows, head_size = query.shape
        blocks = plan_blocks(self.first_rows, self._aligned)
        self._keys_values = key.new_empty(self._kept_layers, 2, *key.shape[1:])
        seen = key.new_zeros(2, key.shape[1], max(block.shape[1] for block in blocks), head_size)
        # A block's padding spills onto the rows after it, which the next block then writes.
        queries, output = query.new_zeros(2, 1, rows + ALIGNED_ROWS, heads, head_size).transpose(2, 3)
        self._queries, self._output = queries[:, :, :rows], output[:, :, :rows].transpose(1, 2)
        for before, block in pairwise([Block(0, self._aligned), *blocks]):
            in_place = _keys_in_common(before, block)
            own_rows = slice(block.first_row, block.first_row + block.shape[0])
            keys, values = seen[:, :, : block.shape[1]].split(1)
            room = seen[:, :, in_place : sum(block.seen.values())]
            fresh = self._gather(block, in_place)
            self._calls.append(
                _AttentionCall(block, fresh, room, queries[:, :, own_rows], keys, values, output[:, :, own_rows])
            )

    def _gather(self, block: Block, skipped: int) -> list[Tensor]:
        """The block's keys and values after the first `skipped`. Neighbours in the step are one piece."""
        pieces: list[Tensor | range] = []
        for node, count in block.seen.items():
            start, skipped = min(skipped, count), max(0, skipped - count)
            row = self.first_rows.get(node)
            if start == count:
                continue
            if row is None:
                pieces.append(node.kv_cache)
            elif pieces and isinstance(pieces[-1], range) and pieces[-1].stop == row:
                pieces[-1] = range(pieces[-1].start, row + count)
            else:
                pieces.append(range(row + start, row + count))
        return [
            self._keys_values.narrow(3, piece.start, len(piece)) if isinstance(piece, range) else piece
            for piece in pieces
        ]


def _keys_in_common(first: Block, second: Block) -> int:
    common = 0
    for (node, count), (other, other_count) in zip(first.seen.items(), second.seen.items(), strict=False):
        if node is other:
            common += min(count, other_count)
        if (node, count) != (other, other_count):
            break
    return common


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if softcap is None and s_aux is None:
        mask = mask if mask.is_cpu else mask.clone()  # A GPU's kernels need it to start at an aligned address.
        return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scaling, enable_gqa=True)
    # The fused kernels know neither soft caps nor attention sinks.
    key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for states in (key, value))
    scores = query @ key.transpose(2, 3) * (scaling or query.shape[-1] ** -0.5)
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    scores = scores + mask
    if s_aux is not None:
        scores = torch.cat([scores, s_aux.view(1, -1, 1, 1).expand(-1, -1, scores.shape[2], -1)], dim=-1)
    return scores.softmax(dim=-1, dtype=torch.float32)[..., : key.shape[2]].to(value.dtype) @ value


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, *, step: PackedStep, **options: Any
) -> tuple[Tensor, None]:
    return step.attend(module.layer_idx, query, key, value, **options), None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
