"""What is particular to each kind of server. Most drop unknown fields in silence, and the hosted ones reject them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Server:
    """Each dict holds fields for a request's body. `prefill` is empty where a last assistant turn needs none."""

    name: str
    thinking_off: dict[str, Any]
    thinking_on: dict[str, Any] = field(default_factory=dict)
    prefill: dict[str, Any] = field(default_factory=dict)
    grammar: Callable[[str], dict[str, Any]] = lambda grammar: {"grammar": grammar}


_OFF, _ON = ({"chat_template_kwargs": {"enable_thinking": thinks}} for thinks in (False, True))
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}

LLAMA_CPP = Server("llama.cpp", _OFF, _ON)
VLLM = Server("vLLM", _OFF, _ON, _CONTINUE, lambda grammar: {"structured_outputs": {"grammar": grammar}})
SGLANG = Server("SGLang", _OFF, _ON, _CONTINUE, lambda grammar: {"ebnf": grammar})
OTHER = Server("other", {"reasoning_effort": "none"})

# By the `owned_by` of the models that a server lists.
BY_OWNER = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG}
