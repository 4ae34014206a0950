"""A linear map in int8, and its kernels. Each maps rows of uint8 to `rows @ weights.T * steps + offsets`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sayso.models.local.pytorch.cpu import CpuLinear, has_int8_kernel
from sayso.models.local.pytorch.int8 import kernels
from sayso.models.local.pytorch.int8.packing import USUAL_ROWS, pack
from sayso.models.local.pytorch.int8.rounding import Rounded

Product = Callable[[Tensor], Tensor]

_FLOAT_OUTPUT: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")


def make_product(weights: Tensor, steps: Tensor, offsets: Tensor, scratch: Tensor) -> Product:
    if not has_int8_kernel():
        return widened_product(weights, steps, offsets, scratch)
    # With AVX-512, it is the convolution that lays its weights out again, for some numbers of rows.
    is_beyond_avx2 = any(torch.cpu.get_capabilities().get(name) for name in ("avx_vnni", "avx512_bw"))
    return (matrix_product if is_beyond_avx2 else convolution_product)(weights, steps, offsets)


def matrix_product(weights: Tensor, steps: Tensor, offsets: Tensor) -> Product:
    operands = (1.0, 0, pack(weights), steps, torch.zeros(len(steps), dtype=torch.int32), offsets, *_FLOAT_OUTPUT)
    return lambda rows: torch.ops.onednn.qlinear_pointwise.default(rows, *operands)


def convolution_product(weights: Tensor, steps: Tensor, offsets: Tensor) -> Product:
    """On plain AVX2, oneDNN's matrix product lays the weights out again on each call. A 1x1 convolution does not."""
    outputs, inputs = weights.shape
    geometry = ([1, 1], [0, 0], [1, 1], 1)
    packed = torch.ops.onednn.qconv_prepack(
        weights[:, :, None, None], steps, 1.0, 0, *geometry, [1, inputs, 1, USUAL_ROWS]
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


class Int8Projection(nn.Module):
    """Each token is scaled by its own peak, so no row affects another. It can take over an RMS `norm` before it."""

    def __init__(self, rounded: Rounded, scratch: Tensor, norm: Any = None) -> None:
        super().__init__()
        self.bias = rounded.bias
        self._is_normed = norm is not None
        norm_gains, self._epsilon = (1.0, 0.0) if norm is None else _gains_and_epsilon(norm)
        gains = rounded.gains * norm_gains
        self._scaling = gains.numpy(), rounded.shifts.numpy(), int(rounded.widths.prod())
        steps = rounded.steps / kernels.LARGEST
        self._product = make_product(rounded.weights, steps, -kernels.ZERO * rounded.sums * steps, scratch)

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes (1, rows, channels)."""
        return self._scaled(*self.unscaled(inputs))

    def unscaled(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The products and each row's peak. The output is `products * peaks + bias`."""
        rows = inputs[0].contiguous().numpy()
        return self._multiply(kernels.round_rows, rows, self._is_normed, self._epsilon)

    def after_gate(self, products: Tensor, peaks: Tensor, bias: Tensor) -> Tensor:
        """Takes the unscaled gates and values of a SwiGLU."""
        return self._after(kernels.gate_and_round_rows, products, peaks, bias)

    def after_gelu(self, products: Tensor, peaks: Tensor, bias: Tensor) -> Tensor:
        """Takes the unscaled inputs of a GELU."""
        return self._after(kernels.gelu_and_round_rows, products, peaks, bias)

    def _after(self, kernel: Callable[..., None], products: Tensor, peaks: Tensor, bias: Tensor) -> Tensor:
        return self._scaled(*self._multiply(kernel, products[0].numpy(), peaks.view(-1).numpy(), bias.numpy()))

    def _multiply(self, kernel: Callable[..., None], rows: kernels.Floats, *operands: object) -> tuple[Tensor, Tensor]:
        rounded = torch.empty(1, len(rows), len(self._scaling[0]), dtype=torch.uint8)
        peaks = torch.empty(1, len(rows), 1)
        with kernels.torchs_threads():
            kernel(rows, *operands, *self._scaling, rounded[0].numpy(), peaks.view(-1).numpy())
        return self._product(rounded), peaks

    def _scaled(self, products: Tensor, peaks: Tensor) -> Tensor:
        return torch.addcmul(self.bias, products, peaks, out=products)


def _gains_and_epsilon(norm: Any) -> tuple[Tensor, float]:
    if type(norm).__name__ == "Qwen3_5RMSNorm":  # Its weights are centred on zero.
        return 1 + norm.weight.detach(), float(norm.eps)
    return norm.weight.detach(), float(norm.variance_epsilon)


class Int8SwiGlu(nn.Module):
    """A gated MLP, whose wide rows go straight from one product's output to the next one's input."""

    def __init__(self, gate_and_up: Int8Projection, down: Int8Projection) -> None:
        super().__init__()
        self._gate_and_up, self._down = gate_and_up, down

    def forward(self, inputs: Tensor) -> Tensor:
        return self._down.after_gate(*self._gate_and_up.unscaled(inputs), self._gate_and_up.bias)
