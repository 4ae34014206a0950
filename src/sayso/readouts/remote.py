"""The readouts for a model behind an API. Each takes one call, and corrects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.errors import MalformedAnswerError, TruncatedAnswerError
from sayso.examples import Demonstration
from sayso.prompts import formats
from sayso.prompts.follow_ups import corrected
from sayso.prompts.json_answers import JsonQuestion
from sayso.prompts.letters import LetteredQuestion
from sayso.questions import Question
from sayso.readouts.plans import Plan
from sayso.reads import DecisionRead, LabelRead, Prompt, Text, TextRead
from sayso.scoring import softmax
from sayso.settings import ReasoningConfig
from sayso.states import State


@dataclass(frozen=True)
class LetterReadout:
    question_id: str
    question: LetteredQuestion
    examples: Sequence[Demonstration]
    state_last: bool

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = formats.render(self.question, state, self.examples, self.state_last)
        (logits,) = yield [LabelRead(self.question_id, prompt, self.question.spellings())]
        return softmax(list(logits.values()))


@dataclass(frozen=True)
class JsonReadout:
    """With `thinking`, the model reasons natively on the way to its answer."""

    question_id: str
    question: JsonQuestion
    examples: Sequence[Demonstration]
    state_last: bool
    thinking: ReasoningConfig | None

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = formats.render(self.question, state, self.examples, self.state_last)
        try:
            return (yield from self._read(prompt))
        except MalformedAnswerError:
            pass
        try:
            return (yield from self._read(corrected(prompt, self.question.reminder)))
        except MalformedAnswerError as error:
            raise MalformedAnswerError(f"{error}, even on a second try. Use another method or model.") from None

    def _read(self, prompt: Prompt) -> Plan[list[float]]:
        text: Text
        (text,) = yield [
            TextRead(self.question_id, prompt, self.question.max_tokens, self.question.schema, self.thinking)
        ]
        try:
            return self.question.parse(text.said)
        except MalformedAnswerError:
            is_prose = text.said.strip() and "{" not in text.said
            if is_prose or not text.truncated:
                raise
        raise TruncatedAnswerError(
            "the reply reached its limit of tokens before the answer ended. Raise the reasoning's budget_tokens, or "
            "the limit itself in extra_body."
        )


@dataclass(frozen=True)
class PassthroughReadout:
    """For a server that answers typed questions itself."""

    question_id: str
    question: Question
    examples: Sequence[Demonstration]

    def plan(self, state: State) -> Plan[list[float]]:
        (probabilities,) = yield [DecisionRead(self.question_id, self.question, self.examples, state)]
        return list(probabilities.values())


class OnlyAnswerReadout:
    def plan(self, state: State) -> Plan[list[float]]:
        yield from ()
        return [1.0]
