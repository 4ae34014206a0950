"""A step's attention as one variable-length FlashAttention call a layer, with no mask.

Keys and values have the shape (tokens, layers, 2, heads, head size). A *slot* is a token's place among those that a
step reads: first the step's own rows, and then the tokens of its cached ancestors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import StepAbandonedError

# Each chain gets its own copy of its ancestors' keys, so many questions on a long state need more than one call.
_MOST_KEYS_IN_A_CALL = 65_536


@dataclass
class Chain:
    """Consecutive rows of a step, each of which sees all those before it. To the kernel, it is one sequence."""

    rows: int
    last: Node


def chains_of(nodes: Sequence[Node]) -> list[Chain]:
    chains: list[Chain] = []
    for node in nodes:
        if chains and node.parent is chains[-1].last:
            chains[-1] = Chain(chains[-1].rows + len(node.tokens), node)
        else:
            chains.append(Chain(len(node.tokens), node))
    return chains


def cached_ancestors(nodes: Sequence[Node]) -> list[Node]:
    in_step = set(nodes)
    return list(dict.fromkeys(each for node in nodes for each in node.lineage() if each not in in_step))


def first_slots(nodes: Sequence[Node], start: int = 0) -> dict[Node, int]:
    return dict(zip(nodes, accumulate((len(node.tokens) for node in nodes), initial=start), strict=False))


def key_slots(chains: Sequence[Chain], first_slot: Mapping[Node, int]) -> Tensor:
    """For one chain after another, the slots of its whole path."""
    paths = (node for chain in chains for node in reversed(list(chain.last.lineage())))
    ranges = [np.arange(first_slot[node], first_slot[node] + len(node.tokens)) for node in paths]
    return torch.from_numpy(np.concatenate(ranges))


def boundaries(lengths: Sequence[int]) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


@dataclass(frozen=True)
class VarlenCall:
    """The boundaries cut the call's `rows`, and its `key_slots`, into chains."""

    rows: int
    key_slots: Tensor
    query_boundaries: Tensor
    key_boundaries: Tensor
    most_queries: int
    most_keys: int


def plan_calls(chains: Sequence[Chain], first_slot: Mapping[Node, int], device: torch.device) -> list[VarlenCall]:
    groups: list[list[Chain]] = []
    room = 0
    for chain in chains:
        if chain.last.end > room:
            groups.append([])
            room = _MOST_KEYS_IN_A_CALL
        groups[-1].append(chain)
        room -= chain.last.end
    calls = []
    for group in groups:
        queries, keys = [chain.rows for chain in group], [chain.last.end for chain in group]
        calls.append(
            VarlenCall(
                sum(queries),
                key_slots(group, first_slot).to(device),
                boundaries(queries).to(device),
                boundaries(keys).to(device),
                max(queries),
                max(keys),
            )
        )
    return calls


@dataclass(frozen=True)
class VarlenStep:
    """`pieces` hold the slots in their order. The step writes its own keys and values at the start of the first."""

    pieces: Sequence[Tensor]
    calls: Sequence[VarlenCall]
    abandoned: Callable[[], bool]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Takes (1, heads, rows, head size), and gives (1, rows, heads, head size)."""
        if self.abandoned():
            raise StepAbandonedError
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
        pieces = [piece[:, layer % piece.shape[1]] for piece in self.pieces]
        torch.stack([key, value], dim=1, out=pieces[0][: len(key)])
        slots = _joined(pieces)
        outputs = [
            _flash_attention(queries, slots[call.key_slots], call, **options)
            for call, queries in zip(self.calls, query.split([call.rows for call in self.calls]), strict=True)
        ]
        return _joined(outputs)[None]


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


def _flash_attention(
    queries: Tensor,
    keys_values: Tensor,
    call: VarlenCall,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> Tensor:
    """The operator behind torch's `varlen_attn`, which may pick another kernel from one release to the next.

    It lines a chain's last query up with its last key.
    """
    output: Tensor = torch.ops.aten._flash_attention_forward(
        queries,
        *keys_values.unbind(1),
        call.query_boundaries,
        call.key_boundaries,
        call.most_queries,
        call.most_keys,
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=scaling,
        window_size_left=-1 if sliding_window is None else sliding_window - 1,
        window_size_right=0,
    )[0]
    return output
