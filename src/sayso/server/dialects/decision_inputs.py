"""The messages, tool calls and parts of `/v1/decisions`, turned into the turns and text that the client reads."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from sayso.content import as_text
from sayso.errors import located
from sayso.images import Image, parse_image


class TextPart(BaseModel):
    type: Literal["input_text", "output_text"]
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    refusal: str

    @property
    def text(self) -> str:
        return self.refusal


class JsonPart(BaseModel):
    type: Literal["input_json"]
    data: dict[str, Any] | list[Any]

    @property
    def text(self) -> str:
        return as_text(self.data)


class ImagePart(BaseModel):
    type: Literal["input_image"]
    image_url: str = Field(description="A data URL. The server fetches nothing.")

    @cached_property
    def image(self) -> Image:
        return parse_image(self.model_dump())

    @property
    def text(self) -> str:
        return self.image.placeholder


Parts = str | list[Annotated[TextPart | RefusalPart | JsonPart | ImagePart, Field(discriminator="type")]]


class InputMessage(BaseModel):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts

    def message(self) -> dict[str, Any]:
        return {"role": self.role, "content": _content(self.content)}


class InputToolCall(BaseModel):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    arguments: str = Field(validation_alias=AliasChoices("arguments", "input"))

    def message(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"role": "assistant", "tool_calls": [{"id": self.call_id, "type": "function", "function": function}]}


class InputToolOutput(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Parts

    def message(self) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self.call_id, "content": _content(self.output)}


def _item_type(item: Any) -> Any:
    """A message may leave its type out."""
    return {"type": "message", **item} if isinstance(item, dict) else item


InputItem = Annotated[
    InputMessage | InputToolCall | InputToolOutput, Field(discriminator="type"), BeforeValidator(_item_type)
]


def text_of(instructions: Parts) -> str:
    """Images leave their placeholders."""
    if isinstance(instructions, str):
        return instructions
    texts = []
    for index, part in enumerate(instructions):
        with located("instructions", index):
            texts.append(part.text)
    return "\n".join(texts)


def images_of(parts: Parts) -> list[Image]:
    return [] if isinstance(parts, str) else [part.image for part in parts if isinstance(part, ImagePart)]


def _content(parts: Parts) -> str | list[dict[str, Any]]:
    if isinstance(parts, str):
        return parts
    return [part.model_dump() if isinstance(part, ImagePart) else {"type": "text", "text": part.text} for part in parts]
