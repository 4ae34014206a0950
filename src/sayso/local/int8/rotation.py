"""Hadamard rotations. They spread a loud channel over many, and done to both sides, leave a product as it was."""

import math
from functools import cache

import torch
from torch import Tensor

# In a narrower layer, more than the least rotation would cost too large a share of the work.
_WIDE_LAYER = 2048


def rotation_widths(channels: int, careful: bool) -> tuple[int, int]:
    """How many neighbouring channels are mixed, and then how many of those blocks."""
    if not careful or channels < _WIDE_LAYER:
        return math.gcd(channels, 32), 1
    within = math.gcd(channels, 64)
    return within, math.gcd(channels // within, 32)


def rotate(rows: Tensor, within: int, across: int) -> Tensor:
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
