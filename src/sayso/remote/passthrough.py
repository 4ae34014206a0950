"""A server that speaks `/v1/systemone` itself. All of a request's questions go in one call."""

import math
from collections.abc import Sequence
from typing import Any

from sayso.answers import Usage
from sayso.errors import InvalidQuestionError, ProviderError, SaysoError, quote
from sayso.prompts.turns import tools_as_text
from sayso.questions import Choice, Noul, Question, Score, outcomes
from sayso.reads import DecisionRead, Notes, Scores
from sayso.remote.calls import Fields, counted
from sayso.remote.chat import chat_messages
from sayso.remote.connection import Connection
from sayso.remote.probing import Listing

# Servers round each probability, commonly to two decimals.
_SUM_TOLERANCE = 0.05
_ROUNDING = 0.005


async def decide(
    connection: Connection, listing: Listing, reads: Sequence[DecisionRead], extra_body: Fields, notes: Notes
) -> tuple[list[Scores | SaysoError], Usage]:
    state = reads[0].state
    body = {
        "model": listing.name,
        "state": chat_messages(tools_as_text(state.turns), state.images) if state.data is None else state.data,
        "questions": {read.question_id: _question(read, listing) for read in reads},
    }
    reply = await connection.post("/systemone", {**body, **extra_body})
    with connection.reading():
        answers, counts = reply["answers"], reply.get("usage") or {}
        usage = counted(*map(counts.get, ("input_tokens", "output_tokens", "x_cached_tokens", "x_reasoning_tokens")))
        for key in (read.question_id for read in reads):
            match answers.get(key):
                case {"x_missing_labels": list(labels)}:
                    notes.missing_labels[key] = tuple(map(str, labels))
        return [_scores(read.question, answers.get(read.question_id), connection) for read in reads], usage


def _question(read: DecisionRead, listing: Listing) -> dict[str, Any]:
    question = read.question.model_dump(mode="json", exclude={"instructions"})
    if read.question.instructions is not None:
        question["instructions"] = read.question.instructions
    if read.examples and listing.owner != "sayso":
        raise InvalidQuestionError(
            "/v1/systemone has no place for examples, except on sayso's own server. Remove them, or use another api.",
            ("questions", read.question_id, "examples"),
        )
    if read.examples:
        question["examples"] = [
            {"state": example.state.data, "answer": _answer(read.question, example.outcome)}
            for example in read.examples
        ]
    return question


def _answer(question: Question, outcome: str) -> object:
    return (
        outcome if isinstance(question, Choice) else int(outcome) if isinstance(question, Score) else outcome == "true"
    )


def _scores(question: Question, answer: object, connection: Connection) -> Scores | SaysoError:
    keys = outcomes(question)
    stated: dict[str, Any] = {}
    match question, answer:
        case Noul(), {"noul": int() | float() as yes}:
            stated = {"true": yes, "false": 1 - yes}
        case Choice() | Score(), {"probabilities": dict(listed)}:
            stated = listed
    if stated.keys() == set(keys) and all(type(value) in (int, float) and 0 <= value <= 1 for value in stated.values()):
        total = math.fsum(stated.values())
        if total and abs(total - 1) <= _SUM_TOLERANCE + _ROUNDING * len(keys):
            return {key: stated[key] / (1 if math.isclose(total, 1) else total) for key in keys}
    shown = "no answer" if answer is None else f"the answer {quote(connection.sdk.redact(str(answer)))}"
    return ProviderError(f"{connection.sdk.address} sent {shown}, where the probabilities of {quote(keys)} belong.")
