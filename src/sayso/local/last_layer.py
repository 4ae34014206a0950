"""Nothing reads the last layer's output except at a node's last token, so most of that layer can be left out."""

from typing import Any

import torch
from torch import Tensor, nn

# What follows attention, and treats each row by itself.
_ROW_BY_ROW = ("self_attn.o_proj", "mlp", "shared_mlp", "block_sparse_moe")


class LastLayer:
    """Those parts of `layer` compute only `rows`, and give zeros for the others."""

    def __init__(self, layer: nn.Module) -> None:
        self.rows = torch.empty(0)
        self._all_rows = 0
        for name, module in layer.named_modules():
            if name in _ROW_BY_ROW:
                module.register_forward_pre_hook(self._pick)
                module.register_forward_hook(self._put_back)

    def _pick(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        self._all_rows = inputs[0].shape[1]
        return inputs[0][:, self.rows]

    def _put_back(self, module: nn.Module, inputs: Any, output: Tensor | tuple[Tensor, ...]) -> Any:
        picked = output[0] if isinstance(output, tuple) else output
        whole = picked.new_zeros(1, self._all_rows, picked.shape[2])
        whole[:, self.rows] = picked
        return (whole, *output[1:]) if isinstance(output, tuple) else whole
