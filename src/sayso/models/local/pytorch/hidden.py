"""A language model's pooled hidden states, from a pass that stops at the deepest layer that is wanted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sayso.config import Settings
from sayso.core.states import Turn
from sayso.lm.reads import Prompt
from sayso.models.checkpoints import loading
from sayso.models.local.engine.trie import Node, Tokens, shared_length
from sayso.models.local.pytorch.devices import computing
from sayso.models.local.pytorch.loading import load_model
from sayso.util.tasks import is_cancelled

_STEP_TOKENS = {"cpu": 512, "mps": 1024, "cuda": 4096}
# A longer prompt runs whole and alone, which keeps the keys and values of one layer only.
_LONGEST_PACKED = 2048


class HiddenStates:
    """The tokens before the state are computed once, and the states of a step run as one flat sequence."""

    def __init__(
        self, folder: Path, settings: Settings, depths: Sequence[int], instruction: str, before_state: str, prefill: str
    ) -> None:
        self._wording = instruction, before_state, prefill
        self._layer_outputs: list[Tensor] = []
        with loading(settings.model):
            loaded = load_model(folder, settings, max(depths))
            for depth in depths:
                loaded.layers[depth - 1].register_forward_hook(self._keep_output)
        self._encoder = loaded.encoder
        self._runner = loaded.runner
        self._step_tokens = settings.step_tokens or _STEP_TOKENS[loaded.device.type]
        one, other = self.prepare("a"), self.prepare("1")
        # The last token that these share may still merge with another state's first.
        self._opening = Node(one[: shared_length(one, other) - 1], parent=Node(()), continues=True)
        if self._runner.packs:
            (computed,) = self._runner.run([self._opening], abandoned=lambda: False)
            self._opening.kv_cache, self._opening.snapshot = computed.kv_cache, computed.snapshot

    def prepare(self, text: str) -> Tokens:
        instruction, before_state, prefill = self._wording
        turns = Turn("system", instruction), Turn("user", before_state + text)
        return self._encoder.encode(Prompt(turns, prefill)).tokens

    def compute(self, prepared: Sequence[Tokens]) -> list[NDArray[Any]]:
        steps: list[list[Node]] = []
        for node in map(self._node, prepared):
            fits = steps and sum(len(each.tokens) for each in [*steps[-1], node]) <= self._step_tokens
            if fits and node.parent and steps[-1][0].parent:
                steps[-1].append(node)
            else:
                steps.append([node])
        return [vector for step in steps for vector in self._run(step)]

    def _node(self, tokens: Tokens) -> Node:
        start = self._opening.end
        short = len(tokens) <= min(_LONGEST_PACKED, self._runner.cacheable_tokens)
        if self._runner.packs and short and tokens[:start] == self._opening.tokens:
            return Node(tokens[start:], self._opening, start)
        return Node(tokens)

    @computing()
    def _run(self, nodes: Sequence[Node]) -> list[NDArray[Any]]:
        self._layer_outputs.clear()
        self._runner.run(nodes, abandoned=is_cancelled)
        vectors, end = [], 0
        for node in nodes:
            end += len(node.tokens)
            start = end - (node.end - self._opening.end)
            pooled = []
            for hidden in self._layer_outputs:
                pooled += [hidden[start:end].mean(0), hidden[end - 1]]
            vectors.append(torch.cat(pooled))
        return list(torch.stack(vectors).cpu().numpy())

    def _keep_output(self, layer: nn.Module, inputs: Any, output: Any) -> None:
        hidden = (output[0] if isinstance(output, tuple) else output)[0].float()
        # A few tokens have a huge norm, and would drown the rest in a mean.
        self._layer_outputs.append(nn.functional.normalize(hidden, dim=-1))
