"""Attention for one flat sequence of trie nodes: each token sees its own ancestors, cached or in the same step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sayso.local.trie import Node
from sayso.local.work import StepAbandonedError

IMPLEMENTATION = "sayso_packed"

# A mask has at most this many rows, so it grows with the prompt and never with its square.
_BLOCK_ROWS = 256
# One more attention call costs about as much as this many masked-out pairs of tokens.
_CALL_COST_IN_PAIRS = 4096


@dataclass
class _Block:
    """Consecutive rows of the step that share one attention call. `seen` gives the tokens it needs of each node."""

    first_row: int
    rows: int = 0
    queries: list[tuple[Node, range]] = field(default_factory=list)
    seen: dict[Node, int] = field(default_factory=dict)
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        if window not in self.masks:
            mask = torch.zeros(self.rows, sum(self.seen.values()), dtype=like.dtype)
            self.masks[window] = mask.masked_fill_(~self._visible(window), -torch.inf).to(like.device)
        return self.masks[window]

    def _visible(self, window: int | None) -> Tensor:
        lineages = [set(node.lineage()) for node, _ in self.queries]
        related = torch.tensor([[node in lineage for node in self.seen] for lineage in lineages])
        related = related.repeat_interleave(torch.tensor(list(self.seen.values())), dim=1)
        related = related.repeat_interleave(torch.tensor([len(positions) for _, positions in self.queries]), dim=0)
        query_at = torch.tensor([position for _, positions in self.queries for position in positions])[:, None]
        key_at = torch.cat([torch.arange(node.start, node.start + count) for node, count in self.seen.items()])
        visible = related & (key_at <= query_at)
        return visible if window is None else visible & (key_at > query_at - window)


class PackedStep:
    """The layout of one forward pass. Keys and values have the shape (layers, 2, heads, tokens, head size)."""

    def __init__(self, nodes: Sequence[Node], layers: int, abandoned: Callable[[], bool]) -> None:
        self.first_rows: dict[Node, int] = {}
        self.rows = 0
        for node in nodes:
            self.first_rows[node] = self.rows
            self.rows += len(node.tokens)
        # A prompt that runs outside the cache leaves nothing behind, so one layer's worth of space will do.
        self._kept_layers = layers if nodes[0].parent is not None else 1
        self._abandoned = abandoned
        self._blocks = self._plan_blocks()
        self._keys_values = torch.empty(0)
        self._sources: list[list[Tensor]] = []

    def memory(self, node: Node) -> Tensor:
        """A copy, so that evicting the node frees exactly its own bytes."""
        return self._keys_values.narrow(3, self.first_rows[node], len(node.tokens)).clone()

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Takes (1, heads, rows, head size), padding rows included, and gives (1, rows, heads, head size)."""
        if self._abandoned():
            raise StepAbandonedError
        if not self._sources:
            self._keys_values = key.new_empty(self._kept_layers, 2, *key.shape[1:])
            self._sources = [self._gather(block) for block in self._blocks]
        layer %= self._kept_layers
        self._keys_values[layer, 0] = key[0]
        self._keys_values[layer, 1] = value[0]
        query = query.contiguous()  # The fused kernels need the last dimension dense.
        output = query.new_zeros(1, query.shape[2], query.shape[1], query.shape[3])
        for block, sources in zip(self._blocks, self._sources, strict=True):
            seen = torch.cat([source[layer] for source in sources], dim=2) if len(sources) > 1 else sources[0][layer]
            rows = slice(block.first_row, block.first_row + block.rows)
            mask = block.mask(options.get("sliding_window"), query)
            output[:, rows] = _attention(query[:, :, rows], seen[:1], seen[1:], mask, **options).transpose(1, 2)
        return output

    def _plan_blocks(self) -> list[_Block]:
        blocks: list[_Block] = []
        for node, first_row in self.first_rows.items():
            ancestors = {ancestor: len(ancestor.tokens) for ancestor in reversed(list(node.lineage()))}
            for start in range(node.start, node.end, _BLOCK_ROWS):
                positions = range(start, min(start + _BLOCK_ROWS, node.end))
                seen = ancestors | {node: positions.stop - node.start}
                if not blocks or not _cheaper_together(blocks[-1], len(positions), seen):
                    blocks.append(_Block(first_row + start - node.start))
                blocks[-1].queries.append((node, positions))
                blocks[-1].rows += len(positions)
                blocks[-1].seen |= seen
        return blocks

    def _gather(self, block: _Block) -> list[Tensor]:
        """The block's keys and values in as few pieces as possible: neighbours in the step are one slice."""
        pieces: list[Tensor | range] = []
        for node, count in block.seen.items():
            row = self.first_rows.get(node)
            if row is None:
                pieces.append(node.memory)
            elif pieces and isinstance(pieces[-1], range) and pieces[-1].stop == row:
                pieces[-1] = range(pieces[-1].start, row + count)
            else:
                pieces.append(range(row, row + count))
        return [
            self._keys_values.narrow(3, piece.start, len(piece)) if isinstance(piece, range) else piece
            for piece in pieces
        ]


def _cheaper_together(block: _Block, rows: int, seen: dict[Node, int]) -> bool:
    apart = block.rows * sum(block.seen.values()) + rows * sum(seen.values()) + _CALL_COST_IN_PAIRS
    together = (block.rows + rows) * sum((block.seen | seen).values())
    # Apart, the keys that both need are also copied twice.
    copied_twice = sum(count for node, count in seen.items() if node in block.seen)
    return block.rows + rows <= _BLOCK_ROWS and together <= apart + 16 * copied_twice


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
