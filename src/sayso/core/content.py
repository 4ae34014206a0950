"""What callers write: content, and the base of the strict, frozen objects that hold it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from sayso.errors import InvalidQuestionError, InvalidRequestError, quote, suggest

Content = str | dict[str, Any] | list[Any]


def checked_content(value: object) -> Content:
    """A private copy of `value` in plain JSON types, so that the caller may change the original at once."""
    if not isinstance(value, str | dict | list | tuple):
        raise InvalidRequestError(
            f"got {quote(value)}; expected text, an object or an array. To use it as text, put it in quotes."
        )
    try:
        serialised = json.dumps(value, ensure_ascii=False, allow_nan=False)
        copy: Content = json.loads(serialised.encode())
    except UnicodeEncodeError as error:
        broken = error.object[error.start : error.end]
        raise InvalidRequestError(f"{quote(broken)} is not a Unicode character. Remove or replace it.") from None
    except RecursionError:
        raise InvalidRequestError("the value is nested too deeply. Flatten it.") from None
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"not valid JSON ({error}). Convert that value to text.") from None
    return copy


def as_text(content: Content) -> str:
    """Text as it is; anything else as JSON on one line, in the caller's key order."""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _content(value: object) -> Content:
    try:
        return checked_content(value)
    except InvalidRequestError as error:
        raise ValueError(error.problem) from None  # pydantic adds the field's path to a ValueError.


ContentField = Annotated[Content, BeforeValidator(_content)]
OptionalContentField = Annotated[
    Content | None, BeforeValidator(lambda value: None if value is None else _content(value))
]


class CallerModel(BaseModel):
    """Unknown fields are refused: a misspelt one would otherwise change the answer in silence."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    error_class: ClassVar[type[InvalidRequestError]] = InvalidQuestionError

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise self._explain(error) from None

    @classmethod
    def from_mapping(cls, fields: Mapping[Any, Any]) -> Self:
        return cls(**{str(name): value for name, value in fields.items()})

    @classmethod
    def _explain(cls, error: ValidationError) -> InvalidRequestError:
        # A misspelt field is also a missing one, and the misspelling is the better clue.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        match fault["type"]:
            case "extra_forbidden":
                problem = f"unknown field. {suggest(fault['loc'][-1], cls.model_fields)}"
            case "missing":
                problem = f"missing. Add {cls.model_fields[str(fault['loc'][0])].description}."
            case "value_error":
                problem = str(fault["ctx"]["error"])
            case _:
                problem = f"got {quote(fault['input'])}. {fault['msg']}."
        return cls.error_class(problem, fault["loc"])
