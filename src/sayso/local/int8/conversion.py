"""Swaps a float32 model's large linear layers for int8 ones."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sayso.local.cpu_linear import CpuLinear, new_scratch
from sayso.local.encoding import ChatEncoder
from sayso.local.int8.projection import Int8Projection, Rounded, round_weights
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


@torch.inference_mode()
def compute_in_int8(model: Any, folder: Path, encoder: ChatEncoder, depth: int | None) -> Node:
    """Converts the first `depth` layers, or all. Returns the usual opening of a prompt, computed in float32."""
    read = stored_tensors(folder, lambda: _convert(model, encoder.sample_tokens(SAMPLE)))
    scratch = new_scratch()
    for key, parent, names in _groups(model.get_decoder().layers[:depth]):
        rounded = Rounded(*read([f"{key}.{field}" for field in Rounded._fields]))
        shared = _Shared(Int8Projection(rounded, scratch), [len(getattr(parent, name).weight) for name in names])
        for index, name in enumerate(names):
            setattr(parent, name, _Part(shared, index) if len(names) > 1 else shared.projection)
    tokens, memory = read(["opening.tokens", "opening.memory"])
    return Node(tuple(tokens.tolist()), memory=memory)


def _groups(layers: Sequence[nn.Module]) -> Iterator[tuple[str, nn.Module, tuple[str, ...]]]:
    for index, layer in enumerate(layers):
        for path, parent in list(layer.named_modules()):
            for names in _GROUPS:
                if all(isinstance(getattr(parent, name, None), CpuLinear) for name in names):
                    yield f"{index}.{path}.{names[0]}", parent, names


def _convert(model: Any, sample: Tokens) -> dict[str, Tensor]:
    groups = {
        key: [getattr(parent, name) for name in names] for key, parent, names in _groups(model.get_decoder().layers)
    }
    moments: dict[str, tuple[Tensor, Tensor]] = {}

    def measure(key: str, module: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[key] = torch.var_mean(inputs[0][0, _OPENING_TOKENS : len(sample)], dim=0)

    hooks = [linears[0].register_forward_pre_hook(partial(measure, key)) for key, linears in groups.items()]
    opening = Node(sample[:_OPENING_TOKENS], Node(()))
    rest = Node(sample[_OPENING_TOKENS:], opening, opening.end)
    computed, _ = PackedRunner(model, torch.float32, None).run([opening, rest], abandoned=lambda: False)
    for hook in hooks:
        hook.remove()
    assert isinstance(computed.memory, Tensor)
    tensors = {"opening.tokens": torch.tensor(opening.tokens), "opening.memory": computed.memory}
    for key, linears in groups.items():
        weight = torch.cat([linear.weight for linear in linears])
        bias = torch.cat([torch.zeros(len(each.weight)) if each.bias is None else each.bias for each in linears])
        variance, mean = moments[key]
        rounded = round_weights(weight, bias, mean, variance)
        tensors |= {f"{key}.{field}": tensor for field, tensor in rounded._asdict().items()}
    return tensors


class _Shared:
    """One product for several layers. The first to be called runs it, and each takes its own columns."""

    def __init__(self, projection: Int8Projection, widths: list[int]) -> None:
        self.projection = projection
        self._widths = widths
        self._inputs: Tensor | None = None
        self._untaken: dict[int, Tensor] = {}

    def take(self, index: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs:
            self._untaken = dict(enumerate(self.projection(inputs).split(self._widths, dim=-1)))
        columns = self._untaken.pop(index)
        self._inputs = inputs if self._untaken else None
        return columns


class _Part(nn.Module):
    def __init__(self, shared: _Shared, index: int) -> None:
        super().__init__()
        self._take = partial(shared.take, index)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._take(inputs)
