"""A client's options and their defaults."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, Field

from sayso.errors import InvalidRequestError, quote
from sayso.questions import DEFAULT_MAX_QUESTIONS
from sayso.scoring import Confidence
from sayso.validation import CallerModel

if TYPE_CHECKING:
    from sayso.fitting.fitted import Fitted
else:
    Fitted = Any  # Its module needs numpy, which most commands never load.

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"

PromptName = Literal["auto", "state_first", "state_last", "v1"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


def _default_model() -> str:
    return os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL


def _path_as_text(model: object) -> object:
    return os.fspath(model) if isinstance(model, os.PathLike) else model


def _read_fitted(folder: object) -> Fitted:
    from sayso.fitting.folder import read_folder

    if not isinstance(folder, str | os.PathLike):
        raise ValueError(f"got {quote(folder)}. Give the path of a folder that `sayso fit` wrote.")
    return read_folder(Path(folder).expanduser())


ModelName = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]


class Settings(CallerModel):
    error_class = InvalidRequestError

    model: ModelName = Field(default_factory=_default_model)
    revision: str | None = None
    prompt: PromptName = "auto"
    confidence: Confidence = "max"
    calibrate: bool = True
    embedder: ModelName = DEFAULT_EMBEDDER
    device: str = "auto"
    precision: Precision = "auto"
    cache_bytes: int = Field(default=2**30, ge=0)
    step_tokens: int | None = Field(default=None, ge=1)
    max_prompt_tokens: int = Field(default=32_768, ge=1)
    max_questions: int = Field(default=DEFAULT_MAX_QUESTIONS, ge=1)
    fitted: Annotated[Fitted | None, BeforeValidator(_read_fitted), Field(exclude=True, repr=False)] = None


class Options(TypedDict, total=False):
    """`Settings` as keyword arguments, for type checkers and editors. None selects the default."""

    model: str | os.PathLike[str] | None
    revision: str | None
    prompt: PromptName | None
    confidence: Confidence | None
    calibrate: bool | None
    embedder: str | os.PathLike[str] | None
    device: str | None
    precision: Precision | None
    cache_bytes: int | None
    step_tokens: int | None
    max_prompt_tokens: int | None
    max_questions: int | None
    fitted: str | os.PathLike[str] | None


def parse_settings(options: Options) -> Settings:
    settings = Settings.from_mapping({name: value for name, value in options.items() if value is not None})
    return settings.fitted.complete(settings) if settings.fitted else settings
