"""OpenAI's Responses."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from openai.types.responses import Response

from sayso.core.images import RichText
from sayso.models.remote.apis.base import (
    OTHER,
    Completion,
    CompletionRequest,
    DecodingOptions,
    SchemaSupport,
    ServerKind,
    content_parts,
    counted,
)
from sayso.models.remote.apis.chat import positions


class ResponsesFormat:
    path = "/responses"
    has_logprobs = True
    has_prefill = False
    schema_supports: Sequence[SchemaSupport] = ("strict", "object")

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
