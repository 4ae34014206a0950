"""Rewrites a conversation into turns that any chat template takes, without losing any of it."""

from collections.abc import Iterable
from itertools import groupby

from sayso.content import as_text
from sayso.images import describe_images
from sayso.states import State, Turn


def tools_as_text(turns: Iterable[Turn]) -> list[Turn]:
    """Only system, user and assistant turns of plain text: many templates drop everything else in silence."""
    tool_names: dict[str | None, str] = {}
    plain = []
    for turn in turns:
        tool_names.update((call.id, call.name) for call in turn.tool_calls if call.id)
        if turn.role == "tool":
            name = turn.name or tool_names.get(turn.tool_call_id)
            plain.append(Turn("user", f"Tool result{f' from {name}' if name else ''}: {turn.content}"))
        else:
            said = f"{turn.name}: {turn.content}" if turn.name else turn.content
            calls = [f"Tool call: {call.name}({as_text(call.arguments)})" for call in turn.tool_calls]
            role = "system" if turn.role == "developer" else turn.role
            plain.append(Turn(role, "\n".join(filter(None, [said, *calls]))))
    return plain


def transcript(turns: Iterable[Turn]) -> str:
    return "\n".join(f"{turn.role}: {turn.content}" for turn in tools_as_text(turns))


def state_text(state: State) -> str:
    """All that a state says, for a reader that sees neither turns nor images."""
    return describe_images(transcript(state.turns)) if state.turns or state.data is None else as_text(state.data)


def merge_neighbours(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    """Join plain turns of one role that follow each other, since some templates demand that roles alternate."""
    by_role = groupby(turns, key=lambda turn: turn.role)
    return tuple(Turn(role, "\n\n".join(turn.content for turn in run)) for role, run in by_role)


def without_system_role(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    return merge_neighbours(Turn("user", turn.content) if turn.role == "system" else turn for turn in turns)
