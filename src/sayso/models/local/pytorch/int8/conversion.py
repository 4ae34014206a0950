"""Swaps a float32 model's large linear layers for int8 ones, which are made once and kept on disk."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.utils.tqdm import tqdm
from torch import Tensor, nn

from sayso.core.states import Turn
from sayso.lm.prompts.formats import INSTRUCTION
from sayso.lm.reads import Prompt
from sayso.models.local.engine.trie import Node, Tokens
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.cpu import CpuLinear, new_scratch
from sayso.models.local.pytorch.int8.projection import Int8Projection, Int8SwiGlu
from sayso.models.local.pytorch.int8.rounding import SAMPLE_TEXT, Rounded, round_linears
from sayso.models.local.pytorch.int8.storage import stored_tensors
from sayso.models.local.pytorch.packed import PackedRunner
from sayso.models.local.tokens.chat import ChatEncoder

SAMPLE = Prompt(
    (
        Turn("system", INSTRUCTION),
        Turn("user", SAMPLE_TEXT),
        Turn("assistant", "Best option: annoyed"),
        Turn("user", "Text: can I change the password myself?\n\nQuestion: Does the message mention a date?"),
        Turn("assistant", "Answer: No"),
        Turn("user", "Text: The soup was cold again.\n\nQuestion: Rate the meal.\nOptions: Poor, Fair, Great"),
        Turn("assistant", "Best option: Poor"),
        Turn("user", "Text: Hi, we need a room for two nights\n\nQuestion: Is the writer asking for something?"),
    ),
    "Answer: Yes",
)
# The layers of a group take the same input, so it is rounded once. Routers and experts are in none.
_GROUPS = (
    ("q_proj", "k_proj", "v_proj"),
    ("qkv_proj",),
    ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"),
    ("in_proj",),
    ("o_proj",),
    ("out_proj",),
    ("gate_proj", "up_proj"),
    ("gate_up_proj",),
    ("down_proj",),
    ("input_linear",),
    ("output_linear",),
    ("w1", "w3"),
    ("w2",),
)
_MLPS = ("mlp", "shared_mlp")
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

    def replace_with(self, projection: Int8Projection) -> None:
        if len(self.names) == 1:
            setattr(self.parent, self.names[0], projection)
            return
        shared = _Shared(projection, [len(linear.weight) for linear in self.linears()])
        for index, name in enumerate(self.names):
            setattr(self.parent, name, _Part(shared, index))


@torch.inference_mode()
def compute_in_int8(
    model: Any, folder: Path, encoder: ChatEncoder, depth: int | None, runner_class: type[PackedRunner]
) -> Node:
    """Converts the first `depth` layers, or all. Returns the usual opening of a prompt, computed in float32."""
    read = stored_tensors(folder, lambda: _convert(model, encoder.sample_tokens(SAMPLE), runner_class))
    scratch = new_scratch()
    decoder = model.get_decoder()
    swap = _swap_and_fuse if architectures.can_fuse(decoder.config) else _swap
    for index, groups in groupby(list(_groups(decoder.layers[:depth])), lambda group: group.layer):
        swap(decoder.layers[index], [(group, Rounded(*read(group.tensor_names()))) for group in groups], scratch)
    tokens, kv_cache = read(["opening.tokens", "opening.kv_cache"])
    return Node(tuple(tokens.tolist()), kv_cache=kv_cache)


def _swap(layer: Any, groups: Sequence[tuple[_Group, Rounded]], scratch: Tensor) -> None:
    for group, rounded in groups:
        group.replace_with(Int8Projection(rounded, scratch))


def _swap_and_fuse(layer: Any, groups: Sequence[tuple[_Group, Rounded]], scratch: Tensor) -> None:
    # Within a module, the groups come in the order of `_GROUPS`.
    (inputs, input_weights), (output, output_weights) = (each for each in groups if each[0].path not in _MLPS)
    (mlp, up_weights), (_, down_weights) = (each for each in groups if each[0].path in _MLPS)
    inputs.replace_with(Int8Projection(input_weights, scratch, layer.input_layernorm))
    output.replace_with(Int8Projection(output_weights, scratch))
    gate_and_up = Int8Projection(up_weights, scratch, layer.post_attention_layernorm)
    setattr(layer, mlp.path, Int8SwiGlu(gate_and_up, Int8Projection(down_weights, scratch)))
    layer.input_layernorm = layer.post_attention_layernorm = nn.Identity()


def _groups(layers: Sequence[nn.Module]) -> Iterator[_Group]:
    for index, layer in enumerate(layers):
        for path, parent in list(layer.named_modules()):
            for names in _GROUPS:
                if all(isinstance(getattr(parent, name, None), CpuLinear) for name in names):
                    yield _Group(index, path, parent, names)


def _convert(model: Any, sample: Tokens, runner_class: type[PackedRunner]) -> dict[str, Tensor]:
    """Each group is rounded as the sample passes through it, in float32."""
    runner = runner_class(model, torch.float32, None)
    opening = Node(sample[:_OPENING_TOKENS], Node(()), continues=True)
    rest = Node(sample[_OPENING_TOKENS:], opening, opening.end)
    (computed,) = runner.run([opening], abandoned=lambda: False)
    opening.kv_cache, opening.snapshot = computed.kv_cache, computed.snapshot
    tensors = {"opening.tokens": torch.tensor(opening.tokens), "opening.kv_cache": opening.kv_cache}
    layers = model.get_decoder().layers

    def round_group(group: _Group, module: nn.Module, inputs: tuple[Tensor]) -> None:
        careful = group.layer < _SENSITIVE_SHARE * len(layers)
        rounded = round_linears(group.linears(), inputs[0][0, : len(rest.tokens)].contiguous(), careful)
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
