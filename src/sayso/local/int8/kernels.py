"""The integer product. Every kernel maps rows of uint8 to `rows @ weights.T * steps + offsets`, in float32."""

from collections.abc import Callable

import torch
from torch import Tensor

from sayso.local.cpu_linear import CpuLinear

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
