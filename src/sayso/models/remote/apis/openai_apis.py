"""OpenAI's two APIs: Chat Completions, which nearly every server speaks, and Responses."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from openai.types.chat import ChatCompletion, ChatCompletionMessage
from openai.types.responses import Response
from pydantic import TypeAdapter

from sayso.config import ReasoningConfig
from sayso.core.images import Image, RichText
from sayso.core.states import Turn
from sayso.models.remote.apis.base import (
    OTHER,
    Completion,
    CompletionRequest,
    DecodingOptions,
    Fields,
    Position,
    SchemaSupport,
    ServerKind,
    content_parts,
    counted,
)

# The SDK checks no reply, and later code relies on these.
_LISTED = TypeAdapter(list[tuple[str, float]])
_LOW_EFFORTS = ("minimal", "low")


def _thinking_options(asked: ReasoningConfig) -> Sequence[ReasoningConfig]:
    return [asked, asked.model_copy(update={"effort": "low"})] if asked.effort == "minimal" else [asked]


class ChatFormat:
    path = "/chat/completions"
    has_logprobs = True
    has_prefill = True
    schema_supports: Sequence[SchemaSupport] = ("strict", "object")
    low_efforts: Sequence[Fields] = tuple({"reasoning_effort": effort} for effort in _LOW_EFFORTS)
    thinking_options = staticmethod(_thinking_options)

    def decoding_options(self, server: ServerKind) -> Sequence[DecodingOptions]:
        greedy = {"temperature": 0}
        # Ollama ignores the newer limit. OpenAI's reasoning models reject the older one, and a limit of a few tokens.
        return [
            DecodingOptions(greedy | server.thinking_off),
            DecodingOptions(greedy),
            DecodingOptions(greedy | server.thinking_off, "max_completion_tokens", fewest_tokens=16),
            DecodingOptions({}, "max_completion_tokens", fewest_tokens=16, thinks=True),
        ]

    def body(self, call: CompletionRequest, server: ServerKind, schema_support: SchemaSupport) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": chat_messages(call.prompt.turns)}
        if call.prompt.prefill:
            body["messages"].append({"role": "assistant", "content": call.prompt.prefill})
            body |= server.prefill
        if call.top:
            body |= {"logprobs": True, "top_logprobs": call.top}
        if call.schema and schema_support == "strict":
            schema = {"name": "answer", "strict": True, "schema": call.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif call.schema and schema_support == "object":
            body["response_format"] = {"type": "json_object"}
        if call.thinking:
            body |= server.thinking_on
            if effort := call.thinking.effort or ("medium" if server is OTHER else None):
                body["reasoning_effort"] = effort
        return body

    def reply(self, body: dict[str, Any]) -> Completion:
        completion: Any = ChatCompletion.construct(**body)
        choice, usage = completion.choices[0], completion.usage
        message = choice.message or ChatCompletionMessage(role="assistant")  # Gemini, if thinking took every token.
        extras = message.model_extra or {}
        filtered = "a content filter stopped the answer" if choice.finish_reason == "content_filter" else None
        return Completion(
            text=message.content or "",
            usage=counted(
                usage and usage.prompt_tokens,
                usage and usage.completion_tokens,
                usage and usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens,
                usage and usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens,
            ),
            thinking=extras.get("reasoning_content") or extras.get("reasoning") or "",
            positions=positions(choice.logprobs and choice.logprobs.content),
            truncated=choice.finish_reason == "length",
            refusal=message.refusal or filtered,
            body=body,
        )


def chat_messages(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    def content(text: RichText) -> object:
        return text if isinstance(text, str) else content_parts(text, "text", Image.as_part)

    return [{"role": turn.role, "content": content(turn.content)} for turn in turns]


def positions(logprobs: Iterable[Any] | None) -> list[Position]:
    found = []
    for generated in logprobs or ():
        listed = [(rival.token, rival.logprob) for rival in generated.top_logprobs or ()]
        if generated.token not in dict(listed):
            listed.append((generated.token, generated.logprob))
        # JSON has no minus infinity, so llama.cpp writes null.
        measured = [(text, value) for text, value in listed if value is not None]
        found.append(Position(generated.token, _LISTED.validate_python(measured)))
    return found


class ResponsesFormat:
    path = "/responses"
    has_logprobs = True
    has_prefill = False
    schema_supports: Sequence[SchemaSupport] = ("strict", "object")
    low_efforts: Sequence[Fields] = tuple({"reasoning": {"effort": effort}} for effort in _LOW_EFFORTS)
    thinking_options = staticmethod(_thinking_options)

    def decoding_options(self, server: ServerKind) -> Sequence[DecodingOptions]:
        off = {"reasoning": {"effort": "none"}} if server is OTHER else server.thinking_off
        greedy = {"temperature": 0}
        # OpenAI takes no lower limit than 16.
        decoding = partial(DecodingOptions, limit_field="max_output_tokens", fewest_tokens=16 if server is OTHER else 1)
        return [decoding(greedy | off), decoding(greedy), decoding({}, thinks=True)]

    def body(self, call: CompletionRequest, server: ServerKind, schema_support: SchemaSupport) -> dict[str, Any]:
        def content(text: RichText) -> object:
            if isinstance(text, str):
                return text
            return content_parts(text, "input_text", lambda image: {"type": "input_image", "image_url": image.url})

        turns = [{"type": "message", "role": turn.role, "content": content(turn.content)} for turn in call.prompt.turns]
        body: dict[str, Any] = {"input": turns, "store": False}
        if call.top:
            body |= {"top_logprobs": call.top, "include": ["message.output_text.logprobs"]}
        if call.schema and schema_support == "strict":
            body["text"] = {"format": {"type": "json_schema", "name": "answer", "strict": True, "schema": call.schema}}
        elif call.schema and schema_support == "object":
            body["text"] = {"format": {"type": "json_object"}}
        if call.thinking:
            effort, summary = call.thinking.effort or "medium", call.thinking.summary
            body |= server.thinking_on | {"reasoning": {"effort": effort} | ({"summary": summary} if summary else {})}
        return body

    def reply(self, body: dict[str, Any]) -> Completion:
        response: Any = Response.construct(**body)
        said = [part for item in response.output if item.type == "message" for part in item.content]
        texts = [part for part in said if part.type == "output_text"]
        thoughts = [
            part.text
            for item in response.output
            if item.type == "reasoning"
            for part in item.summary or item.content or ()
        ]
        stopped_for = response.incomplete_details and response.incomplete_details.reason
        filtered = "a content filter stopped the answer" if stopped_for == "content_filter" else None
        usage = response.usage
        return Completion(
            text="".join(part.text for part in texts),
            usage=counted(
                usage and usage.input_tokens,
                usage and usage.output_tokens,
                usage and usage.input_tokens_details and usage.input_tokens_details.cached_tokens,
                usage and usage.output_tokens_details and usage.output_tokens_details.reasoning_tokens,
            ),
            thinking="\n\n".join(thoughts),
            positions=positions(texts[0].logprobs if texts else None),
            truncated=response.status == "incomplete",
            refusal=next((part.refusal for part in said if part.type == "refusal"), filtered),
        )
