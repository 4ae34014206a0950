"""Images for models whose language part reads each image as a run of ordinary positions.

In the trie, those positions are negative tokens made from the image's digest, so two images never share a node.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from sayso.core.images import Image
from sayso.models.local.engine.trie import Tokens

_ROW_BITS = 32
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


@dataclass
class PreparedImage:
    """`tokens` replace the template's image token. `features` is filled in when a step first needs it."""

    tokens: Tokens
    pixels: dict[str, Tensor]
    features: Tensor | None = None


class Vision:
    def __init__(self, model: Any, processor: Any) -> None:
        self._model = model
        self._processor = processor
        self.image_token_id: int = processor.image_token_id
        # An image lives as long as some request holds it.
        self._prepared: WeakValueDictionary[int, PreparedImage] = WeakValueDictionary()
        self._preparing = threading.Lock()

    def prepare(self, image: Image) -> PreparedImage:
        """Callable from any thread. Keep the result for as long as its tokens may run."""
        number = int(image.digest, 16)
        with self._preparing:
            if (prepared := self._prepared.get(number)) is None:
                prepared = self._prepared[number] = self._process(_decode(image), number)
        return prepared

    def embed(self, tokens: Sequence[int]) -> Tensor:
        """The language model's input for `tokens`. For the engine's thread only."""
        ids = torch.tensor([max(token, 0) for token in tokens], device=self._model.device)
        embeddings: Tensor = self._model.get_input_embeddings()(ids)
        for position, token in enumerate(tokens):
            if token < 0:
                number, row = divmod(~token, 1 << _ROW_BITS)
                embeddings[position] = self._features(self._prepared[number])[row]
        return embeddings

    def model_tokens(self, tokens: Tokens) -> list[int]:
        """The ids that the model's own processor would give."""
        return [self.image_token_id if token < 0 else token for token in tokens]

    def _process(self, picture: Any, number: int) -> PreparedImage:
        inputs = self._processor(
            text=self._processor.image_token,
            images=[picture],
            add_special_tokens=False,
            return_tensors="pt",
            **self._size_options(picture),
        )
        ids = inputs["input_ids"][0].tolist()
        rows = iter(range(len(ids)))
        tokens = tuple(~(number << _ROW_BITS | next(rows)) if token == self.image_token_id else token for token in ids)
        return PreparedImage(tokens, {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS})

    def _size_options(self, picture: Any) -> dict[str, Any]:
        """Left alone, a tiling processor blows even an icon up to 17 tiles. Use no more than the picture fills."""
        settings = self._processor.image_processor
        if not getattr(settings, "do_image_splitting", False):
            return {}
        tile = settings.max_image_size["longest_edge"]
        edge = min(settings.size["longest_edge"], tile * math.ceil(max(picture.size) / tile))
        return {"size": {"longest_edge": edge}}

    def _features(self, image: PreparedImage) -> Tensor:
        if image.features is None:
            pixels = {
                name: value.to(self._model.device, self._model.dtype if name == "pixel_values" else None)
                for name, value in image.pixels.items()
            }
            tiles = self._model.get_image_features(**pixels, return_dict=True).pooler_output
            image.features = torch.cat(list(tiles))
        return image.features


def _decode(image: Image) -> Any:
    from PIL import Image as Pillow
    from PIL import ImageOps

    with image.opened() as picture:
        # Phones store photos sideways, with a note of how to turn them. Transparency shows as a page would show it.
        upright = ImageOps.exif_transpose(picture).convert("RGBA")
        return Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")
