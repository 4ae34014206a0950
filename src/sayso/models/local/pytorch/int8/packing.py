"""Lays int8 weights out for oneDNN's matrix product.

oneDNN does that a byte at a time, which would be most of a start. So it lays out only the first matrix of each shape.
If a plain transposition gives the very same bytes, the others are transposed into copies of that first one.
"""

import ctypes
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# oneDNN wants to know a likely number of rows before it lays the weights out.
USUAL_ROWS = 128
_BLOCK = 64

_templates: WeakValueDictionary[torch.Size, Tensor] = WeakValueDictionary()


def pack(weights: Tensor) -> Tensor:
    """Only for inputs whose zero point is 0, since the sums that it would multiply are left as in the template."""
    if (template := _templates.get(weights.shape)) is not None:
        copy = template.clone()
        blocks = _in_blocks(weights)
        _memory(copy)[: blocks.size].reshape(blocks.shape)[:] = blocks
        return copy
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weights, [USUAL_ROWS, weights.shape[1]])
    if not any(side % _BLOCK for side in weights.shape):
        blocks = _in_blocks(weights)
        if np.array_equal(_memory(packed)[: blocks.size], blocks.ravel()):
            _templates[weights.shape] = packed
    return packed


def _in_blocks(weights: Tensor) -> NDArray[np.int32]:
    """Within a block of outputs, each has four of its weights in turn."""
    fours = weights.contiguous().numpy().view(np.int32)
    return fours.reshape(-1, _BLOCK, fours.shape[1]).transpose(0, 2, 1)


def _memory(packed: Tensor) -> NDArray[np.int32]:
    words = ctypes.c_int32 * (torch.ops.mkldnn._nbytes(packed) // 4)
    return np.frombuffer(words.from_address(torch.ops.mkldnn.data_ptr(packed)), np.int32)
