"""What a model's configuration says about how it may be run."""

import sys
from typing import Any

# A packed step has no mask, so a model that does not hand its window to the attention function would be wrong in
# silence. Each type here is tested against the plain pass, on prompts longer than its window.
PACKED_MODEL_TYPES = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3_text",
        "gpt_oss",
        "granite",
        "granitemoe",
        "granitemoehybrid",
        "llama",
        "mistral",
        "mixtral",
        "olmo2",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)
# Beside attention, these may have recurrent or convolutional layers, for which `recurrent/` has stand-ins.
HYBRID_MODEL_TYPES = frozenset({"granitemoehybrid", "lfm2", "qwen3_5_text"})
# Their images are runs of ordinary causal positions, so a language part from the list above packs them like text.
VISION_MODEL_TYPES = frozenset({"idefics3", "llava"})
# Their images attend in both directions or have positions on a grid, which a trie cannot share. Their text packs.
_TEXT_ONLY_WRAPPERS = frozenset({"gemma3", "qwen3_5"})
_RECURRENT_LAYER_TYPES = frozenset({"conv", "linear_attention"})
# Each layer of these is a plain RMS norm and attention, and then a plain RMS norm and a gated MLP.
_LLAMA_LIKE = frozenset({"granite", "granitemoehybrid", "llama", "mistral", "phi3", "qwen2", "qwen3", "smollm3"})


def can_fuse(config: Any) -> bool:
    """Whether an int8 layer may take over the norm and the gate before it."""
    has_experts = bool(getattr(config, "num_local_experts", 0))
    return config.model_type in _LLAMA_LIKE | {"qwen3_5_text"} and config.hidden_act == "silu" and not has_experts


def is_hybrid(config: Any) -> bool:
    """The layers decide, not the class: a hybrid class may hold attention layers only."""
    return bool(_layer_types(config) & _RECURRENT_LAYER_TYPES)


def can_pack(config: Any, device_type: str) -> bool:
    if config.model_type in VISION_MODEL_TYPES | _TEXT_ONLY_WRAPPERS:
        config = config.get_text_config()
    if is_hybrid(config):
        has_kernels = device_type == "cpu" and getattr(config, "hidden_act", "silu") == "silu"
        return config.model_type in HYBRID_MODEL_TYPES and has_kernels
    return (
        config.model_type in PACKED_MODEL_TYPES
        and _layer_types(config) <= {"full_attention", "sliding_attention"}
        and not getattr(config, "use_bidirectional_attention", False)
    )


def _layer_types(config: Any) -> set[str]:
    return set(getattr(config, "layer_types", None) or ())


def context_tokens(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or sys.maxsize


def cacheable_tokens(config: Any) -> int:
    """Past this length LongRoPE turns every position differently, so no shorter prompt's keys can serve.

    Dynamic RoPE does the same only past `context_tokens`, where prompts are refused.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    variants = [rope, *(variant for variant in rope.values() if isinstance(variant, dict))]
    switches = [each["original_max_position_embeddings"] for each in variants if each.get("rope_type") == "longrope"]
    return int(min(switches, default=sys.maxsize))


def bytes_per_token(config: Any, item_bytes: int) -> int:
    """The size of one token's keys and values, as if every layer kept them."""
    heads = getattr(config, "num_attention_heads", None) or 1
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    kept_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * kept_heads * head_size * item_bytes)
