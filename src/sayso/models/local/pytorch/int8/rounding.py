"""Rounds a linear map's weights to int8, so that it changes least on inputs like those of a sample."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

# The text on which a model's channels are measured. It was written for this, and is in no data set.
SAMPLE_TEXT = """\
Text: My parcel #88213 was due on 3 March and still has not come. I paid $45.90 for express delivery! \
The river rose overnight, and the council closed two bridges while engineers inspected them. \
{"tool": "delete_file", "path": "/home/notes.txt"} Das Essen war gut, aber der Service war langsam. \
lol thx, c u later :) A tender, slow and rather lovely novel.

Question: How does the writer feel about what happened?
Options:
- calm: No complaint at all
- annoyed: Wants something put right"""

# In a narrower layer, more than the least rotation would cost too large a share of the work.
_WIDE_LAYER = 2048


def rotation_widths(channels: int, careful: bool) -> tuple[int, int]:
    """How many neighbouring channels are mixed, and then how many of those blocks."""
    if not careful or channels < _WIDE_LAYER:
        return math.gcd(channels, 32), 1
    within = math.gcd(channels, 64)
    return within, math.gcd(channels // within, 32)


def rotate(rows: Tensor, within: int, across: int) -> Tensor:
    """A Hadamard rotation spreads an outlier channel over many. Done to both sides, it leaves a product as it was."""
    blocks = rows.reshape(-1, within) @ _hadamard(within)
    if across > 1:
        groups = blocks.view(-1, across, within)
        blocks = torch.bmm(_hadamard(across).expand(len(groups), -1, -1), groups)
    return blocks.view(rows.shape)


@cache
def _hadamard(width: int) -> Tensor:
    if width == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(width // 2)) / math.sqrt(2)


# Rounding and its correction may each add a half to both weights of a pair, whose sum must stay within 128.
_LARGEST = 126
# Weights are rounded a few rows at a time, which stay in the processor's cache.
_CHUNK_ELEMENTS = 2**20
_SLICES = 16
# Other text is only partly like the sample. The larger this is, the less the sample is trusted.
_DAMPING = 0.5


class Rounded(NamedTuple):
    """The map is `x -> rotate(x * gains + shifts, *widths) @ (weights * steps).T + bias`. `sums` are by row."""

    gains: Tensor
    shifts: Tensor
    widths: Tensor
    weights: Tensor
    steps: Tensor
    sums: Tensor
    bias: Tensor


def round_linears(linears: Sequence[Any], sample: Tensor, careful: bool) -> Rounded:
    """Layers that take the same input become one map, whose outputs are theirs in turn."""
    weight = torch.cat([linear.weight for linear in linears]) if len(linears) > 1 else linears[0].weight
    bias = torch.cat([torch.zeros(len(each.weight)) if each.bias is None else each.bias for each in linears])
    return round_weights(weight, bias, sample, careful)


def round_weights(weight: Tensor, bias: Tensor, sample: Tensor, careful: bool) -> Rounded:
    """`sample` has an input in each row. Being `careful` loses less, and takes longer both now and on each use."""
    chunks = weight.split(max(1, _CHUNK_ELEMENTS // weight.shape[1]))
    power = torch.stack([chunk.float().square().sum(dim=0) for chunk in chunks]).sum(dim=0) / len(weight)
    variance, mean = torch.var_mean(sample, dim=0)
    # As in SmoothQuant: rounding loses least when a channel has the same scale in the weights as in the inputs.
    gains = (_with_floor(power) / _with_floor(variance)) ** 0.25
    # Random signs keep a pattern that is common to a block's channels from piling up in one of them.
    gains *= torch.randint(2, gains.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    widths = rotation_widths(len(gains), careful)
    to_integers = _Corrector(rotate((sample - mean) * gains, *widths)) if careful else torch.round

    def round_chunk(chunk: Tensor) -> tuple[Tensor, ...]:
        rotated = rotate(chunk / gains, *widths)
        # Without VNNI, x86 adds each two neighbouring products in 16 bits, so the sum of their weights must fit too.
        pairs = rotated[:, ::2] + rotated[:, 1::2]
        steps = torch.maximum(rotated.abs().amax(dim=1), pairs.abs_().amax(dim=1)).clamp_min_(1e-20) / _LARGEST
        integers = to_integers(rotated.div_(steps[:, None]))
        return integers.to(torch.int8), steps, integers.sum(dim=1), chunk @ mean

    rounded_chunks = [round_chunk(chunk.float()) for chunk in chunks]
    weights, steps, sums, of_mean = map(torch.cat, zip(*rounded_chunks, strict=True))
    return Rounded(gains, -mean * gains, torch.tensor(widths), weights, steps, sums, of_mean + bias)


def _with_floor(power: Tensor) -> Tensor:
    """A channel that is silent on the sample may not be on other text."""
    return power + 0.1 * power.median() + 1e-12


class _Corrector:
    """Rounds a slice of the channels at a time, and nudges each to undo what those before did to the sample's outputs.

    The nudge is this slice's share of the ridge regression of that error on all the channels that are still to come.
    """

    def __init__(self, sample: Tensor) -> None:
        tokens, channels = sample.shape
        sample = normalize(sample) * channels**0.5
        self._slices = [each.contiguous() for each in sample.chunk(_SLICES, dim=1)]
        still_to_come, self._nudges = _DAMPING * tokens * torch.eye(tokens), list[Tensor]()
        for inputs in reversed(self._slices):
            still_to_come += inputs @ inputs.T
            self._nudges.insert(0, torch.cholesky_solve(inputs, torch.linalg.cholesky_ex(still_to_come).L))

    def __call__(self, weights: Tensor) -> Tensor:
        error, integers = weights.new_zeros(len(weights), len(self._slices[0])), []
        for exact, inputs, nudge in zip(weights.chunk(_SLICES, dim=1), self._slices, self._nudges, strict=True):
            integers.append((exact - (error @ nudge).clamp_(-0.5, 0.5)).round_())
            error.addmm_(integers[-1] - exact, inputs.T)
        return torch.cat(integers, dim=1)
