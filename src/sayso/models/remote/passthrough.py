"""A server that speaks `/v1/systemone` itself. All of a request's questions go in one call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sayso.config import Settings
from sayso.core.model import CheckedQuestion, CheckedQuestions, Decider, Decisions, Identity, Trace
from sayso.core.questions import Choice, Noul, Question, Score, outcomes, wire_answer
from sayso.core.scoring import Decision
from sayso.core.states import State, tools_as_text
from sayso.errors import InvalidQuestionError, InvalidRequestError, ProviderError, SaysoError, quote
from sayso.models.remote.apis.base import counted
from sayso.models.remote.apis.openai_apis import chat_messages
from sayso.models.remote.connection import Connection
from sayso.models.remote.probing import Listing
from sayso.models.remote.served import ServedModel
from sayso.util.files import digest
from sayso.util.tasks import Task

# Servers round each probability, commonly to two decimals.
_SUM_TOLERANCE = 0.05
_ROUNDING = 0.005
_COUNTS = ("input_tokens", "output_tokens", "x_cached_tokens", "x_reasoning_tokens")


class PassthroughModel(ServedModel):
    def __init__(self, settings: Settings, sdk_client: object) -> None:
        for name, default in {"method": "auto", "prompt": "auto", "reasoning": None}.items():
            if getattr(settings, name) != default:
                raise InvalidRequestError("with api 'systemone', the server decides this. Leave it out.", (name,))
        super().__init__(settings, sdk_client)

    async def probe(self, listing: Listing) -> None:
        self.certified = listing.certified

    def identity(self) -> Task[Identity]:
        listing = yield from self.connect()
        return Identity(listing.weights, options=self.served_options("systemone", has_prefill=False))

    def question_keys(self, questions: CheckedQuestions) -> Task[dict[str, str]]:
        """The server may go by a question's id, or by the other questions."""
        keys = yield from super().question_keys(questions)
        everything = digest(keys)
        return {key: digest(everything, key) for key in keys}

    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        listing = yield from self.connect()
        on_the_wire = {key: _question(key, asked, listing) for key, asked in questions.items()}
        return _PassthroughDecider(self, questions, on_the_wire)


@dataclass(frozen=True)
class _PassthroughDecider:
    model: PassthroughModel
    questions: CheckedQuestions
    on_the_wire: Mapping[str, Any]

    def decide(self, state: State, trace: Trace) -> Task[Decisions]:
        model, connection = self.model, self.model.connection
        body = {
            "model": model.name,
            "state": chat_messages(tools_as_text(state.turns)) if state.data is None else state.data,
            "questions": self.on_the_wire,
            **model.settings.extra_body,
        }
        post = partial(connection.post, "/systemone", body)
        reply = yield model.loop.submit(partial(model.in_time, post, trace.started_at))
        trace.method = "systemone"
        with connection.reading():
            answers, counts = reply["answers"], reply.get("usage") or {}
            trace.spent.append(counted(*map(counts.get, _COUNTS)))
            return {
                key: _decision(asked.question, answers.get(key), connection) for key, asked in self.questions.items()
            }


def _question(question_id: str, asked: CheckedQuestion, listing: Listing) -> dict[str, Any]:
    question = asked.question.model_dump(mode="json", exclude={"instructions"})
    if asked.question.instructions is not None:
        question["instructions"] = asked.question.instructions
    if asked.examples and listing.owner != "sayso":
        raise InvalidQuestionError(
            "/v1/systemone has no place for examples, except on sayso's own server. Remove them, or use another api.",
            ("questions", question_id, "examples"),
        )
    if asked.examples:
        question["examples"] = [
            {"state": example.state.data, "answer": wire_answer(asked.question, example.outcome)}
            for example in asked.examples
        ]
    return question


def _decision(question: Question, answer: Any, connection: Connection) -> Decision | SaysoError:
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
            scale = 1 if math.isclose(total, 1) else total
            estimated = answer.get("x_missing_labels")
            missing = tuple(map(str, estimated)) if isinstance(estimated, list) else ()
            accepted = answer.get("x_accepted")
            probabilities = [stated[key] / scale for key in keys]
            return Decision(probabilities, accepted if isinstance(accepted, bool) else None, missing)
    shown = "no answer" if answer is None else f"the answer {quote(connection.sdk.redact(str(answer)))}"
    return ProviderError(f"{connection.sdk.address} sent {shown}, where the probabilities of {quote(keys)} belong.")
