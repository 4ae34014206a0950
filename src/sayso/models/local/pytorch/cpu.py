"""Fast float32 on a CPU: matrix products with the weights on the left, and a C runtime that keeps out of their way."""

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# The kernels are much slower on the rows left over after a multiple of this.
ROW_MULTIPLE = 8
# A widened tile is used while it is still in the processor's cache.
_TILE_ELEMENTS = 2**20
_FEW_ROWS = 64


class CpuLinear(nn.Module):
    """The weights stay as narrow as they come. Widening is exact, so this gives what a float32 copy of them would."""

    def __init__(self, weight: Tensor, bias: Tensor | None, scratch: Tensor) -> None:
        super().__init__()
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach().float()
        tiles = math.ceil(weight.numel() / len(scratch))
        tile_rows = min(math.ceil(len(weight) / tiles), len(scratch) // weight.shape[1])
        self._tiles = [(tile, scratch[: tile.numel()].view(tile.shape)) for tile in self.weight.split(tile_rows)]

    def forward(self, inputs: Tensor) -> Tensor:
        columns = inputs.reshape(-1, inputs.shape[-1]).T
        outputs = columns.new_empty(len(self.weight), columns.shape[1])
        row = 0
        for tile, widened in self._tiles:
            weights = tile if tile.dtype == torch.float32 else widened.copy_(tile)
            torch.mm(weights, columns, out=outputs[row : row + len(tile)])
            row += len(tile)
        if self.bias is not None:
            outputs += self.bias[:, None]
        return outputs.T.view(*inputs.shape[:-1], len(outputs))


class CpuEmbedding(nn.Module):
    """Widens only the rows that are looked up, so the rest of the table need never leave its file."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.weight[tokens].float()


class ShortInputLinear(nn.Module):
    """A float32 layer that gets few rows as often as many, as an embedder's do. Safe to share between threads."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        if len(rows) > _FEW_ROWS:
            return nn.functional.linear(inputs, self.weight, self.bias)
        columns = self.weight @ nn.functional.pad(rows, (0, 0, 0, -len(rows) % ROW_MULTIPLE)).T
        outputs = columns.T[: len(rows)].contiguous().view(*inputs.shape[:-1], -1)
        return outputs if self.bias is None else outputs.add_(self.bias)


def has_int8_kernel() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"))


def has_bfloat16_kernel() -> bool:
    """On x86 or on Arm. torch reaches those instructions through oneDNN, which not every build has."""
    capabilities = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(capabilities.get, ("avx512_bf16", "amx_bf16", "bf16")))


def swap_linears(model: nn.Module, swap: Callable[[nn.Linear], nn.Module]) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, swap(child))


def new_scratch() -> Tensor:
    return torch.empty(_TILE_ELEMENTS)


def compute_in_float32(model: nn.Module, decoder: Any) -> None:
    """Swap the linear layers and embeddings of `decoder`, and widen the rest of `model`. It is then for one thread."""
    scratch = new_scratch()
    swap_linears(decoder, lambda linear: CpuLinear(linear.weight, linear.bias, scratch))
    if type(embeddings := decoder.get_input_embeddings()) is nn.Embedding:  # A subclass does more than look up.
        decoder.set_input_embeddings(CpuEmbedding(embeddings.weight))
    for parameter in model.parameters():
        parameter.data = parameter.data.float()


_SOFT_PAUSE = 1
# Just under the largest block that glibc will ever take from its heap.
_LARGE_BLOCK_BYTES = 31 * 2**20


def release_helper_threads() -> None:
    """For a thread that has run torch, before it leaves the work to another.

    OpenMP keeps a team of helpers for each such thread. Once they outnumber the cores, GNU OpenMP puts even the team
    at work to sleep between any two operations. A released team comes back when it is needed.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)


def keep_freed_memory() -> None:
    """Each layer frees what the next needs. glibc keeps that much at hand only once it has seen a block so large."""
    torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)
