"""The base of the objects that callers write: strict, frozen, and failing with sayso's own errors."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from sayso.content import Content, checked_content
from sayso.errors import InvalidQuestionError, InvalidRequestError, quote, suggest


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
