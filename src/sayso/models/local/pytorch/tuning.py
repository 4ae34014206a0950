"""A sentence embedder whose upper layers are fine-tuned: running one, and training one with linear heads on top."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sayso.models.local.pytorch.cpu import release_helper_threads
from sayso.models.local.pytorch.devices import computing, taking_turns
from sayso.models.local.pytorch.embedder import Embedder, Windows, group_means

Array = NDArray[Any]

_ENCODER_RATE = 2e-4
_HEAD_RATE = 1e-2
_WARM_UP_SHARE = 0.1
# Their changes go into the fitted folder, at two bytes each.
_MOST_TUNED_WEIGHTS = 50_000_000


class Texts:
    """A state's one text, or its two. Its length is theirs together, in tokens."""

    def __init__(self, each: Sequence[Windows]) -> None:
        self.each = each

    def __len__(self) -> int:
        return sum(map(len, self.each))

    def shortened(self, windows: int) -> Texts:
        return Texts([Windows(text.ids[:windows]) for text in self.each])


class TunedEmbedder:
    """`changes` are added to the embedder's weights of the same names. `split` gives a state's one text or two."""

    def __init__(self, embedder: Embedder, split: Callable[[str], Sequence[str]], changes: Mapping[str, Array]) -> None:
        self._embedder = embedder
        self._split = split
        with taking_turns():
            for name, change in changes.items():
                weights = embedder.model.get_parameter(name)
                weights.data = weights.data + torch.tensor(change, dtype=weights.dtype, device=weights.device)

    def prepare(self, text: str) -> Texts:
        return Texts([self._embedder.prepare(each) for each in self._split(text)])

    @computing()
    def compute(self, prepared: Sequence[Texts]) -> list[Array]:
        return list(self._vectors(prepared).numpy())

    def _vectors(self, prepared: Sequence[Texts]) -> Tensor:
        texts = [text for state in prepared for text in state.each]
        windows = self._embedder.pooled([window for text in texts for window in text.ids])
        vectors = group_means(windows, [len(text.ids) for text in texts])
        if len(texts) == len(prepared):
            return vectors
        # As in Sentence-BERT. A product of two unit vectors is tiny, so it is scaled up to about their length.
        first, second = vectors[0::2], vectors[1::2]
        return torch.cat([first, second, (first - second).abs(), first * second * first.shape[1] ** 0.5], dim=1) / 2


class Tuner(TunedEmbedder):
    """Trains the upper half of the layers, with no dropout, so that the same rows give the same encoder."""

    def __init__(self, embedder: Embedder, split: Callable[[str], Sequence[str]]) -> None:
        super().__init__(embedder, split, {})
        model = embedder.model
        model.requires_grad_(False)
        layers = max((each for each in model.modules() if isinstance(each, nn.ModuleList)), key=len)
        affordable = _MOST_TUNED_WEIGHTS // sum(weights.numel() for weights in layers[-1].parameters())
        layers[-max(1, min(len(layers) // 2, affordable)) :].requires_grad_(True)
        self._tuned = {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
        self._original = {name: weights.detach().clone() for name, weights in self._tuned.items()}

    def train(
        self,
        batches: Sequence[tuple[Sequence[Texts], Array]],
        head: Array,
        answers: Sequence[int],
        on_step: Callable[[Sequence[Texts]], object],
    ) -> Array:
        """Gives the trained `head`: a column for each of the questions' `answers`, with the biases as its last row.

        A batch's targets have the same columns. Each question's are probabilities, times the weight of that row.
        """
        own_head = torch.tensor(head, dtype=torch.float32, requires_grad=True)
        groups = [{"params": self._tuned.values(), "lr": _ENCODER_RATE}, {"params": [own_head], "lr": _HEAD_RATE}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        steps = len(batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (_WARM_UP_SHARE * steps + 1), 1 - step / steps)
        )
        for prepared, targets in batches:
            with taking_turns(), torch.enable_grad():
                logits = self._vectors(prepared) @ own_head[:-1] + own_head[-1]
                logs = torch.cat([each.log_softmax(dim=1) for each in logits.split(list(answers), dim=1)], dim=1)
                (-(logs * torch.from_numpy(targets)).sum()).backward()
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()
            on_step(prepared)
        release_helper_threads()
        return own_head.detach().numpy()

    def take_changes(self) -> dict[str, Array]:
        """What training has added to the weights, which go back to what they were."""
        changes = {}
        with taking_turns(), torch.no_grad():
            for name, weights in self._tuned.items():
                changes[name] = (weights - self._original[name]).cpu().numpy()
                weights.copy_(self._original[name])
        return changes
