"""Devices: what "auto" means for one and for its precision, and how threads share it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

from sayso.config import Precision
from sayso.errors import InvalidRequestError, first_line, quote
from sayso.models.local.pytorch.cpu import has_bfloat16_kernel, has_int8_kernel

# In int8, all but the large matrix products stay in float32.
DTYPES: dict[Precision, torch.dtype] = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "int8": torch.float32,
}
_MPS_LOCK = threading.RLock()


def pick_device(name: str, precision: Precision = "auto") -> torch.device:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    best = "cpu" if precision == "int8" else present[0]
    kind, _, index = (best if name == "auto" else name).partition(":")
    if kind not in present or (index and not (index.isdecimal() and int(index) < counts[kind])):
        raise InvalidRequestError(
            f"got {quote(name)}, which this machine does not have. Use 'auto' or one of {present}.", ("device",)
        )
    if precision == "int8" and kind != "cpu":
        raise InvalidRequestError(f"got {quote(name)}, but int8 runs only on a CPU. Use 'auto' or 'cpu'.", ("device",))
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind == "cuda" and (problem := _problem_with(device)):
        if name != "auto":
            raise InvalidRequestError(f"got {quote(name)}, but {problem}, or use 'cpu'.", ("device",))
        _note_once(f"Using the CPU, since {problem}.")
        return torch.device("cpu")
    return device


def _problem_with(device: torch.device) -> str | None:
    """A card is counted even if it is full, if its driver is too old, or if torch has no kernels for it."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError) as error:
        fault = first_line(error)
        if "out of memory" in fault:  # The driver's own error for it has no class of its own.
            return "the GPU has no free memory. Stop what else is using it"
        return f"this build of torch cannot use the GPU ({fault}). Install one that suits the card and its driver"
    return None


@contextmanager
def fitting_in_memory() -> Iterator[None]:
    """For use while loading. torch's own message is a paragraph about its allocator."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ValueError(
            "it does not fit in the GPU's free memory. Stop what else is using the GPU, or use a smaller model or "
            "the device 'cpu'."
        ) from error


@cache
def _note_once(note: str) -> None:
    logging.getLogger("sayso").warning(note)


def taking_turns() -> AbstractContextManager[object]:
    """Two threads that use Apple's GPU at once can abort the process."""
    return _MPS_LOCK if torch.backends.mps.is_available() else nullcontext()


@contextmanager
def computing() -> Iterator[None]:
    with taking_turns(), torch.inference_mode():
        yield


def pick_precision(device: torch.device, suits: Callable[[Precision], bool]) -> Precision:
    """Most CPUs emulate bfloat16, many times slower than float32. Float16 overflows in some models."""
    if device.type == "cpu":
        if has_int8_kernel() and suits("int8"):
            return "int8"
        return "bfloat16" if has_bfloat16_kernel() and suits("bfloat16") else "float32"
    # From capability 7, as in a T4, torch can compute in bfloat16, which halves the memory if not the time.
    has_bfloat16 = device.type == "mps" or torch.cuda.get_device_capability(device)[0] >= 7
    return "bfloat16" if has_bfloat16 else "float32"
