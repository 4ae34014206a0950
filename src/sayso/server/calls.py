"""What every dialect comes down to: calls to the client."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sayso.answers import SystemOneResponse, Usage


@dataclass(frozen=True)
class Call:
    """The arguments of `system_one`, as the caller wrote them. The client checks them."""

    state: Any = None
    messages: Any = None
    questions: Any = None
    examples: Any = None
    diagnostics: bool = False


def merge_responses(responses: Sequence[SystemOneResponse], question_ids: Sequence[str]) -> SystemOneResponse:
    """One response, in the order of `question_ids`, for questions that were asked in several calls."""

    def joined(field: str) -> dict[str, Any] | None:
        pieces = [piece for response in responses if (piece := getattr(response, field)) is not None]
        whole = ChainMap(*pieces)
        return {key: whole[key] for key in question_ids if key in whole} if pieces else None

    usage = {name: sum(getattr(response.usage, name) for response in responses) for name in Usage.model_fields}
    by_id = {field: joined(field) for field in ("answers", "reasoning", "diagnostics")}
    return responses[0].model_copy(update={**by_id, "usage": Usage(**usage)})
