"""The fast path: all the nodes of a step in one flat forward pass, through transformers' own model code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import Branch, BranchLogits, Computed
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.attention import ALIGNED_ROWS, IMPLEMENTATION, PackedStep
from sayso.models.local.pytorch.cpu import ROW_MULTIPLE
from sayso.models.local.pytorch.devices import computing
from sayso.models.local.pytorch.vision import Vision

# What follows attention, and treats each row by itself.
_ROW_BY_ROW = ("self_attn.o_proj", "self_attn.out_proj", "mlp", "shared_mlp", "block_sparse_moe", "feed_forward")


class LastLayer:
    """Only a node's last token is read after the last layer, so most of that layer computes only those `rows`."""

    def __init__(self, layer: nn.Module) -> None:
        self.rows = torch.empty(0)
        self._all_rows = 0
        for name, module in layer.named_modules():
            if name in _ROW_BY_ROW:
                module.register_forward_pre_hook(self._pick)
                module.register_forward_hook(self._put_back)

    def _pick(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        self._all_rows = inputs[0].shape[1]
        return inputs[0][:, self.rows]

    def _put_back(self, module: nn.Module, inputs: Any, output: Tensor | tuple[Tensor, ...]) -> Any:
        picked = output[0] if isinstance(output, tuple) else output
        whole = picked.new_zeros(1, self._all_rows, picked.shape[2])
        whole[:, self.rows] = picked
        return (whole, *output[1:]) if isinstance(output, tuple) else whole


class PackedRunner:
    """A node's KV cache is the keys and values of its own tokens. Its output is its last hidden state."""

    packs = True
    needs_snapshots = False

    def __init__(self, model: Any, dtype: torch.dtype, vision: Vision | None, opening: Node | None = None) -> None:
        """An int8 model comes with its `opening`, computed in float32."""
        self._decoder = model.get_decoder()
        self._decoder.set_attn_implementation(IMPLEMENTATION)
        self._config = model.config
        self._vision = vision
        self._opening = opening
        self._row_multiple = ALIGNED_ROWS if opening else ROW_MULTIPLE
        self._last_layer: LastLayer | None = None
        self._head = model.get_output_embeddings()
        self.bytes_per_token = architectures.bytes_per_token(self._decoder.config, dtype.itemsize)
        self.cacheable_tokens = architectures.cacheable_tokens(self._decoder.config)

    def shorten_last_layer(self) -> None:
        """From now on, the last layer's output is right only at the last token of each node."""
        self._last_layer = LastLayer(self._decoder.layers[-1])

    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        return self._forward(nodes, abandoned)

    @computing()
    def _forward(self, nodes: Sequence[Node], abandoned: Callable[[], bool], **for_layers: Any) -> list[Computed]:
        opening = self._opening if nodes[0].end <= self.cacheable_tokens else None
        attending = [index for index, layer in enumerate(self._decoder.layers) if getattr(layer, "self_attn", None)]
        # Rounding to int8 would blow a difference in the last bit up into one that shows, so its steps are aligned.
        step = PackedStep(nodes, attending, abandoned, self._opening is not None, opening)
        filler = [0] * (-step.rows % self._row_multiple)
        tokens = [token for node in nodes for token in node.tokens] + filler
        positions = [position for node in nodes for position in range(node.start, node.end)] + filler
        device = self._decoder.device
        if self._last_layer:
            step.shortened_layer = len(self._decoder.layers) - 1
            repeats = step.last_rows[:1] * (-len(step.last_rows) % self._row_multiple)
            self._last_layer.rows = torch.tensor(step.last_rows + repeats, device=device)
        if self._vision:
            inputs = {"inputs_embeds": self._vision.embed(tokens)[None]}
        else:
            inputs = {"input_ids": torch.tensor([tokens], device=device)}
        position_ids = torch.tensor([positions], device=device)
        hidden = self._decoder(**inputs, position_ids=position_ids, use_cache=False, step=step, **for_layers)
        return [
            Computed(
                kv_cache=None if node.parent is None else step.kv_cache(node),
                output=hidden.last_hidden_state[0, last_row].to(torch.float32, copy=True),
            )
            for node, last_row in zip(nodes, step.last_rows, strict=True)
        ]

    @computing()
    def split_kv_cache(self, kv_cache: Tensor, length: int) -> tuple[Tensor, Tensor]:
        return kv_cache[:, :, :, :length].clone(), kv_cache[:, :, :, length:].clone()

    @computing()
    def logits(self, outputs: Sequence[Tensor], branches: Sequence[Branch]) -> list[BranchLogits]:
        hidden = torch.stack(list(outputs))
        columns = {token: None for branch in branches for token in branch.next_tokens}
        column_of = {token: column for column, token in enumerate(columns)}
        table = self._project(hidden, list(columns)).tolist()
        totals = self._vocabulary_totals(
            hidden, [row for row, branch in enumerate(branches) if branch.whole_vocabulary]
        )
        likeliest = self._likeliest_tokens(hidden, [row for row, branch in enumerate(branches) if branch.generates])
        return [
            BranchLogits(
                [table[row][column_of[token]] for token in branch.next_tokens], totals.get(row), likeliest.get(row)
            )
            for row, branch in enumerate(branches)
        ]

    def _vocabulary_totals(self, hidden: Tensor, rows: list[int]) -> dict[int, float]:
        if not rows:
            return {}
        parts = [logits.cpu().double().logsumexp(dim=1) for logits in self._project_all(hidden[rows])]
        return dict(zip(rows, torch.stack(parts).logsumexp(dim=0).tolist(), strict=True))

    def _likeliest_tokens(self, hidden: Tensor, rows: list[int]) -> dict[int, int]:
        if not rows:
            return {}
        logits = torch.cat(list(self._project_all(hidden[rows])), dim=1)
        return dict(zip(rows, logits.argmax(dim=1).tolist(), strict=True))

    def _project_all(self, hidden: Tensor) -> Iterator[Tensor]:
        """In slices, since a float32 copy of a 16-bit head could take gigabytes."""
        return (self._project(hidden, slice(start, start + 8192)) for start in range(0, len(self._head.weight), 8192))

    def _project(self, hidden: Tensor, tokens: list[int] | slice) -> Tensor:
        """The output head, for `tokens` only and always in float32."""
        config, bias = self._config, self._head.bias
        logits = linear(hidden, self._head.weight[tokens].float(), None if bias is None else bias[tokens].float())
        if config.model_type.startswith("granite"):
            logits = logits / config.logits_scaling
        if config.model_type in ("gemma2", "gemma3_text") and (cap := config.final_logit_softcapping):
            logits = torch.tanh(logits / cap) * cap
        return logits
