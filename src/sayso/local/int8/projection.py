"""One linear map in int8: each token is rounded on its way in, and scaled back on its way out."""

import torch
from torch import Tensor, nn

from sayso.local.int8.kernels import make_product
from sayso.local.int8.rotation import rotate
from sayso.local.int8.rounding import Rounded

_LARGEST = 127
# The kernels take unsigned inputs.
_ZERO = 128
# In float32 this has no bits for a fraction, so adding it rounds a number and leaves it in the lowest byte.
_ROUNDER = 1.5 * 2**23


class Int8Projection(nn.Module):
    """Each token is scaled by its own peak, so no row affects another."""

    def __init__(self, rounded: Rounded, scratch: Tensor) -> None:
        super().__init__()
        self._gains, self._shifts, self._bias = rounded.gains, rounded.shifts, rounded.bias
        self._widths = rounded.widths.tolist()
        # A whole row of it, since torch does not vectorise a sum with two operands that repeat along a row.
        self._rounder = torch.full_like(rounded.gains, _ROUNDER + _ZERO)
        steps = rounded.steps / _LARGEST
        self._product = make_product(rounded.weights, steps, -_ZERO * rounded.sums * steps, scratch)

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes (1, rows, channels)."""
        centred = torch.addcmul(self._shifts, inputs, self._gains)
        rows = rotate(centred, *self._widths)
        peaks = torch.abs(rows, out=centred).amax(dim=2, keepdim=True)
        torch.addcdiv(self._rounder, rows, peaks, value=_LARGEST, out=rows)
        outputs = self._product(rows.view(torch.int32).to(torch.uint8))
        return torch.addcmul(self._bias, outputs, peaks, out=outputs)
