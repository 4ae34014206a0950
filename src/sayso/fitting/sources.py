"""The passes over a state that give a head its features. A fitted folder stores these descriptions."""

import hashlib
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from sayso.errors import InvalidRequestError
from sayso.local.files import loading, model_folder
from sayso.prompts.turns import state_text
from sayso.settings import Precision, Settings
from sayso.states import State

_SAMPLES_OF_A_FILE = 16
_SAMPLE_BYTES = 2**16


class Stored(BaseModel):
    """Part of the folder's format, so any change needs a new format version and a migration."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PinnedModel(Stored):
    """`name` is a Hub id, with its commit in `revision`, or the full path of a folder."""

    name: str
    revision: str | None
    digest: str

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "PinnedModel":
        folder = model_folder(name, revision)
        commit = None if Path(name).expanduser().is_dir() else folder.name
        return cls(name=full_name(name), revision=commit, digest=_weights_digest(folder))

    def checked_folder(self) -> Path:
        folder = model_folder(self.name, self.revision)
        if _weights_digest(folder) != self.digest:
            raise InvalidRequestError(
                f"the weights of {self.name!r} have changed since the fit. Restore them, or fit again.", ("fitted",)
            )
        return folder


class WordSource(Stored):
    """Hashed counts of words, pairs of words and runs of characters."""

    kind: Literal["words"] = "words"


class EmbedderSource(Stored):
    kind: Literal["embedder"] = "embedder"
    model: PinnedModel


class HiddenSource(Stored):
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


Source = Annotated[WordSource | EmbedderSource | HiddenSource, Field(discriminator="kind")]
Vector = Any
"""A flat numpy array; or for words, a sparse row."""


class Extractor(Protocol):
    def prepare(self, text: str) -> Sized:
        """The text's tokens. Any thread may call this, and a text that is refused is refused here."""

    def compute(self, prepared: Sequence[Any]) -> list[Vector]:
        """One thread at a time. A text's vector does not depend on the others."""


def open_extractor(source: Source, settings: Settings) -> Extractor:
    if isinstance(source, WordSource):
        from sayso.fitting.words import WordCounter

        return WordCounter(settings.max_prompt_tokens)
    folder = source.model.checked_folder()
    # torch takes seconds to import, and a head on words alone never needs it.
    with loading(source.model.name):
        from sayso.local.embedder import Embedder
        from sayso.local.hidden import HiddenStates
        from sayso.local.precision import pick_device

    if isinstance(source, EmbedderSource):
        return Embedder(str(folder), pick_device(settings.device), settings.max_prompt_tokens)
    own = settings.model_copy(update={"model": source.model.name, "precision": source.precision})
    return HiddenStates(folder, own, source.depths, source.instruction, source.before_state, source.prefill)


def full_name(model: str) -> str:
    """A name that means the same in any working directory."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def feature_text(state: State) -> str:
    if state.images:
        raise InvalidRequestError("the state has an image, and fitted heads read only text. Remove the image.")
    return state_text(state)


def _weights_digest(folder: Path) -> str:
    """Of samples spread through each file. Training changes weights all over, and hashing 5 GB takes too long."""
    hasher = hashlib.sha256((folder / "config.json").read_bytes())
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            for sample in range(_SAMPLES_OF_A_FILE):
                file.seek(path.stat().st_size * sample // _SAMPLES_OF_A_FILE)
                hasher.update(file.read(_SAMPLE_BYTES))
    return hasher.hexdigest()
