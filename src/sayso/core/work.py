"""The limit on a request's total work. Its parts multiply, so a small request can ask for a great deal."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.core.content import as_text
from sayso.core.questions import Question, outcomes
from sayso.core.states import State, state_text
from sayso.errors import InvalidRequestError

DEFAULT_MAX_REQUEST_CHARS = 50_000_000
# However short its text is, each of these has a cost of its own.
_OPTION_CHARS = 1000
_EXAMPLE_CHARS = 1000
_TURN_CHARS = 100


class TooMuchWorkError(InvalidRequestError):
    """A request is over `max_request_chars`."""


@dataclass(frozen=True)
class WorkLimit:
    """Work is counted in characters, as if each question's prompt were written out in full, whatever the model.

    Under prompt v1, every prompt `lists_all_questions`.
    """

    max_chars: int
    lists_all_questions: bool = False

    def question_chars(self, questions: Sequence[Question]) -> int:
        """All but the state. It takes no longer than reading the request once."""
        chars = 0
        # Examples of the call or of the client are one list, which all the questions share.
        lists = {id(question.examples): question.examples for question in questions}
        example_chars = {
            key: sum(len(as_text(example.state)) + _EXAMPLE_CHARS for example in examples)
            for key, examples in lists.items()
        }
        for question in questions:
            # A question is shown again with each of its examples.
            times_shown = len(question.examples) + (len(questions) if self.lists_all_questions else 1)
            chars += times_shown * _text_chars(question)
            chars += example_chars[id(question.examples)] + _OPTION_CHARS * len(outcomes(question))
        return chars

    def check(self, chars: int) -> None:
        if chars > self.max_chars:
            raise TooMuchWorkError(
                f"the request is too much work: its prompts count as {chars:,} characters or more, and the limit is "
                f"{self.max_chars:,}. Send fewer questions, options or examples at once, or raise max_request_chars.",
                ("questions",),
            )


def state_chars(state: State) -> int:
    return len(state_text(state)) + _TURN_CHARS * len(state.turns)


def _text_chars(question: Question) -> int:
    return len(as_text(question.model_dump(include={"instructions", "criteria"})))
