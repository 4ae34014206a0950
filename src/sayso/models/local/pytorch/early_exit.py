"""Runs a model that ends at the deepest layer that a learned readout reads."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

from sayso.lm.heads import Array
from sayso.models.local.engine.trie import HasBytes, Node
from sayso.models.local.engine.work import Branch, BranchLogits, Computed, ModelRunner
from sayso.models.local.pytorch.devices import computing
from sayso.models.local.pytorch.layer_outputs import LayerOutputs
from sayso.models.local.pytorch.packed import PackedRunner


class EarlyExitRunner:
    """A node's output is the hidden states of its last token after each layer that is read. It has no logits."""

    def __init__(self, runner: ModelRunner, layer_outputs: LayerOutputs) -> None:
        self._runner = runner
        self.bytes_per_token = runner.bytes_per_token
        self.cacheable_tokens = runner.cacheable_tokens
        self.packs = runner.packs
        self._layer_outputs = layer_outputs
        if isinstance(runner, PackedRunner):
            runner.shorten_last_layer()

    @computing()
    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        last_rows = [end - 1 for end in accumulate(len(node.tokens) for node in nodes)]
        computed = self._runner.run(nodes, abandoned)
        by_layer = [hidden[last_rows] for hidden in self._layer_outputs.take()]
        hidden_states = torch.stack(by_layer, dim=1).to("cpu", torch.float32).numpy()
        # Copies, so that evicting a node frees exactly its own bytes.
        return [Computed(each.kv_cache, own.copy()) for each, own in zip(computed, hidden_states, strict=True)]

    def split_kv_cache(self, kv_cache: Any, length: int) -> tuple[HasBytes | None, HasBytes]:
        return self._runner.split_kv_cache(kv_cache, length)

    def logits(self, outputs: Sequence[Array], branches: Sequence[Branch]) -> list[BranchLogits]:
        return [BranchLogits([], hidden_states=output) for output in outputs]
