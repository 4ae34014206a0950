"""A linear map in int8, and its kernels. Each maps rows of uint8 to `rows @ weights.T * steps + offsets`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sayso.models.local.pytorch.cpu import CpuLinear
from sayso.models.local.pytorch.int8.rounding import Rounded, rotate

Product = Callable[[Tensor], Tensor]

# oneDNN wants to know a likely number of rows before it lays the weights out.
_USUAL_ROWS = 128
_FLOAT_OUTPUT: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")


def has_fast_kernel() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"))


def make_product(weights: Tensor, steps: Tensor, offsets: Tensor, scratch: Tensor) -> Product:
    if not has_fast_kernel():
        return widened_product(weights, steps, offsets, scratch)
    has_dot_product = any(torch.cpu.get_capabilities().get(name) for name in ("avx_vnni", "avx512_vnni"))
    return (matrix_product if has_dot_product else convolution_product)(weights, steps, offsets)


def matrix_product(weights: Tensor, steps: Tensor, offsets: Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weights, [_USUAL_ROWS, weights.shape[1]])
    operands = (1.0, 0, packed, steps, torch.zeros(len(steps), dtype=torch.int32), offsets, *_FLOAT_OUTPUT)
    return lambda rows: torch.ops.onednn.qlinear_pointwise.default(rows, *operands)


def convolution_product(weights: Tensor, steps: Tensor, offsets: Tensor) -> Product:
    """Without VNNI, oneDNN's matrix product lays the weights out again on each call. A 1x1 convolution does not."""
    outputs, inputs = weights.shape
    geometry = ([1, 1], [0, 0], [1, 1], 1)
    packed = torch.ops.onednn.qconv_prepack(
        weights[:, :, None, None], steps, 1.0, 0, *geometry, [1, inputs, 1, _USUAL_ROWS]
    )
    operands = (1.0, 0, packed, steps, torch.zeros(outputs, dtype=torch.int64), offsets, *geometry, *_FLOAT_OUTPUT)

    def product(rows: Tensor) -> Tensor:
        count = rows.shape[1]
        picture = rows.as_strided((1, inputs, 1, count), (count * inputs, 1, count * inputs, inputs))
        convolved: Tensor = torch.ops.onednn.qconv_pointwise.default(picture, *operands)
        return convolved.as_strided((1, count, outputs), (count * outputs, outputs, 1))

    return product


def widened_product(weights: Tensor, steps: Tensor, offsets: Tensor, scratch: Tensor) -> Product:
    """No faster than float32, but it lets a folder that was fitted in int8 answer on any CPU."""
    linear = CpuLinear(weights, None, scratch)
    return lambda rows: torch.addcmul(offsets, linear(rows.float()), steps)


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
