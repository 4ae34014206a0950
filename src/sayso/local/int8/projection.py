"""One linear map in int8: how its weights are rounded, and how each token is rounded on its way in."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sayso.local.int8.kernels import make_product

# A wider rotation loses less, and costs a smaller share of the work in a wider layer.
_WIDE_LAYER = 2048
_LARGEST = 127
# The kernels take unsigned inputs.
_ZERO = 128
# In float32 this has no bits for a fraction, so adding it rounds a number and leaves it in the lowest byte.
_ROUNDER = 1.5 * 2**23
# Weights are rounded a few rows at a time, which stay in the processor's cache.
_CHUNK_ELEMENTS = 2**19


class Rounded(NamedTuple):
    """The map is `x -> rotate(x * gains + shifts) @ (weights * steps).T + bias`."""

    gains: Tensor
    shifts: Tensor
    weights: Tensor
    steps: Tensor
    sums: Tensor
    bias: Tensor


def round_weights(weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Rounded:
    """`mean` and `variance` are those of each input channel, on a sample of text."""
    chunks = weight.split(max(1, _CHUNK_ELEMENTS // weight.shape[1]))
    power = torch.stack([chunk.float().square().sum(dim=0) for chunk in chunks]).sum(dim=0) / len(weight)
    # Rounding loses least when a channel is as loud in the weights as in the inputs.
    gains = (_with_floor(power) / _with_floor(variance)) ** 0.25
    # Random signs keep a pattern that is common to a block's channels from piling up in one of them.
    gains *= torch.randint(2, gains.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    weights, steps, sums, of_mean = zip(*(_round_chunk(chunk.float(), gains, mean) for chunk in chunks), strict=True)
    return Rounded(
        gains, -mean * gains, torch.cat(weights), torch.cat(steps), torch.cat(sums), torch.cat(of_mean) + bias
    )


def _round_chunk(chunk: Tensor, gains: Tensor, mean: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rotated = _rotate(chunk / gains)
    # Without VNNI, x86 adds each two neighbouring products in 16 bits, so the sum of their weights must fit too.
    pairs = rotated[:, ::2] + rotated[:, 1::2]
    steps = torch.maximum(rotated.abs().amax(dim=1), pairs.abs_().amax(dim=1)).clamp_min_(1e-20) / _LARGEST
    rounded = rotated.div_(steps[:, None]).round_()
    return rounded.to(torch.int8), steps, rounded.sum(dim=1), chunk @ mean


def _with_floor(power: Tensor) -> Tensor:
    """A channel that is silent on the sample may not be on other text."""
    return power + 0.1 * power.median() + 1e-12


class Int8Projection(nn.Module):
    """Each token is scaled by its own peak, so no row affects another."""

    def __init__(self, rounded: Rounded, scratch: Tensor) -> None:
        super().__init__()
        self._gains, self._shifts, self._bias = rounded.gains, rounded.shifts, rounded.bias
        # A whole row of it, since torch does not vectorise a sum with two operands that repeat along a row.
        self._rounder = torch.full_like(rounded.gains, _ROUNDER + _ZERO)
        steps = rounded.steps / _LARGEST
        self._product = make_product(rounded.weights, steps, -_ZERO * rounded.sums * steps, scratch)

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes (1, rows, channels)."""
        centred = torch.addcmul(self._shifts, inputs, self._gains)
        rows = _rotate(centred)
        peaks = torch.abs(rows, out=centred).amax(dim=2, keepdim=True)
        torch.addcdiv(self._rounder, rows, peaks, value=_LARGEST, out=rows)
        outputs = self._product(rows.view(torch.int32).to(torch.uint8))
        return torch.addcmul(self._bias, outputs, peaks, out=outputs)


def _rotate(rows: Tensor) -> Tensor:
    """Spreads a loud channel over its block. Done to both sides, it leaves their product as it was."""
    width = math.gcd(rows.shape[-1], 64 if rows.shape[-1] >= _WIDE_LAYER else 32)
    return (rows.reshape(-1, width) @ _hadamard(width)).view(rows.shape)


@cache
def _hadamard(width: int) -> Tensor:
    if width == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(width // 2)) / math.sqrt(2)
