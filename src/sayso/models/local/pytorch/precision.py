"""What "auto" means for a device and for a precision."""

from pathlib import Path

import torch

from sayso.config import Precision
from sayso.errors import InvalidRequestError, quote
from sayso.models.local.measured import measured_model
from sayso.models.local.pytorch.int8.projection import has_fast_kernel

# In int8, all but the large matrix products stay in float32.
DTYPES: dict[Precision, torch.dtype] = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "int8": torch.float32,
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
        return "int8" if has_fast_kernel() and measured_model(folder).checked_in_int8 else "float32"
    has_bfloat16 = device.type == "mps" or torch.cuda.get_device_capability(device)[0] >= 8
    return "bfloat16" if has_bfloat16 else "float32"
