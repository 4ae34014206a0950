"""The readouts for a model behind an API. Each takes one call, and corrects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.config import ReasoningConfig
from sayso.core.questions import Demonstration
from sayso.core.scoring import softmax
from sayso.core.states import State
from sayso.errors import MalformedAnswerError, TruncatedAnswerError
from sayso.lm.prompts import formats
from sayso.lm.prompts.formats import corrected
from sayso.lm.prompts.json_answers import JsonQuestion
from sayso.lm.prompts.verbalizers import LetteredQuestion
from sayso.lm.reads import GeneratedText, LogitRead, Plan, Prompt, TextRead


@dataclass(frozen=True)
class LetterReadout:
    question_id: str
    question: LetteredQuestion
    examples: Sequence[Demonstration]
    state_last: bool

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = formats.render(self.question, state, self.examples, self.state_last)
        (logits,) = yield [LogitRead(self.question_id, prompt, self.question.spellings())]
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
        text: GeneratedText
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


class OnlyAnswerReadout:
    def plan(self, state: State) -> Plan[list[float]]:
        yield from ()
        return [1.0]
