"""What every dialect comes down to: calls to the client."""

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
    answers = {key: answer for response in responses for key, answer in response.answers.items()}
    readings = {key: each for response in responses for key, each in (response.diagnostics or {}).items()}
    usage = {name: sum(getattr(response.usage, name) for response in responses) for name in Usage.model_fields}
    merged = {
        "answers": {key: answers[key] for key in question_ids},
        "usage": Usage(**usage),
        "diagnostics": None if responses[0].diagnostics is None else readings,
    }
    return responses[0].model_copy(update=merged)
