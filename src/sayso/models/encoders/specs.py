"""The passes over a text that give a head its features. A fitted folder stores these descriptions."""

import hashlib
import json
import unicodedata
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from sayso.config import Precision, Settings
from sayso.core.content import as_text
from sayso.core.states import State, state_text
from sayso.errors import InvalidRequestError
from sayso.models.checkpoints import model_folder, pinned_name, weights_digest


class Stored(BaseModel):
    """Part of the fitted folder's format."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _load_tensor(value: Any, info: ValidationInfo) -> Any:
    return value if info.context is None else info.context[value]


def _save_tensor(array: NDArray[Any], info: SerializationInfo[dict[str, NDArray[Any]] | None]) -> str:
    # Named by content, so that what several heads share is stored once.
    name = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:16]
    if info.context is not None:
        info.context[name] = np.ascontiguousarray(array)
    return name


StoredArray = Annotated[NDArray[Any], PlainValidator(_load_tensor), PlainSerializer(_save_tensor)]
"""In JSON it is the name of a tensor. The tensors, by name, are the `context` of validating and of dumping."""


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


EmbedderPrecision = Literal["float32", "int8"]
"""Where there is no int8 kernel, as on a GPU, float32 stands in for it."""


def embedder_precision(settings: Settings) -> EmbedderPrecision:
    return "int8" if settings.precision in ("auto", "int8") else "float32"


class EmbedderFeatures(Stored):
    """Unless `as_published`, the embedder is mean-pooled with no prefix, whatever its makers say."""

    kind: Literal["embedder"] = "embedder"
    model: PinnedModel
    as_published: bool = True
    precision: EmbedderPrecision = "float32"

    @classmethod
    def find(cls, name: str, settings: Settings) -> Self:
        return cls(model=PinnedModel.find(name), precision=embedder_precision(settings))


class TunedFeatures(Stored):
    """An embedder after fine-tuning, which added the `changes` to its weights of those names. `digest` is theirs.

    `pair` has the keys or the positions of a state's two texts, if it reads them apart and compares them.
    """

    kind: Literal["tuned"] = "tuned"
    model: PinnedModel
    pair: tuple[str, str] | tuple[int, int] | None = None
    precision: EmbedderPrecision = "float32"
    digest: str = ""
    changes: dict[str, StoredArray] = Field(default_factory=dict, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TunedFeatures) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        """A spec is looked up for every state, and its megabytes of weights are too slow to compare."""
        return self.model, self.pair, self.precision, self.digest

    def split(self, text: str) -> list[str]:
        """From a state's `feature_text`. If a pair is expected, anything else counts as the first text of one."""
        if self.pair is None:
            return [text]
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            state: Any = json.loads(text)
            if isinstance(state, dict | list):
                return [as_text(state[key]) for key in self.pair]  # type: ignore[index]
        return [text, ""]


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


FeatureSpec = Annotated[WordFeatures | EmbedderFeatures | TunedFeatures | HiddenFeatures, Field(discriminator="kind")]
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
