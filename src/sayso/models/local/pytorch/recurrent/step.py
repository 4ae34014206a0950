"""The recurrent layers' part of a packed step: each node goes on from where its parent ended."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import StepAbandonedError
from sayso.models.local.pytorch.int8.kernels import torchs_threads
from sayso.models.local.pytorch.recurrent import kernels

StateKey = tuple[int, Literal["convolution", "scan"]]


class RecurrentStates(dict[StateKey, Tensor]):
    """A hybrid model's snapshot: by layer, the state of its scan and the last inputs of its convolution."""

    @property
    def nbytes(self) -> int:
        return sum(state.nbytes for state in self.values())


class RecurrentStep:
    """Its tensors are in float32, and have the step's rows along their first axis. Padding rows give zeros."""

    def __init__(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> None:
        ends = list(accumulate(len(node.tokens) for node in nodes))
        self._rows = {node: slice(end - len(node.tokens), end) for node, end in zip(nodes, ends, strict=True)}
        self._padding = slice(ends[-1], None)
        self._abandoned = abandoned
        self.snapshots = {node: RecurrentStates() for node in nodes if node.goes_on}

    def convolve(self, layer: int, inputs: Tensor, weights: Tensor, bias: Tensor, has_silu: bool) -> Tensor:
        key: StateKey = layer, "convolution"
        outputs = self._new_outputs(inputs)
        for node, rows, before in self._nodes(key, inputs.new_zeros(len(weights) - 1, inputs.shape[1])):
            window = torch.cat([before, inputs[rows]])
            with torchs_threads():
                kernels.convolve(window.numpy(), weights.numpy(), bias.numpy(), has_silu, outputs[rows].numpy())
            if node in self.snapshots:
                self.snapshots[node][key] = window[len(node.tokens) :].clone()
        return outputs

    def scan(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor, gates: Tensor) -> Tensor:
        """See `kernels.scan`. Here the values and the result have the shape (rows, heads, value size)."""
        key: StateKey = layer, "scan"
        value_size = values.shape[2]
        values = pad(values, (0, -value_size % kernels.STRIP_COLUMNS)).unflatten(2, (-1, kernels.STRIP_COLUMNS))
        operands = [each.contiguous().numpy() for each in (queries, keys, values, gates)]
        blank = values.new_zeros(*values.shape[1:3], keys.shape[2], kernels.STRIP_COLUMNS)
        outputs, discarded = self._new_outputs(values), torch.empty_like(blank)
        for node, rows, before in self._nodes(key, blank):
            after = discarded
            if node in self.snapshots:
                after = self.snapshots[node][key] = torch.empty_like(blank)
            with torchs_threads():
                kernels.scan(*(each[rows] for each in operands), before.numpy(), after.numpy(), outputs[rows].numpy())
        return outputs.flatten(2)[:, :, :value_size]

    def _nodes(self, key: StateKey, blank: Tensor) -> Iterator[tuple[Node, slice, Tensor]]:
        """Each node, its rows, and its parent's state, which is `blank` where a prompt begins."""
        if self._abandoned():
            raise StepAbandonedError
        for node, rows in self._rows.items():
            if node.parent is None or not node.start:
                yield node, rows, blank
            else:
                yield node, rows, self.snapshots.get(node.parent, node.parent.snapshot)[key]

    def _new_outputs(self, like: Tensor) -> Tensor:
        outputs = like.new_empty(like.shape)
        outputs[self._padding] = 0
        return outputs
