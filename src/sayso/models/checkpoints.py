"""A model's files: finding them in a folder, in the Hugging Face cache or on the Hub, and telling them apart."""

import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    IncompleteSnapshotError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from sayso.errors import ModelLoadError, SaysoError, first_line
from sayso.util.files import digest, remembered_file_digest

# Pickled weights and the repository's own code are left out: loading either would run it.
_MODEL_SUFFIXES = (".json", ".safetensors", ".jinja", ".txt", ".model")
_UNWANTED = ["*/*", "consolidated*"]
_TOKENIZER_FILES = ("tokenizer*", "chat_template.*", "*processor_config.json")


def model_folder(name: str, revision: str | None = None) -> Path:
    """A model that is already on this machine is used without touching the network."""
    with loading(name):
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _from_hub(name, revision)
        if not _holds_model(folder):
            raise ValueError(
                "it lacks config.json or some of its .safetensors weights. Use a model in transformers' format."
            )
        if (folder / "adapter_config.json").exists():
            raise ValueError(
                "it has a LoRA adapter, which sayso cannot apply. Merge the adapter into the weights (peft's "
                "merge_and_unload), or move its files away to use the base model."
            )
    return folder


def with_module_files(name: str, folder: Path, modules: Sequence[str]) -> Path:
    """An embedder keeps its last layers in subfolders, which are not downloaded with the rest."""
    if not Path(name).expanduser().is_dir():
        patterns = [f"{module}/{file}" for module in modules for file in ("config.json", "model.safetensors")]
        with suppress(LocalEntryNotFoundError):
            snapshot_download(name, revision=folder.name, allow_patterns=patterns)
    if missing := [module for module in modules if not (folder / module / "config.json").is_file()]:
        raise ValueError(f"it lacks {missing[0]}/config.json, which says how to use it. Download the whole model.")
    return folder


def full_name(name: str) -> str:
    """A name that means the same in any working directory."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def full_path(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def pinned_name(name: str, folder: Path) -> tuple[str, str | None]:
    """A full name and a commit that will find `folder` again, however the Hub's branches move."""
    return full_name(name), None if Path(name).expanduser().is_dir() else folder.name


def weights_digest(folder: Path) -> str:
    """Of the configuration and of every byte of the weights, so that a copy matches and a fine-tuned model does not."""
    return _files_digest(_model_files(folder))


def tokenizer_digest(folder: Path) -> str:
    """Of all that stands between a prompt and the model's input, the chat template included."""
    return _files_digest(path for pattern in _TOKENIZER_FILES for path in folder.glob(pattern) if path.is_file())


def _files_digest(paths: Iterable[Path]) -> str:
    try:
        return digest({path.name: remembered_file_digest(path) for path in sorted(paths)})
    except OSError as error:
        raise ModelLoadError(f"cannot read {error.filename}: {error.strerror}. Check the model's files.") from None


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Files from anywhere can make the libraries fail in any way. Whatever the way, give one line with the name."""
    # Importing torch and transformers makes a million objects, and the collector would walk them again and again.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except SaysoError:
        raise
    except Exception as error:
        raise ModelLoadError(f"cannot load the model {name!r}: {first_line(error)}") from error
    finally:
        if was_collecting:
            gc.enable()


def _model_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ["model.safetensors"]
    return [folder / name for name in {"config.json", *shards}]


def _holds_model(folder: Path) -> bool:
    return all(path.is_file() for path in _model_files(folder))


def _from_hub(name: str, revision: str | None) -> Path:
    def fetch(local_files_only: bool) -> Path:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=[f"*{suffix}" for suffix in _MODEL_SUFFIXES],
                ignore_patterns=_UNWANTED,
                local_files_only=local_files_only,
            )
        )

    try:
        with suppress(LocalEntryNotFoundError):
            if _holds_model(cached := fetch(local_files_only=True)) and any(cached.glob("tokenizer*")):
                return cached
        return fetch(local_files_only=False)
    except IncompleteSnapshotError as error:
        # The Hub is out of reach. Another program may have cached all that matters, though not all that we would.
        if _holds_model(Path(error.snapshot_path)):
            return Path(error.snapshot_path)
        raise ValueError("its download is unfinished. Connect to the network, and try again.") from error
    except GatedRepoError as error:
        raise ValueError("it is gated. Accept its terms on huggingface.co, then run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise ValueError(f"it has no revision {revision!r}. Give a branch, a tag or a commit.") from error
    except HFValidationError as error:
        raise ValueError(
            "there is no such folder, and no such model on Hugging Face. Check the spelling ('org/name')."
        ) from error
    except RepositoryNotFoundError as error:
        # The Hub answers alike for a model that is private and for one that does not exist.
        raise ValueError(
            "there is no such folder, and no such model on Hugging Face that you may see. If it is private, log in "
            "with `hf auth login`. If not, check the spelling ('org/name')."
        ) from error
    except Exception as error:  # The Hub's client lets through errors of the network, the disk and its helpers.
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(answer, HfHubHTTPError) and answer.response.status_code in (401, 403):
            raise ValueError(
                f"Hugging Face refused access ({answer.response.status_code}). Log in with `hf auth login`, "
                "or set $HF_TOKEN to a token that may read it."
            ) from error
        raise ValueError(
            "it is not on this machine, and the download failed. Check the spelling ('org/name' or a folder) "
            f"and the connection. ({first_line(error)})"
        ) from error
