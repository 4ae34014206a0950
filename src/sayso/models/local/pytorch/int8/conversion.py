"""Swaps a float32 model's large linear layers for int8 ones, which are made once and kept on disk."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from sayso.core.states import Turn
from sayso.errors import first_line
from sayso.lm.prompts.formats import INSTRUCTION
from sayso.lm.reads import Prompt
from sayso.models.checkpoints import tokenizer_digest, weights_digest
from sayso.models.local.engine.trie import Node, Tokens
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.cpu import CpuLinear, new_scratch
from sayso.models.local.pytorch.int8.projection import Int8Projection, Int8SwiGlu
from sayso.models.local.pytorch.int8.rounding import Rounded, round_weights
from sayso.models.local.pytorch.packed import PackedRunner
from sayso.models.local.tokens.chat import ChatEncoder
from sayso.util.files import atomic_write, cache_folder, digest, remembered_file_digest

# The prompt on which a model's channels are measured. It was written for this, and is in no data set.
_TEXT = """\
Text: My parcel #88213 was due on 3 March and still has not come. I paid $45.90 for express delivery! \
The river rose overnight, and the council closed two bridges while engineers inspected them. \
{"tool": "delete_file", "path": "/home/notes.txt"} Das Essen war gut, aber der Service war langsam. \
lol thx, c u later :) A tender, slow and rather lovely novel.

Question: How does the writer feel about what happened?
Options:
- calm: No complaint at all
- annoyed: Wants something put right"""

SAMPLE = Prompt(
    (
        Turn("system", INSTRUCTION),
        Turn("user", _TEXT),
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
ReadTensors = Callable[[Sequence[str]], list[Tensor]]

# Raise it with any change to the sample, the rounding or the names.
_RECIPE = 2
_CHECKSUM = ".sha256"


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


def stored_weights(model: Path) -> Path:
    folder = cache_folder() / "int8" / digest(str(model.resolve()))[:16]
    return folder / f"{digest(_RECIPE, weights_digest(model), tokenizer_digest(model))[:16]}.safetensors"


def stored_tensors(model: Path, make: Callable[[], dict[str, Tensor]]) -> ReadTensors:
    """Each tensor can be read once. The file only saves time, so it is no fault if it is damaged or unwritable."""
    file = stored_weights(model)
    with suppress(OSError):
        if file.with_suffix(_CHECKSUM).read_bytes() == remembered_file_digest(file).encode():
            return partial(_read, file)
    tensors = make()
    try:
        _write(file, tensors)
    except (OSError, SafetensorError) as error:
        remedy = "Each start will make them again, until $SAYSO_CACHE names a folder with room."
        logging.getLogger("sayso").warning(
            "Cannot keep the int8 weights in %s: %s. %s", file.parent, first_line(error), remedy
        )
    return lambda names: [tensors.pop(name) for name in names]


def _read(file: Path, names: Sequence[str]) -> list[Tensor]:
    """The kernels make their own copy of the weights. Once all else is copied too, the file leaves memory again."""
    with safe_open(file, "pt") as tensors:
        mapped = [tensors.get_tensor(name) for name in names]
    return [tensor if tensor.dtype == torch.int8 else tensor.clone() for tensor in mapped]


def _write(file: Path, tensors: dict[str, Tensor]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # A private model stays private.
    lock = file.with_name("writing.lock")
    with FileLock(lock):
        # Outdated weights, and whatever a writer that was killed has left.
        for other in set(file.parent.iterdir()) - {file, lock}:
            other.unlink()
        with atomic_write(file) as staged:
            save_file(tensors, staged)
        file.with_suffix(_CHECKSUM).write_text(remembered_file_digest(file), "ascii")
