"""What a request is about: a piece of data or a conversation, as callers give it and as plain turns or text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sayso.core.content import Content, as_text, checked_content
from sayso.core.images import (
    IMAGE_PARTS,
    Image,
    RichText,
    as_rich_json,
    concat,
    images_in,
    join,
    parse_image,
    plain_text,
)
from sayso.errors import InvalidRequestError, located, quote, suggest

ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_PARTS = ("text", "input_text", "output_text")
_UNREADABLE_PARTS = ("audio", "input_audio", "video", "video_url", "file", "document")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Content
    id: str | None = None


@dataclass(frozen=True)
class Turn:
    role: str
    content: RichText
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class State:
    """`data` is the caller's `state`, or None for `messages`. `turns` is empty unless it is a conversation."""

    data: Content | None
    turns: tuple[Turn, ...] = ()

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for turn in self.turns for image in images_in(turn.content))


def parse_state(state: object = None, messages: object = None, *, always_data: bool = False) -> State:
    """Check the context of a request: exactly one of `state` and `messages`."""
    if (state is None) == (messages is None):
        found = "missing" if state is None else "given together with messages"
        raise InvalidRequestError(f"{found}. Give exactly one of state and messages.", ("state",))
    if messages is not None:
        with located("messages"):
            if not isinstance(messages, list | tuple) or not messages:
                raise InvalidRequestError(f'got {quote(messages)}. Write [{{"role": "user", "content": "..."}}].')
            return State(None, _parse_turns(checked_content([_plain(message) for message in messages])))
    with located("state"):
        data = checked_content(state)
        turns = data["messages"] if isinstance(data, dict) and data.keys() == {"messages"} else data
        is_conversation = isinstance(turns, list) and all(map(_is_turn, turns))
        return State(data, _parse_turns(turns) if is_conversation and not always_data else ())


def _plain(message: Any) -> object:
    # Agents keep the SDKs' own reply objects in their transcripts.
    return message.model_dump(mode="json", exclude_none=True) if hasattr(message, "model_dump") else message


def _is_turn(item: object) -> bool:
    return isinstance(item, dict) and item.get("role") in ROLES and ("content" in item or "tool_calls" in item)


def _parse_turns(messages: Content) -> tuple[Turn, ...]:
    turns = []
    for index, message in enumerate(messages):
        with located(index):
            turns.append(_parse_turn(message))
    return tuple(turns)


def _parse_turn(message: object) -> Turn:
    if not isinstance(message, dict):
        raise InvalidRequestError(f'got {quote(message)}. Write a turn as {{"role": "user", "content": "..."}}.')
    role = message.get("role")
    if role not in ROLES:
        raise InvalidRequestError(f"got {quote(role)}. {suggest(role, ROLES)}", ("role",))
    with located("tool_calls"):
        calls = _parse_tool_calls(message.get("tool_calls") or [])
    if legacy_call := message.get("function_call"):
        with located("function_call"):
            calls += (_parse_tool_call(legacy_call),)
    with located("content"):
        if "content" not in message and not calls and not message.get("refusal"):
            raise InvalidRequestError("missing. Give the turn a content, or tool_calls.")
        content = _content_text(message.get("refusal") or message.get("content"))
    call_id, name = _optional_text(message, "tool_call_id"), _optional_text(message, "name")
    return Turn(role, content, calls, call_id, name)


def _content_text(content: Any) -> RichText:
    if content is None:
        return ""
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return join("\n", [_part_text(part, index) for index, part in enumerate(content)])
    return as_text(content)


def _part_text(part: dict[str, Any], index: int) -> RichText | Image:
    with located(index):
        if part["type"] in _UNREADABLE_PARTS:
            raise InvalidRequestError(f"got a part of type {quote(part['type'])}. Give text and images only.")
        if part["type"] in IMAGE_PARTS:
            return parse_image(part)
        if part["type"] in _TEXT_PARTS and isinstance(part.get("text"), str):
            return str(part["text"])
        if part["type"] == "tool_result":
            with located("content"):
                return as_rich_json({**part, "content": _content_text(part.get("content"))})
        # Anything else, such as Anthropic's tool_use block, is evidence too: show all of it.
        return as_text(part)


def _parse_tool_calls(calls: object) -> tuple[ToolCall, ...]:
    if not isinstance(calls, list):
        raise InvalidRequestError(f"got {quote(calls)}. Put the tool calls in a list.")
    parsed = []
    for index, call in enumerate(calls):
        with located(index):
            parsed.append(_parse_tool_call(call))
    return tuple(parsed)


def _parse_tool_call(call: Any) -> ToolCall:
    function = call.get("function", call.get("custom", call)) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InvalidRequestError(f'got {quote(call)}. Write {{"function": {{"name": "...", "arguments": ...}}}}.')
    # Frameworks name the arguments differently, and a call judged without them would look harmless.
    rest = {key: value for key, value in function.items() if key not in ("name", "id", "type")}
    arguments = rest["arguments"] if rest.keys() == {"arguments"} else rest
    return ToolCall(function["name"], {} if arguments is None else arguments, _optional_text(call, "id"))


def _optional_text(fields: Mapping[str, Any], name: str) -> str | None:
    return None if fields.get(name) is None else as_text(fields[name])


def tools_as_text(turns: Iterable[Turn]) -> list[Turn]:
    """Only system, user and assistant turns of plain text: many templates drop everything else in silence."""
    tool_names: dict[str | None, str] = {}
    plain = []
    for turn in turns:
        tool_names.update((call.id, call.name) for call in turn.tool_calls if call.id)
        if turn.role == "tool":
            name = turn.name or tool_names.get(turn.tool_call_id)
            heading = f"Tool result from {name}: " if name else "Tool result: "
            plain.append(Turn("user", concat(heading, turn.content)))
        else:
            said = concat(f"{turn.name}: ", turn.content) if turn.name else turn.content
            calls = [f"Tool call: {call.name}({as_text(call.arguments)})" for call in turn.tool_calls]
            role = "system" if turn.role == "developer" else turn.role
            plain.append(Turn(role, join("\n", filter(None, [said, *calls]))))
    return plain


def transcript(turns: Iterable[Turn]) -> RichText:
    return join("\n", (concat(f"{turn.role}: ", turn.content) for turn in tools_as_text(turns)))


def state_text(state: State) -> str:
    """All that a state says, for a reader that sees neither turns nor images."""
    return plain_text(transcript(state.turns)) if state.turns or state.data is None else as_text(state.data)


def merge_neighbours(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    """Join plain turns of one role that follow each other, since some templates demand that roles alternate."""
    by_role = groupby(turns, key=lambda turn: turn.role)
    return tuple(Turn(role, join("\n\n", (turn.content for turn in run))) for role, run in by_role)


def without_system_role(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    return merge_neighbours(Turn("user", turn.content) if turn.role == "system" else turn for turn in turns)
