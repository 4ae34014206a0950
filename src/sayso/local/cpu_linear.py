"""Float32 matrix products on a CPU, from weights that stay in the 16 bits that their checkpoint has."""

import torch
from torch import Tensor, nn

# The kernels are much slower on the rows left over after a multiple of this.
ROW_MULTIPLE = 8
# A widened tile is used while it is still in the processor's cache.
_TILE_ELEMENTS = 2**22


class CpuLinear(nn.Module):
    """Widening is exact, so this gives what a float32 copy of the weights would, in half the memory."""

    def __init__(self, linear: nn.Linear, scratch: Tensor) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = None if linear.bias is None else linear.bias.detach().float()[:, None]
        tile_rows = max(1, len(scratch) // linear.in_features)
        self._tiles = [
            (tile, scratch[: tile.numel()].view(tile.shape)) for tile in linear.weight.detach().split(tile_rows)
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        # With the weights on the left, the product for a short step is up to half as fast again.
        columns = inputs.reshape(-1, inputs.shape[-1]).T
        outputs = columns.new_empty(len(self.weight), columns.shape[1])
        row = 0
        for tile, widened in self._tiles:
            weights = tile if tile.dtype == torch.float32 else widened.copy_(tile)
            torch.mm(weights, columns, out=outputs[row : row + len(tile)])
            row += len(tile)
        if self.bias is not None:
            outputs += self.bias
        return outputs.T.view(*inputs.shape[:-1], len(outputs))


def compute_in_float32(model: nn.Module, decoder: nn.Module) -> None:
    """Swap the linear layers of `decoder`, and widen the rest of `model`. One thread at a time may then run it."""
    scratch = torch.empty(_TILE_ELEMENTS)
    for parent in list(decoder.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, CpuLinear(child, scratch))
    for module in model.modules():
        for parameter in () if isinstance(module, CpuLinear) else module.parameters(recurse=False):
            parameter.data = parameter.data.float()
