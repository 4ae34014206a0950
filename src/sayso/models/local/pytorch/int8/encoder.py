"""A sentence embedder of BERT's shape in int8. The texts of a batch lie end to end, so little padding is computed."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, pad, scaled_dot_product_attention

from sayso.models.local.pytorch.cpu import ROW_MULTIPLE, new_scratch
from sayso.models.local.pytorch.int8.projection import Int8Projection
from sayso.models.local.pytorch.int8.rounding import SAMPLE_TEXT, Rounded, round_linears
from sayso.models.local.pytorch.int8.storage import ReadTensors, stored_tensors

# A model that is moved further than this on the check stays in float32.
_LEAST_COSINE = 0.99
_CHECK_TEXT = "Our card was declined at the airport on Friday, and the app now shows the payment twice. Can you look?"
_COSINE = "cosine"
_MANY_ROWS = 128


class _Paths(NamedTuple):
    """Where a layer keeps its parts."""

    query_key_value: tuple[str, ...]
    attention_output: str
    attention_norm: str

    @property
    def groups(self) -> list[tuple[str, ...]]:
        return [self.query_key_value, (self.attention_output,), ("intermediate.dense",), ("output.dense",)]


_BERT = _Paths(
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "attention.output.LayerNorm",
)
_MPNET = _Paths(("attention.attn.q", "attention.attn.k", "attention.attn.v"), "attention.attn.o", "attention.LayerNorm")
_PATHS = {"bert": _BERT, "roberta": _BERT, "xlm-roberta": _BERT, "mpnet": _MPNET}


class _Run(NamedTuple):
    """Neighbouring texts of one length, which attend in one call. `bias` is for their relative positions."""

    texts: int
    length: int
    bias: Tensor | None


class _Layer:
    def __init__(self, layer: Any, paths: _Paths, heads: int, projections: Sequence[Int8Projection]) -> None:
        self._query_key_value, self._attention_output, self._up, self._down = projections
        self._attention_norm = layer.get_submodule(paths.attention_norm)
        self._output_norm = layer.output.LayerNorm
        self._heads = heads

    def __call__(self, states: Tensor, runs: Sequence[_Run]) -> Tensor:
        sizes = [run.texts * run.length for run in runs]
        by_run = self._query_key_value(states)[0, : sum(sizes)].split(sizes)
        attended = torch.cat([*map(self._attend, by_run, runs, strict=True), states[0, sum(sizes) :]])
        states = self._attention_norm(self._attention_output(attended[None]).add_(states))
        outputs: Tensor = self._down.after_gelu(*self._up.unscaled(states), self._up.bias)
        return self._output_norm(outputs.add_(states))  # type: ignore[no-any-return]

    def _attend(self, rows: Tensor, run: _Run) -> Tensor:
        queries, keys, values = rows.view(run.texts, run.length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        return scaled_dot_product_attention(queries, keys, values, run.bias).transpose(1, 2).reshape(len(rows), -1)


class Int8Encoder:
    """Stands in for `model`, and keeps none of its float32 matrices. A text's states depend on no other text."""

    def __init__(self, model: Any, read: ReadTensors) -> None:
        paths, scratch = _PATHS[model.config.model_type], new_scratch()
        self._embeddings = model.embeddings
        self._layers = []
        for index, layer in enumerate(model.encoder.layer):
            rounded = [Rounded(*read(_tensor_names(index, group))) for group in paths.groups]
            projections = [Int8Projection(each, scratch) for each in rounded]
            self._layers.append(_Layer(layer, paths, model.config.num_attention_heads, projections))
        self._position_bias: Tensor | None = None
        if paths is _MPNET:
            longest = torch.empty(1, model.config.max_position_embeddings)
            self._position_bias = model.encoder.compute_position_bias(longest)

    def __call__(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Takes and gives texts that are padded on the right."""
        embedded, real = self._embeddings(input_ids=tokens), mask.bool()
        runs = [self._run(len(list(texts)), length) for length, texts in groupby(mask.sum(dim=1).tolist())]
        rows = int(mask.sum())
        # oneDNN compiles a kernel for each number of rows, which takes longer than the product.
        spare_rows = -rows % (ROW_MULTIPLE if rows < _MANY_ROWS else _MANY_ROWS // 2)
        states = pad(embedded[real], (0, 0, 0, spare_rows))[None]
        for layer in self._layers:
            states = layer(states, runs)
        embedded[real] = states[0, :rows]
        return embedded  # type: ignore[no-any-return]

    def _run(self, texts: int, length: int) -> _Run:
        bias = None if self._position_bias is None else self._position_bias[..., :length, :length]
        return _Run(texts, length, bias)


@torch.inference_mode()
def int8_encoder(model: Any, tokenizer: Any, folder: Path | None) -> Int8Encoder | None:
    """None if int8 does not suit the model. The rounded weights are kept on disk if they are those in `folder`."""
    config = model.config
    if config.model_type not in _PATHS or config.hidden_act != "gelu" or getattr(config, "is_decoder", False):
        return None
    convert = partial(_convert, model, tokenizer)
    read = stored_tensors(folder, convert) if folder else _reader(convert())
    return Int8Encoder(model, read) if read([_COSINE])[0] >= _LEAST_COSINE else None


def _convert(model: Any, tokenizer: Any) -> dict[str, Tensor]:
    """Each group is rounded as the sample passes through it, in float32. The result is then tried on another text."""
    tensors: dict[str, Tensor] = {}

    def round_group(names: list[str], linears: list[nn.Module], module: nn.Module, inputs: tuple[Tensor]) -> None:
        tensors.update(zip(names, round_linears(linears, inputs[0][0], careful=False), strict=True))

    with ExitStack() as hooks:
        for index, layer in enumerate(model.encoder.layer):
            for group in _PATHS[model.config.model_type].groups:
                linears = [layer.get_submodule(path) for path in group]
                hook = partial(round_group, _tensor_names(index, group), linears)
                hooks.enter_context(linears[0].register_forward_pre_hook(hook))
        model(**tokenizer(SAMPLE_TEXT, truncation=True, return_tensors="pt"))
    check = tokenizer(_CHECK_TEXT, truncation=True, return_tensors="pt")
    rounded = Int8Encoder(model, _reader(tensors))(check["input_ids"], check["attention_mask"])
    return tensors | {_COSINE: cosine_similarity(rounded, model(**check).last_hidden_state, dim=-1).mean()}


def _reader(tensors: dict[str, Tensor]) -> ReadTensors:
    return lambda names: [tensors[name] for name in names]


def _tensor_names(layer: int, group: Sequence[str]) -> list[str]:
    return [f"{layer}.{group[0]}.{field}" for field in Rounded._fields]
