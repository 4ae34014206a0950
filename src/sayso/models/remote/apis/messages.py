"""Anthropic's Messages."""

from collections.abc import Sequence
from typing import Any

from anthropic.types import Message

from sayso.config import Effort, ReasoningConfig
from sayso.core.images import Image, RichText, concat, parts_of, plain_text
from sayso.lm.reads import Prompt
from sayso.models.remote.apis.base import (
    OTHER,
    Completion,
    CompletionRequest,
    DecodingOptions,
    Fields,
    SchemaSupport,
    ServerKind,
    content_parts,
    counted,
)

# Where a model takes only an effort or only a budget, these stand in for one another. No budget may be smaller.
_BUDGETS: dict[Effort, int] = {"low": 1024, "medium": 4096, "high": 16_384}


class MessagesFormat:
    path = "/v1/messages"
    has_logprobs = False
    has_prefill = False
    schema_supports: Sequence[SchemaSupport] = ("strict",)
    low_efforts: Sequence[Fields] = ({"output_config": {"effort": "low"}},)

    def decoding_options(self, server: ServerKind) -> Sequence[DecodingOptions]:
        off = {"thinking": {"type": "disabled"}} | ({} if server is OTHER else server.thinking_off)
        return [
            DecodingOptions(off | {"temperature": 0}),
            DecodingOptions(off),
            DecodingOptions({"thinking": {"type": "between_tools"}}),  # Some models' name for no thinking.
            DecodingOptions({}, thinks=True),
        ]

    def thinking_options(self, asked: ReasoningConfig) -> Sequence[ReasoningConfig]:
        """Older models take only a budget, and newer ones only an effort. None takes the effort `minimal`."""
        effort, budget = "low" if asked.effort == "minimal" else asked.effort, asked.budget_tokens
        common_effort = effort if effort is None or effort in _BUDGETS else "high"
        options: list[tuple[Effort | None, int | None]] = [(effort, budget), (common_effort, budget)]
        if budget:
            affordable = [name for name, tokens in _BUDGETS.items() if tokens <= budget] or ["low"]
            least = max(budget, _BUDGETS["low"])
            options += [(common_effort, least), (None, least), (effort or affordable[-1], None), (common_effort, None)]
        else:
            options.append((None, _BUDGETS[common_effort or "medium"]))
        return [
            asked.model_copy(update={"effort": each_effort, "budget_tokens": each_budget})
            for each_effort, each_budget in dict.fromkeys(options)
        ]

    def body(self, call: CompletionRequest, server: ServerKind, schema_support: SchemaSupport) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": _messages(call.prompt)}
        if system := [plain_text(turn.content) for turn in call.prompt.turns if turn.role == "system"]:
            body["system"] = "\n\n".join(system)
        output: dict[str, Any] = {}
        if call.schema and schema_support == "strict":
            output["format"] = {"type": "json_schema", "schema": call.schema}
        if call.thinking:
            budget = {"type": "enabled", "budget_tokens": call.thinking.budget_tokens}
            adaptive = {"type": "adaptive", "display": "summarized"}
            body |= server.thinking_on | {"thinking": budget if call.thinking.budget_tokens else adaptive}
            if call.thinking.effort:
                output["effort"] = call.thinking.effort
        return body | ({"output_config": output} if output else {})

    def reply(self, body: dict[str, Any]) -> Completion:
        message: Any = Message.construct(**body)
        usage, blocks = message.usage, message.content or ()  # Ollama writes null for no content.
        cached = usage.cache_read_input_tokens or 0
        return Completion(
            text="".join(block.text for block in blocks if block.type == "text"),
            usage=counted(
                usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0),
                usage.output_tokens,
                cached,
                usage.output_tokens_details and usage.output_tokens_details.thinking_tokens,
            ),
            thinking="\n\n".join(block.thinking for block in blocks if block.type == "thinking"),
            truncated=message.stop_reason in ("max_tokens", "model_context_window_exceeded"),
            refusal="it gave no reason" if message.stop_reason == "refusal" else None,
        )


def _messages(prompt: Prompt) -> list[dict[str, Any]]:
    """Anthropic caches only up to a marked block, so the last turn that opens with the question is cut after it."""
    turns = [turn for turn in prompt.turns if turn.role != "system"]
    messages = [{"role": turn.role, "content": _blocks(turn.content)} for turn in turns]
    question = prompt.seams[0] if prompt.seams else ""
    for turn, message in zip(reversed(turns), reversed(messages), strict=True):
        first, *rest = parts_of(turn.content)
        if question and turn.role == "user" and isinstance(first, str) and first.startswith(question):
            marked = {"type": "text", "text": question, "cache_control": {"type": "ephemeral"}}
            message["content"] = [marked, *_blocks(concat(first.removeprefix(question), *rest))]
            break
    return [message for message in messages if message["content"]]  # It rejects a blank turn.


def _blocks(content: RichText) -> list[dict[str, Any]]:
    def image_block(image: Image) -> dict[str, Any]:
        return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}

    return content_parts(content, "text", image_block)
