"""The path for every other architecture: one node at a time, from a copy of transformers' own cache."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from sayso.models.local.engine.trie import Node, Tokens
from sayso.models.local.engine.work import Branch, BranchLogits, Computed
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.devices import computing


@dataclass(frozen=True)
class Snapshot:
    cache: Any
    nbytes: int


class SnapshotRunner:
    """A node's snapshot is the model's own cache after its whole path.

    Its output is the model's own logits, since an unknown architecture may do anything after its output head.
    """

    packs = False
    needs_snapshots = True

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self._model = model
        config = model.config.get_text_config()
        self.bytes_per_token = architectures.bytes_per_token(config, dtype.itemsize)
        self.cacheable_tokens = architectures.cacheable_tokens(config) if self._resumes_correctly(dtype) else 0

    @computing()
    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        (node,) = nodes
        if node.parent is None:
            return [Computed(None, self._forward(node.tokens, use_cache=False)[0])]
        resumed = {"cache": copy.deepcopy(node.parent.snapshot.cache)} if node.start else {}
        logits, cache = self._forward(node.tokens, use_cache=True, **resumed)
        return [Computed(None, logits, Snapshot(cache, _tensor_bytes(cache, set())) if node.goes_on else None)]

    def split_kv_cache(self, kv_cache: Any, length: int) -> NoReturn:
        raise AssertionError("only a runner that packs gives its nodes a KV cache")

    @computing()
    def logits(self, outputs: Sequence[Tensor], branches: Sequence[Branch]) -> list[BranchLogits]:
        return [
            BranchLogits(
                logits[list(branch.next_tokens)].tolist(),
                logits.double().logsumexp(dim=0).item() if branch.whole_vocabulary else None,
                int(logits.argmax()) if branch.generates else None,
            )
            for logits, branch in zip(outputs, branches, strict=True)
        ]

    def _forward(self, tokens: Tokens, **options: Any) -> tuple[Tensor, Any]:
        output = self._model(input_ids=torch.tensor([tokens], device=self._model.device), logits_to_keep=1, **options)
        return output.logits[0, -1].to("cpu", torch.float32, copy=True), output.get("cache")

    @computing()
    def _resumes_correctly(self, dtype: torch.dtype) -> bool:
        """Some models resume from their cache only one token at a time, and are wrong in silence for more."""
        tokens = tuple(range(10, 20))
        whole, _ = self._forward(tokens, use_cache=False)
        try:
            _, cache = self._forward(tokens[:-2], use_cache=True)
            resumed, _ = self._forward(tokens[-2:], use_cache=True, cache=copy.deepcopy(cache))
        except Exception:  # Whatever the reason, the plain pass above has shown that it can do the job.
            return False
        tolerance = 2e-5 if dtype == torch.float32 else 0.05
        return bool((whole - resumed).norm() <= tolerance * whole.norm())


def _tensor_bytes(value: object, counted: set[int]) -> int:
    """The memory behind every tensor that `value` holds, however its class arranges them."""
    if id(value) in counted or isinstance(value, type):
        return 0
    counted.add(id(value))
    if isinstance(value, Tensor):
        return value.untyped_storage().nbytes()
    if isinstance(value, list | tuple):
        return sum(_tensor_bytes(item, counted) for item in value)
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sum(_tensor_bytes(item, counted) for item in fields.values())
