"""Hidden states from part of the way through a model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn


class LayerOutputs:
    """Records the output of each of `layers`. The hooks know only this, so no cycle keeps a closed model in memory."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self._outputs: dict[int, Tensor] = {}
        for index, layer in enumerate(layers):
            layer.register_forward_hook(partial(self._record, index))

    def take(self) -> list[Tensor]:
        """Those of the last pass, each in the shape (rows, hidden size). Padding rows come last."""
        outputs, self._outputs = self._outputs, {}
        return list(outputs.values())

    def put(self, outputs: Sequence[Tensor]) -> None:
        """For a pass that calls no hooks."""
        self._outputs = dict(enumerate(outputs))

    def _record(self, index: int, layer: nn.Module, inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        self._outputs[index] = hidden[0].clone()  # The next layer may add to it in place.
