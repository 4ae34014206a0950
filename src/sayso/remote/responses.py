"""OpenAI's Responses."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from openai.types.responses import Response

from sayso.remote.calls import Call, Manner, Reply, SchemaSupport, counted
from sayso.remote.chat import positions
from sayso.remote.contents import has_image, parts
from sayso.remote.servers import OTHER, Server


class ResponsesSurface:
    path = "/responses"
    has_logprobs = True
    has_prefill = False
    schema_supports: Sequence[SchemaSupport] = ("strict", "object")

    def manners(self, server: Server) -> Sequence[Manner]:
        off = {"reasoning": {"effort": "none"}} if server is OTHER else server.thinking_off
        greedy = {"temperature": 0}
        # OpenAI takes no lower limit than 16.
        manner = partial(Manner, limit_field="max_output_tokens", fewest_tokens=16 if server is OTHER else 1)
        return [manner(greedy | off), manner(greedy), manner({}, thinks=True)]

    def body(self, call: Call, server: Server, schema_support: SchemaSupport) -> dict[str, Any]:
        def content(text: str) -> object:
            if not has_image(text):
                return text
            return parts(
                text, call.prompt.images, "input_text", lambda image: {"type": "input_image", "image_url": image.url}
            )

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

    def reply(self, body: dict[str, Any]) -> Reply:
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
        return Reply(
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
