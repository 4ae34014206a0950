"""The exception tree: a caller's mistakes on one side, a model's faults on the other."""

import difflib
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

Location = tuple[str | int, ...]


class SaysoError(Exception):
    """The base of every error that sayso raises on purpose.

    Where only some of a request's questions failed, `answers` has the others' and `failures` each one's error, by id.
    """

    answers: Mapping[str, Any] = MappingProxyType({})
    failures: Mapping[str, SaysoError] = MappingProxyType({})
    source = ""


class InvalidRequestError(SaysoError):
    """The caller's mistake: the same call will fail again. `location` is the path to the faulty field."""

    def __init__(self, problem: str, location: Location = ()) -> None:
        super().__init__(problem)
        self.problem = problem
        self.location = location

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source, self._path(), self.problem]))

    def _path(self) -> str:
        return dotted_path(self.location)


class InvalidQuestionError(InvalidRequestError):
    """A question or one of its examples is malformed."""


class InvalidExampleError(InvalidQuestionError):
    """An example does not fit its question. It may come from the question, the call or the client."""

    def _path(self) -> str:
        match self.location:
            case ("questions", question_id, "examples", index):
                return f"question {question_id!r}: example {index}"
        return super()._path()


class PromptTooLongError(InvalidRequestError):
    """A prompt has more tokens than the model may read. For a huge text, `tokens` is a lower bound."""

    def __init__(self, tokens: int, limit: int, at_least: bool = False) -> None:
        super().__init__(
            f"the prompt has {'at least ' if at_least else ''}{tokens} tokens, but the limit is {limit}. "
            "Shorten the state or the examples. The limit is the smaller of the model's context and max_prompt_tokens."
        )
        self.tokens = tokens
        self.limit = limit
        self.args = (tokens, limit, at_least)  # What pickle passes back to this constructor.


class BackendError(SaysoError):
    """The request was valid, but the model gave no usable scores."""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source, self._questions(), super().__str__()]))

    def _questions(self) -> str:
        if not self.failures:
            return ""
        first, *others = self.failures
        return f"question {first!r}{f' (and {len(others)} more)' if others else ''}"


class ModelLoadError(BackendError):
    """The model could not be found, downloaded or loaded."""


class ProviderError(BackendError):
    """A server could not be reached, reported a fault or broke its protocol. `status_code` is None if it sent none."""

    def __init__(self, problem: str, status_code: int | None = None) -> None:
        super().__init__(problem)
        self.status_code = status_code


class DeadlineError(BackendError):
    """A server did not answer within the client's `deadline`."""


class AnswerError(BackendError):
    """The server is working, but its model gave no usable answer to this one prompt."""


class MalformedAnswerError(AnswerError):
    """What the model wrote is no answer to the question."""


class RefusalError(AnswerError):
    """The model, or a filter in front of it, declined to answer."""


class TruncatedAnswerError(AnswerError):
    """The model reached its limit of tokens before its answer ended."""


def dotted_path(location: Location) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return path.removeprefix(".")


@contextmanager
def located(*location: str | int) -> Iterator[None]:
    """Put `location` in front of the path of any caller's mistake raised inside."""
    try:
        yield
    except InvalidRequestError as error:
        error.location = (*location, *error.location)
        raise


@contextmanager
def read_from(source: str) -> Iterator[None]:
    """Name the file or the row that any caller's mistake, or unusable answer, raised inside came from."""
    try:
        yield
    except (InvalidRequestError, AnswerError) as error:
        error.source = source
        raise


_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = 60
_shortener.maxlevel = 2


def quote(value: object) -> str:
    """A caller's value for a message: escaped, and short however large the value is."""
    return _shortener.repr(value)


def suggest(word: object, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or the list of them."""
    names = list(known)
    if nearest := difflib.get_close_matches(str(word)[:100], names, n=1):
        return f"Did you mean {quote(nearest[0])}?"
    return f"Use one of {', '.join(map(quote, names[:10]))}{', ...' if len(names) > 10 else ''}."


def refuse_misspelt_ids(entry_ids: Collection[str], question_ids: Collection[str]) -> None:
    """An entry for a question that is not asked is allowed, unless it looks meant for one that has none."""
    without_entry = {key.casefold(): key for key in question_ids if key not in entry_ids}
    for entry_id in (key for key in entry_ids if key not in question_ids):
        if near := difflib.get_close_matches(str(entry_id).casefold(), without_entry, n=1, cutoff=0.8):
            raise InvalidQuestionError(
                f"no question has this id. Rename it to {quote(without_entry[near[0]])}, or remove it.", (entry_id,)
            )


def closed_error() -> InvalidRequestError:
    return InvalidRequestError("the client is closed. Make a new one.")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
