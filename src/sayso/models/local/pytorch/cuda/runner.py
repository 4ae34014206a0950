"""Runs a packed step on a CUDA card: from a graph if it is small, and otherwise kernel by kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import Computed, StepAbandonedError
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.cuda.graphs import StepGraph, capture_graphs, smallest_with_room
from sayso.models.local.pytorch.cuda.varlen import VarlenStep, cached_ancestors, chains_of, first_slots, plan_calls
from sayso.models.local.pytorch.devices import computing
from sayso.models.local.pytorch.layer_outputs import LayerOutputs
from sayso.models.local.pytorch.packed import PackedRunner
from sayso.models.local.pytorch.vision import Vision


def has_flash_attention(config: Any, device: torch.device, dtype: torch.dtype) -> bool:
    # AMD's cards go by the name of CUDA too, but their kernel is another.
    if device.type != "cuda" or torch.version.hip or not torch.backends.cuda.is_flash_attention_available():
        return False
    _, head_size = architectures.kept_heads_and_size(config)
    return (
        torch.cuda.get_device_capability(device)[0] >= 8
        and dtype in (torch.bfloat16, torch.float16)
        and head_size % 8 == 0
        and head_size <= 256
        and architectures.has_plain_softmax(config)
    )


class CudaRunner(PackedRunner):
    """For a model that `has_flash_attention`. A node's KV cache has its tokens along the first axis."""

    def __init__(self, model: Any, dtype: torch.dtype, vision: Vision | None) -> None:
        super().__init__(model, dtype, vision)
        self._graphs: list[StepGraph] = []
        if architectures.has_plain_norms(self._decoder.config):
            _fuse_norms(self._decoder)

    def shorten_last_layer(self) -> None:
        """Here, picking the rows would cost about what it saves."""

    @computing()
    def capture_graphs(self, layer_outputs: LayerOutputs) -> None:
        """Call it once the model has its final layers."""
        if architectures.can_capture(self._decoder.config):
            self._graphs = capture_graphs(self._decoder, self._token_shape(len(self._decoder.layers)), layer_outputs)

    @computing()
    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        if abandoned():
            raise StepAbandonedError
        embeddings = self._embed([token for node in nodes for token in node.tokens])
        positions = torch.tensor([position for node in nodes for position in range(node.start, node.end)])
        is_kept = nodes[0].parent is not None
        if is_kept and (graph := smallest_with_room(self._graphs, nodes)):
            hidden, keys_values = graph.run(nodes, embeddings, positions)
        else:
            step = self._plan(nodes, len(positions), is_kept, abandoned)
            position_ids = positions[None].to(embeddings.device)
            output = self._decoder(
                inputs_embeds=embeddings[None], position_ids=position_ids, use_cache=False, step=step
            )
            hidden, keys_values = output.last_hidden_state[0], step.pieces[0]
        # Copies, so that evicting a node frees exactly its own bytes.
        return [
            Computed(
                kv_cache=keys_values[row : row + len(node.tokens)].clone() if is_kept else None,
                output=hidden[row + len(node.tokens) - 1].to(torch.float32, copy=True),
            )
            for node, row in first_slots(nodes).items()
        ]

    @computing()
    def split_kv_cache(self, kv_cache: Tensor, length: int) -> tuple[Tensor, Tensor]:
        return kv_cache[:length].clone(), kv_cache[length:].clone()

    def _embed(self, tokens: Sequence[int]) -> Tensor:
        if self._vision:
            return self._vision.embed(tokens)
        embeddings: Tensor = self._decoder.get_input_embeddings()(torch.tensor(tokens, device=self._decoder.device))
        return embeddings

    def _plan(self, nodes: Sequence[Node], rows: int, is_kept: bool, abandoned: Callable[[], bool]) -> VarlenStep:
        device, ancestors = self._decoder.device, cached_ancestors(nodes)
        # A prompt that runs outside the cache leaves nothing behind, so one layer's worth of space will do.
        shape = self._token_shape(len(self._decoder.layers) if is_kept else 1)
        own = torch.empty(rows, *shape, dtype=self._decoder.dtype, device=device)
        calls = plan_calls(chains_of(nodes), first_slots([*nodes, *ancestors]), device)
        return VarlenStep([own, *(ancestor.kv_cache for ancestor in ancestors)], calls, abandoned)

    def _token_shape(self, layers: int) -> tuple[int, ...]:
        return layers, 2, *architectures.kept_heads_and_size(self._decoder.config)


def _fuse_norms(decoder: nn.Module) -> None:
    """transformers spells an RMS norm out in eight kernels, and torch has it in one."""
    norms: dict[str, Any] = {name: each for name, each in decoder.named_modules() if hasattr(each, "variance_epsilon")}
    for name, norm in norms.items():
        fused = nn.RMSNorm(norm.weight.shape, norm.variance_epsilon)
        fused.weight = norm.weight
        decoder.set_submodule(name, fused)
