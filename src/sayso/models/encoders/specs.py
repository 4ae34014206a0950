"""The passes over a text that give a head its features. A fitted folder stores these descriptions."""

import hashlib
import unicodedata
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from sayso.config import Precision
from sayso.core.states import State, state_text
from sayso.errors import InvalidRequestError
from sayso.models.checkpoints import model_folder, pinned_name, weights_digest


class Stored(BaseModel):
    """Part of the fitted folder's format."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PinnedModel(Stored):
    """`name` is a Hub id, with its commit in `revision`, or the full path of a folder. `digest` is of its weights."""

    name: str
    revision: str | None
    digest: str

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        folder = model_folder(name, revision)
        name, commit = pinned_name(name, folder)
        return cls(name=name, revision=commit, digest=weights_digest(folder))


class WordFeatures(Stored):
    """Hashed counts of words, pairs of words and runs of characters."""

    kind: Literal["words"] = "words"


class EmbedderFeatures(Stored):
    """Unless `as_published`, the embedder is mean-pooled with no prefix, whatever its makers say."""

    kind: Literal["embedder"] = "embedder"
    model: PinnedModel
    as_published: bool = True


class HiddenFeatures(Stored):
    """For each depth, the mean over the state's tokens and then the last token. The wording is kept whole."""

    kind: Literal["hidden"] = "hidden"
    model: PinnedModel
    precision: Precision
    depths: tuple[int, ...] = Field(min_length=1)
    instruction: str
    before_state: str
    prefill: str

    def blocks(self, length: int) -> dict[int, list[slice]]:
        """Where each depth's two pooled states lie in a vector of that length."""
        width = length // (2 * len(self.depths))
        slices = [slice(start, start + width) for start in range(0, length, width)]
        return {depth: slices[2 * index : 2 * index + 2] for index, depth in enumerate(self.depths)}


FeatureSpec = Annotated[WordFeatures | EmbedderFeatures | HiddenFeatures, Field(discriminator="kind")]
Vector = NDArray[Any]
"""Flat, of float32; or for words, of `SPARSE_ENTRY`."""
SPARSE_ENTRY = np.dtype([("column", np.int32), ("value", np.float32)])


def vector_from_bytes(spec: FeatureSpec, data: bytes) -> Vector:
    return np.frombuffer(data, SPARSE_ENTRY if isinstance(spec, WordFeatures) else np.float32)


def feature_text(state: State) -> str:
    if state.images:
        raise InvalidRequestError("the state has an image, and fitted heads read only text. Remove the image.")
    return state_text(state)


def duplicate_key(text: str) -> int:
    """64 bits that a text shares with its copies, which may differ in case and spacing."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return int.from_bytes(hashlib.sha256(plain.encode()).digest()[:8])
