"""Keeps a model's int8 weights on disk, since making them takes several times as long as loading them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sayso.errors import first_line
from sayso.fingerprints import digest
from sayso.local.files import file_stamps
from sayso.replacing import replacing
from sayso.store import cache_folder

Read = Callable[[Sequence[str]], list[Tensor]]

# Raise it with any change to the sample, the rounding or the names.
_RECIPE = 1


def stored_tensors(model: Path, make: Callable[[], dict[str, Tensor]]) -> Read:
    """Each tensor can be read once. The file only saves time, so it is no fault if it is cut short or unwritable."""
    folder = cache_folder() / "int8" / digest(str(model.resolve()))[:16]
    file = folder / f"{digest(_RECIPE, file_stamps(model))[:16]}.safetensors"
    with suppress(OSError, SafetensorError), safe_open(file, "pt"):
        return partial(_read, file)
    tensors = make()
    try:
        _write(file, tensors)
    except (OSError, SafetensorError) as error:
        remedy = "Each start will make them again, until $SAYSO_CACHE names a folder with room."
        logging.getLogger("sayso").warning(
            "Cannot keep the int8 weights in %s: %s. %s", folder, first_line(error), remedy
        )
    return lambda names: [tensors.pop(name) for name in names]


def _read(file: Path, names: Sequence[str]) -> list[Tensor]:
    """The kernels make their own copy of the weights. Once all else is copied too, the file leaves memory again."""
    with safe_open(file, "pt") as tensors:
        mapped = [tensors.get_tensor(name) for name in names]
    return [tensor if tensor.dtype == torch.int8 else tensor.clone() for tensor in mapped]


def _write(file: Path, tensors: dict[str, Tensor]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # A private model stays private.
    for outdated in set(file.parent.glob("*.safetensors")) - {file}:
        outdated.unlink()
    with replacing(file) as staged:
        save_file(tensors, staged)
