"""CUDA graphs for small steps. A graph launches all the kernels of a forward pass at once, on inputs of fixed size."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sayso.models.local.engine.trie import Node
from sayso.models.local.pytorch.cuda.varlen import (
    VarlenCall,
    VarlenStep,
    boundaries,
    cached_ancestors,
    chains_of,
    first_slots,
    key_slots,
)
from sayso.models.local.pytorch.layer_outputs import LayerOutputs

# A larger step keeps the card busy for about as long as its kernels take to launch one by one.
_ROWS = (32, 64, 128, 192, 256, 384, 512, 768, 1024)
_SLOTS = 2048
_CHAINS = 32
_FEWEST_KEYS = 4096
_KEYS_PER_ROW = 32
# torch allows one capture at a time in a process.
_CAPTURING = threading.Lock()


class StepGraph:
    """A forward pass of `rows` rows. What `run` gives is overwritten when any of the model's graphs runs next."""

    def __init__(self, decoder: Any, rows: int, slots: Tensor, layer_outputs: LayerOutputs) -> None:
        self._rows = rows
        self._slots = slots
        self._layer_outputs = layer_outputs
        self._embeddings = slots.new_zeros(rows, decoder.config.hidden_size)
        self._positions = slots.new_zeros(rows, dtype=torch.int64)
        keys = max(_FEWEST_KEYS, _KEYS_PER_ROW * rows)
        query_boundaries, key_boundaries = slots.new_zeros(2, _CHAINS + 2, dtype=torch.int32)
        all_key_slots = slots.new_zeros(keys, dtype=torch.int64)
        self._call = VarlenCall(rows, all_key_slots, query_boundaries, key_boundaries, rows, len(slots))
        self._graph = torch.cuda.CUDAGraph()

    def capture(self, decoder: Any, memory_pool: Any, stream: torch.cuda.Stream) -> None:
        inputs = {
            "inputs_embeds": self._embeddings[None],
            "position_ids": self._positions[None],
            "use_cache": False,
            "step": VarlenStep([self._slots], [self._call], abandoned=lambda: False),
        }
        decoder(**inputs)  # Libraries set themselves up on first use, which a graph cannot record.
        # Other threads may be using the card meanwhile.
        with torch.cuda.graph(self._graph, memory_pool, stream, capture_error_mode="thread_local"):
            self._hidden: Tensor = decoder(**inputs).last_hidden_state[0]
        self._recorded = self._layer_outputs.take()

    def has_room(self, rows: int, cached_tokens: int, keys: int) -> bool:
        has_slots = self._rows + cached_tokens <= len(self._slots)
        return rows <= self._rows and has_slots and keys <= len(self._call.key_slots)

    def run(self, nodes: Sequence[Node], embeddings: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden states of the step's rows, and their keys and values."""
        chains, ancestors = chains_of(nodes), cached_ancestors(nodes)
        first_slot = first_slots(nodes) | first_slots(ancestors, self._rows)
        # The padding rows are one more chain, which has no keys. The chains after it are empty.
        empty = [0] * (_CHAINS - len(chains))
        padding_rows = self._rows - len(positions)
        self._call.query_boundaries.copy_(boundaries([*(chain.rows for chain in chains), padding_rows, *empty]))
        self._call.key_boundaries.copy_(boundaries([*(chain.last.end for chain in chains), 0, *empty]))
        _fill(self._call.key_slots, key_slots(chains, first_slot))
        _fill(self._positions, positions)
        _fill(self._embeddings, embeddings)
        for ancestor in ancestors:
            _fill(self._slots[first_slot[ancestor] :], ancestor.kv_cache)
        self._graph.replay()
        self._layer_outputs.put(self._recorded)
        return self._hidden, self._slots


def _fill(buffer: Tensor, start: Tensor) -> None:
    """What an earlier step left in the rest of the buffer reaches only the padding rows."""
    buffer[: len(start)].copy_(start)


def capture_graphs(decoder: Any, token_shape: Sequence[int], layer_outputs: LayerOutputs) -> list[StepGraph]:
    """From the smallest to the largest. `token_shape` is that of one token's keys and values."""
    slots = torch.zeros(_SLOTS, *token_shape, dtype=decoder.dtype, device=decoder.device)
    with _CAPTURING, torch.cuda.device(decoder.device):
        graphs = [StepGraph(decoder, rows, slots, layer_outputs) for rows in _ROWS]
        memory_pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        for graph in reversed(graphs):  # The smaller ones then fit in the memory of the largest.
            graph.capture(decoder, memory_pool, stream)
    return graphs


def smallest_with_room(graphs: Sequence[StepGraph], nodes: Sequence[Node]) -> StepGraph | None:
    chains = chains_of(nodes)
    if len(chains) > _CHAINS:
        return None
    rows, keys = sum(chain.rows for chain in chains), sum(chain.last.end for chain in chains)
    cached_tokens = sum(len(ancestor.tokens) for ancestor in cached_ancestors(nodes))
    return next((graph for graph in graphs if graph.has_room(rows, cached_tokens, keys)), None)
