"""Keeps a model's int8 weights on disk, so that they are made only once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sayso.errors import first_line
from sayso.models.checkpoints import tokenizer_digest, weights_digest
from sayso.util.files import atomic_write, cache_folder, digest, remembered_file_digest

ReadTensors = Callable[[Sequence[str]], list[Tensor]]

# Raise it with any change to a sample, the rounding or the tensors' names.
_RECIPE = 2
_CHECKSUM = ".sha256"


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
