"""Puts a model's weights on a device, in a precision that is fast there, behind the right runner."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer
from transformers.utils import logging as transformers_logging

from sayso.config import Settings
from sayso.errors import InvalidRequestError, quote
from sayso.models.local.engine.work import ModelRunner
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.cpu import (
    ShortInputLinear,
    compute_in_float32,
    keep_freed_memory,
    release_helper_threads,
    swap_linears,
)
from sayso.models.local.pytorch.devices import DTYPES, fitting_in_memory, pick_device, taking_turns
from sayso.models.local.pytorch.int8.conversion import compute_in_int8
from sayso.models.local.pytorch.packed import PackedRunner
from sayso.models.local.pytorch.recurrent.mixers import swap_mixers
from sayso.models.local.pytorch.recurrent.runner import HybridRunner
from sayso.models.local.pytorch.snapshot import SnapshotRunner
from sayso.models.local.pytorch.vision import Vision
from sayso.models.local.tokens.chat import ChatEncoder

# Qwen3.5's 16-bit checkpoints have these vectors in float32, which is no reason to widen all their matrices.
_WIDE_VECTOR = re.compile(r"model\..*(layers\.\d+\.linear_attn\.(?:A_log|norm\.weight))")
# Unless it is told not to, transformers downloads compiled kernels for a GPU, and runs them.
NO_FETCHED_CODE: dict[str, Any] = {"trust_remote_code": False, "use_kernels": False}


@dataclass(frozen=True)
class LoadedModel:
    runner: ModelRunner
    layers: nn.ModuleList
    encoder: ChatEncoder
    device: torch.device
    vision: Vision | None


@fitting_in_memory()
def load_model(folder: Path, settings: Settings, depth: int | None = None) -> LoadedModel:
    """With a `depth`, the model ends at that layer, and the output of every layer is right at every token.

    The precision is not "auto".
    """
    device = pick_device(settings.device, settings.precision)
    precision = settings.precision
    dtype = DTYPES[precision]
    with quietly(), taking_turns():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        packs = architectures.can_pack(config, device.type)
        if precision == "int8" and not packs:
            problem = f"got 'int8', which sayso does not have for the architecture {quote(config.model_type)}."
            raise InvalidRequestError(f"{problem} Use 'auto'.", ("precision",))
        has_vision = config.model_type in architectures.VISION_MODEL_TYPES
        weights = partial(_weights, AutoModelForImageTextToText if has_vision else AutoModelForCausalLM, folder)
        if packs and device.type == "cpu" and dtype == torch.float32:
            model = _cpu_model(weights, folder)
        else:
            model = weights(dtype).to(device)
            if device.type == "cpu" and dtype == torch.float32:
                swap_linears(model, ShortInputLinear)
        is_hybrid = architectures.is_hybrid(config.get_text_config())
        if packs and is_hybrid:
            swap_mixers(model.get_decoder())
        vision = _vision(model, folder, tokenizer) if has_vision and packs else None
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template. Use an instruction-tuned model.")
        max_tokens = min(architectures.context_tokens(config.get_text_config()), settings.max_prompt_tokens)
        # Packed keys and values can be cut anywhere later on. A snapshot has to be taken in the right place.
        encoder = ChatEncoder(tokenizer, max_tokens, finds_seams=is_hybrid or not packs, wants_parts=vision is not None)
        runner_class = HybridRunner if is_hybrid else PackedRunner
        opening = compute_in_int8(model, folder, encoder, depth, runner_class) if precision == "int8" else None
        runner = runner_class(model, dtype, vision, opening) if packs else SnapshotRunner(model, dtype)
    layers = next(module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList))
    if depth:
        del layers[depth:]
    elif isinstance(runner, PackedRunner):
        runner.shorten_last_layer()
    keep_freed_memory()
    release_helper_threads()
    return LoadedModel(runner, layers, encoder, device, vision)


def is_packed_text_model(folder: Path) -> bool:
    """On a CPU."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return architectures.can_pack(config, "cpu") and config.model_type not in architectures.VISION_MODEL_TYPES


def _cpu_model(weights: Callable[[torch.dtype], Any], folder: Path) -> Any:
    model = weights(_stored_dtype(folder))
    if any(buffer.is_floating_point() and buffer.dtype != torch.float32 for buffer in model.buffers()):
        model = weights(torch.float32)  # A constant of the model was rounded as it was built.
    compute_in_float32(model.base_model, model.get_decoder())
    for name, file in _stored_tensors(folder):
        if match := _WIDE_VECTOR.fullmatch(name):
            model.get_decoder().get_parameter(match[1]).data = file.get_tensor(name).float()
    return model


def _vision(model: Any, folder: Path, tokenizer: Any) -> Vision:
    if not find_spec("PIL"):
        raise ValueError("it reads images, which needs Pillow. In sayso's folder, run: pip install '.[images]'")
    from transformers import AutoProcessor  # Slow to import, and few models need it.

    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    tokenizer.chat_template = processor.chat_template or tokenizer.chat_template
    return Vision(model, processor)


def _stored_dtype(folder: Path) -> torch.dtype:
    """The narrowest type that loses nothing. The files are asked, since a config's word may be out of date."""
    tensors = ((name, file) for name, file in _stored_tensors(folder) if not _WIDE_VECTOR.fullmatch(name))
    stored = {file.get_slice(name).get_dtype() for name, file in tensors}
    return torch.bfloat16 if stored == {"BF16"} else torch.float16 if stored == {"F16"} else torch.float32


def _stored_tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each one's name, and its file, which is open until the next."""
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            yield from ((name, file) for name in file.keys())  # noqa: SIM118


def _weights(auto_class: Any, folder: Path, dtype: torch.dtype) -> Any:
    model, report = auto_class.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **NO_FETCHED_CODE
    )
    if report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ValueError(f"its files lack the weights {quote(sorted(report['missing_keys']))}. Use a chat model.")
    layers = {name for name, module in model.named_modules() if isinstance(module, nn.Linear | nn.Embedding)}
    # transformers would drop them, though they change what a layer computes: the scales of FP8, or an adapter.
    if unused := sorted(key for key in report["unexpected_keys"] if layers & set(accumulate(key.split("."), _joined))):
        raise ValueError(
            f"its files have the weights {quote(unused)}, which sayso cannot apply. Use a copy that is not "
            "quantised, with any adapter merged in."
        )
    return model.eval()


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}"


@contextmanager
def quietly() -> Iterator[None]:
    """Loading from disk is quick, and its faults become errors of ours, so its bars and notes are only noise."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(hook)
