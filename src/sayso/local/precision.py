"""What "auto" means for a device and for a precision."""

from pathlib import Path

import torch

from sayso.errors import InvalidRequestError, quote
from sayso.local.files import config_digest
from sayso.local.int8.kernels import has_fast_kernel
from sayso.settings import Precision

# In int8, all but the large matrix products stay in float32.
DTYPES: dict[Precision, torch.dtype] = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "int8": torch.float32,
}
# By `config_digest`, the models whose accuracy holds and whose probabilities move no more than under llama.cpp's Q8_0.
_CHECKED_IN_INT8 = {
    "9202d328d8368958aab7dad89a8e6aa35c250b3a2eedd2d8850ee0bcceca65f6",  # ibm-granite/granite-3.3-2b-instruct
    "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee",  # HuggingFaceTB/SmolLM2-360M-Instruct
}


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
    return torch.device(kind, int(index)) if index else torch.device(kind)


def pick_precision(precision: Precision, device: torch.device, folder: Path) -> Precision:
    """Most CPUs emulate bfloat16, many times slower than float32. Float16 overflows in some models."""
    if precision != "auto":
        return precision
    if device.type == "cpu":
        return "int8" if has_fast_kernel() and config_digest(folder) in _CHECKED_IN_INT8 else "float32"
    return "bfloat16" if device.type == "mps" or torch.cuda.get_device_capability(device)[0] >= 8 else "float32"
