"""Swaps a float32 model's large linear layers for int8 ones."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.utils.tqdm import tqdm
from torch import Tensor, nn

from sayso.local.cpu_linear import CpuLinear, new_scratch
from sayso.local.encoding import ChatEncoder
from sayso.local.int8.projection import Int8Projection
from sayso.local.int8.rounding import Rounded, round_weights
from sayso.local.int8.sample import SAMPLE
from sayso.local.int8.storage import stored_tensors
from sayso.local.packed import PackedRunner
from sayso.local.trie import Node, Tokens

# The layers of a group take the same input, so it is rounded once. Routers and experts are in none.
_GROUPS = (
    ("q_proj", "k_proj", "v_proj"),
    ("qkv_proj",),
    ("o_proj",),
    ("gate_proj", "up_proj"),
    ("gate_up_proj",),
    ("down_proj",),
    ("input_linear",),
    ("output_linear",),
)
# Most heads park their attention on a prompt's first tokens, so an error there is an error everywhere.
_OPENING_TOKENS = 24
# An error in the later layers hardly moves an answer.
_SENSITIVE_SHARE = 0.6


@dataclass(frozen=True)
class _Group:
    layer: int
    path: str
    parent: nn.Module
    names: tuple[str, ...]

    def linears(self) -> list[CpuLinear]:
        return [getattr(self.parent, name) for name in self.names]

    def tensor_names(self) -> list[str]:
        return [f"{self.layer}.{self.path}.{self.names[0]}.{field}" for field in Rounded._fields]


@torch.inference_mode()
def compute_in_int8(model: Any, folder: Path, encoder: ChatEncoder, depth: int | None) -> Node:
    """Converts the first `depth` layers, or all. Returns the usual opening of a prompt, computed in float32."""
    read = stored_tensors(folder, lambda: _convert(model, encoder.sample_tokens(SAMPLE)))
    scratch = new_scratch()
    for group in _groups(model.get_decoder().layers[:depth]):
        projection = Int8Projection(Rounded(*read(group.tensor_names())), scratch)
        if len(group.names) == 1:
            setattr(group.parent, group.names[0], projection)
            continue
        shared = _Shared(projection, [len(linear.weight) for linear in group.linears()])
        for index, name in enumerate(group.names):
            setattr(group.parent, name, _Part(shared, index))
    tokens, memory = read(["opening.tokens", "opening.memory"])
    return Node(tuple(tokens.tolist()), memory=memory)


def _groups(layers: Sequence[nn.Module]) -> Iterator[_Group]:
    for index, layer in enumerate(layers):
        for path, parent in list(layer.named_modules()):
            for names in _GROUPS:
                if all(isinstance(getattr(parent, name, None), CpuLinear) for name in names):
                    yield _Group(index, path, parent, names)


def _convert(model: Any, sample: Tokens) -> dict[str, Tensor]:
    """Each group is rounded as the sample passes through it, in float32."""
    runner = PackedRunner(model, torch.float32, None)
    opening = Node(sample[:_OPENING_TOKENS], Node(()))
    rest = Node(sample[_OPENING_TOKENS:], opening, opening.end)
    opening.memory = runner.run([opening], abandoned=lambda: False)[0].memory
    tensors = {"opening.tokens": torch.tensor(opening.tokens), "opening.memory": opening.memory}
    layers = model.get_decoder().layers

    def round_group(group: _Group, module: nn.Module, inputs: tuple[Tensor]) -> None:
        linears = group.linears()
        weight = torch.cat([linear.weight for linear in linears]) if len(linears) > 1 else linears[0].weight
        bias = torch.cat([torch.zeros(len(each.weight)) if each.bias is None else each.bias for each in linears])
        careful = group.layer < _SENSITIVE_SHARE * len(layers)
        rounded = round_weights(weight, bias, inputs[0][0, : len(rest.tokens)].contiguous(), careful)
        tensors.update(zip(group.tensor_names(), rounded, strict=True))
        progress.update()

    groups = list(_groups(layers))
    progress = tqdm(desc="Making int8 weights, once", total=len(groups), disable=None, leave=False)
    with progress, ExitStack() as hooks:
        for group in groups:
            hooks.enter_context(group.linears()[0].register_forward_pre_hook(partial(round_group, group)))
        runner.run([rest], abandoned=lambda: False)
    return tensors


class _Shared:
    """One product for several layers. The first to be called runs it, and each takes its own columns."""

    def __init__(self, projection: Int8Projection, widths: list[int]) -> None:
        self._projection = projection
        self._widths = widths
        self._inputs: Tensor | None = None
        self._untaken: dict[int, Tensor] = {}

    def take(self, index: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs:
            self._untaken = dict(enumerate(self._projection(inputs).split(self._widths, dim=-1)))
        columns = self._untaken.pop(index)
        self._inputs = inputs if self._untaken else None
        return columns


class _Part(nn.Module):
    def __init__(self, shared: _Shared, index: int) -> None:
        super().__init__()
        self._take = partial(shared.take, index)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._take(inputs)
