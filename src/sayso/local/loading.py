"""Puts a model's weights on a device, in a precision that is fast there, behind the right runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from sayso.errors import InvalidRequestError, ModelLoadError, quote
from sayso.local import architectures
from sayso.local.cpu_linear import compute_in_float32
from sayso.local.packed import PackedRunner
from sayso.local.snapshot import SnapshotRunner
from sayso.local.work import Runner
from sayso.settings import Precision


@dataclass(frozen=True)
class LoadedModel:
    runner: Runner
    tokenizer: Any
    context_tokens: int


def pick_device(name: str) -> torch.device:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    kind, _, index = (present[0] if name == "auto" else name).partition(":")
    if kind not in present or (index and not (index.isdecimal() and int(index) < counts[kind])):
        raise InvalidRequestError(
            f"got {quote(name)}, which this machine does not have. Use 'auto' or one of {present}.", ("device",)
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Most CPUs emulate bfloat16, many times slower than float32. Float16 overflows in some models."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[precision]
    native = device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8)
    return torch.bfloat16 if native else torch.float32


def load_model(folder: Path, device: torch.device, dtype: torch.dtype) -> LoadedModel:
    with _quiet():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not tokenizer.chat_template:
            raise ModelLoadError("it has no chat template. Use an instruction-tuned model.")
        runner: Runner
        if not architectures.can_pack(config):
            runner = SnapshotRunner(_weights(folder, dtype).to(device), dtype)
        elif device.type == "cpu" and dtype == torch.float32:
            runner = PackedRunner(_cpu_weights(folder), dtype)
        else:
            runner = PackedRunner(_weights(folder, dtype).to(device), dtype)
    return LoadedModel(runner, tokenizer, architectures.context_tokens(config.get_text_config()))


def _cpu_weights(folder: Path) -> Any:
    model = _weights(folder, _stored_dtype(folder))
    if any(buffer.is_floating_point() and buffer.dtype != torch.float32 for buffer in model.buffers()):
        model = _weights(folder, torch.float32)  # A constant of the model was rounded as it was built.
    compute_in_float32(model.base_model)
    return model


def _stored_dtype(folder: Path) -> torch.dtype:
    """The narrowest type that loses nothing. The files are asked, since a config's word may be out of date."""
    stored = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as tensors:
            stored |= {tensors.get_slice(name).get_dtype() for name in tensors.keys()}  # noqa: SIM118
    return torch.bfloat16 if stored == {"BF16"} else torch.float16 if stored == {"F16"} else torch.float32


def _weights(folder: Path, dtype: torch.dtype) -> Any:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    model, report = loaded
    if report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ModelLoadError(f"its files lack the weights {quote(sorted(report['missing_keys']))}. Use a chat model.")
    return model.eval()


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading from disk is quick, and its faults become errors of ours, so its bars and notes are only noise."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(hook)
