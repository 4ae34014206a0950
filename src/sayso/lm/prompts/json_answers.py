"""The methods `structured` and `discrete`: how a question asks for JSON, and how an answer is written and read."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sayso.core.questions import Choice, Demonstration, Noul, Question, Score, letter_labels, outcomes
from sayso.errors import MalformedAnswerError, quote
from sayso.lm.prompts.verbalizers import describe_question

# Room for a number, its punctuation and an indented line.
_TOKENS_PER_FIELD = 32


def object_schema(properties: Mapping[str, object]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@dataclass(frozen=True)
class JsonQuestion(ABC):
    """Its answer is an object with one field. The block gives the shape too, as many servers ignore a schema."""

    question: Question
    prefill = ""

    @property
    @abstractmethod
    def field(self) -> str: ...

    @property
    @abstractmethod
    def names(self) -> list[str] | None:
        """What stands before each option, if anything does."""

    @property
    @abstractmethod
    def shape(self) -> str:
        """The field's value, for the model to read."""

    @property
    @abstractmethod
    def value_schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def write(self, example: Demonstration) -> object: ...

    @abstractmethod
    def read(self, value: object) -> list[float] | None:
        """The probabilities of the outcomes, or None if `value` is no answer."""

    @property
    def block(self) -> str:
        return f"{describe_question(self.question, self.names)}\n{self.reminder}"

    @property
    def reminder(self) -> str:
        return f'Reply with JSON only: {{"{self.field}": {self.shape}}}'

    @property
    def schema(self) -> dict[str, Any]:
        return object_schema({self.field: self.value_schema})

    @property
    def max_tokens(self) -> int:
        return 4 * _TOKENS_PER_FIELD

    def answer(self, example: Demonstration) -> str:
        return json.dumps({self.field: self.write(example)}, ensure_ascii=False)

    def parse(self, reply: str) -> list[float]:
        """Prose or a code fence may surround the object, but a second object would make the answer a guess."""
        start = reply.find("{")
        try:
            found, end = json.JSONDecoder().raw_decode(reply, max(start, 0))
        except ValueError, RecursionError:
            raise MalformedAnswerError(f"the reply {quote(reply)} holds no valid JSON object") from None
        if not isinstance(found, dict) or found.keys() != {self.field} or "{" in reply[end:]:
            raise MalformedAnswerError(f'the reply {quote(reply)} is not one object with only the key "{self.field}"')
        if (probabilities := self.read(found[self.field])) is None:
            raise MalformedAnswerError(f'{quote(found[self.field])} is not a valid value for "{self.field}"')
        return probabilities


class StructuredQuestion(JsonQuestion):
    """The model states a probability for every answer."""

    @property
    def field(self) -> str:
        return "noul" if isinstance(self.question, Noul) else "probabilities"

    @property
    def names(self) -> list[str] | None:
        return outcomes(self.question) if isinstance(self.question, Score) else None

    @property
    def shape(self) -> str:
        if isinstance(self.question, Noul):
            return "<the probability of yes, from 0 to 1>"
        fields = [f"{json.dumps(key, ensure_ascii=False)}: <0 to 1>" for key in outcomes(self.question)]
        return f"{{{', '.join(fields)}}}"

    @property
    def value_schema(self) -> dict[str, Any]:
        number = {"type": "number"}  # Anthropic rejects bounds, and llama.cpp ignores them.
        is_noul = isinstance(self.question, Noul)
        return number if is_noul else object_schema(dict.fromkeys(outcomes(self.question), number))

    @property
    def max_tokens(self) -> int:
        return super().max_tokens + sum(len(key.encode()) + _TOKENS_PER_FIELD for key in outcomes(self.question))

    def write(self, example: Demonstration) -> object:
        keys = outcomes(self.question)
        weights = example.weights or [float(key == example.outcome) for key in keys]
        return weights[0] if isinstance(self.question, Noul) else dict(zip(keys, weights, strict=True))

    def read(self, value: Any) -> list[float] | None:
        if isinstance(self.question, Noul):
            return [float(value), 1.0 - value] if _is_weight(value) and value <= 1 else None
        keys = outcomes(self.question)
        if not isinstance(value, dict) or value.keys() != set(keys) or not all(map(_is_weight, value.values())):
            return None
        total = math.fsum(value.values())
        return [value[key] / total for key in keys] if total else None


class DiscreteQuestion(JsonQuestion):
    """The model names one answer, which gets all the probability."""

    @property
    def field(self) -> str:
        return self.question.type

    @property
    def names(self) -> list[str] | None:
        return None if isinstance(self.question, Noul) else list(map(str, self._values))

    @property
    def shape(self) -> str:
        shapes = {Choice: '"<the best option\'s letter>"', Score: "<the best level's number>", Noul: "<true or false>"}
        return shapes[type(self.question)]

    @property
    def value_schema(self) -> dict[str, Any]:
        if isinstance(self.question, Noul):
            return {"type": "boolean"}
        return {"type": "string" if isinstance(self.question, Choice) else "integer", "enum": self._values}

    def write(self, example: Demonstration) -> object:
        return self._values[outcomes(self.question).index(example.outcome)]

    def read(self, value: object) -> list[float] | None:
        """A letter is what was asked for, so it wins over an option's key that is spelt the same."""
        keys = outcomes(self.question)
        said = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        spellings = [str(each).upper() for each in self._values]
        if said in spellings or (said not in keys and said.isascii() and said.strip().upper() in spellings):
            said = keys[spellings.index(said.strip().upper())]
        return [float(key == said) for key in keys] if said in keys and value is not None else None

    @property
    def _values(self) -> list[Any]:
        count = len(outcomes(self.question))
        values: dict[type, list[Any]] = {Choice: letter_labels(count), Score: list(range(count)), Noul: [True, False]}
        return values[type(self.question)]


def _is_weight(value: object) -> bool:
    # The ceiling keeps a sum of 255 of them finite, and NaN fails the comparison.
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1e300
