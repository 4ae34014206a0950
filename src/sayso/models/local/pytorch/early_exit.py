"""Runs a model that ends at the deepest layer that a learned readout reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from sayso.lm.heads import Array
from sayso.models.local.engine.trie import HasBytes, Node
from sayso.models.local.engine.work import Branch, BranchLogits, Computed, ModelRunner
from sayso.models.local.pytorch.devices import computing
from sayso.models.local.pytorch.packed import PackedRunner


class EarlyExitRunner:
    """A node's output is the hidden states of its last token after each of the layers `read`. It has no logits."""

    def __init__(self, runner: ModelRunner, read: Sequence[nn.Module]) -> None:
        self._runner = runner
        self.bytes_per_token = runner.bytes_per_token
        self.cacheable_tokens = runner.cacheable_tokens
        self.packs = runner.packs
        self.needs_snapshots = runner.needs_snapshots
        self._collector = _LastRows()
        for layer in read:
            layer.register_forward_hook(self._collector.keep)
        if isinstance(runner, PackedRunner):
            runner.shorten_last_layer()

    @computing()
    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        self._collector.start([end - 1 for end in accumulate(len(node.tokens) for node in nodes)])
        computed = self._runner.run(nodes, abandoned)
        hidden_states = torch.stack(self._collector.kept, dim=1).to("cpu", torch.float32).numpy()
        # Copies, so that evicting a node frees exactly its own bytes.
        return [replace(each, output=own.copy()) for each, own in zip(computed, hidden_states, strict=True)]

    def split_kv_cache(self, kv_cache: Any, length: int) -> tuple[HasBytes, HasBytes]:
        return self._runner.split_kv_cache(kv_cache, length)

    def logits(self, outputs: Sequence[Array], branches: Sequence[Branch]) -> list[BranchLogits]:
        return [BranchLogits([], hidden_states=output) for output in outputs]


class _LastRows:
    """The hooks belong to this and not to the runner, so no cycle keeps a closed model in memory."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.kept: list[Tensor] = []

    def start(self, rows: list[int]) -> None:
        self._rows, self.kept = rows, []

    def keep(self, layer: nn.Module, inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        self.kept.append(hidden[0, self._rows])
