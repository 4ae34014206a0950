"""A client's options and their defaults."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sayso.content import checked_content
from sayso.errors import InvalidRequestError, located, quote
from sayso.questions import DEFAULT_MAX_QUESTIONS
from sayso.scoring import Confidence
from sayso.validation import CallerModel

if TYPE_CHECKING:
    from sayso.fitting.fitted import Fitted
else:
    Fitted = Any  # Its module needs numpy, which most commands never load.

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
KEY_VARIABLE = "SAYSO_REMOTE_API_KEY"

PromptName = Literal["auto", "state_first", "state_last", "v1"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]
Method = Literal["auto", "logprobs", "grammar", "structured", "discrete"]
Api = Literal["chat_completions", "responses", "messages", "systemone"]
ReasoningMode = Literal["auto", "two_step", "native"]
Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

LABEL_METHODS = ("logprobs", "grammar")
JSON_METHODS = ("structured", "discrete")
_REMOTE_OPTIONS = ("api", "max_concurrency", "deadline", "extra_body")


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


def _checked_url(url: str) -> str:
    """No message shows the value, which may hold a key."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("not an HTTP URL. Write it as http://localhost:8080/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"it has a password or a query. Put the key in ${KEY_VARIABLE}, or give an SDK's client.")
    return url


def _checked_extra_body(body: object) -> object:
    if not isinstance(body, Mapping):
        raise ValueError("not an object. Give the fields to add to each call, by name.")
    if taken := sorted(body.keys() & {"model", "messages", "input", "state", "questions", "stream"}):
        raise ValueError(f"sayso sets {taken[0]!r} itself. Remove it.")
    with located("extra_body"):
        return checked_content(dict(body))


class ReasoningConfig(CallerModel):
    """Has the model reason before each answer. docs/remote.md describes the modes."""

    error_class = InvalidRequestError

    mode: ReasoningMode = "auto"
    effort: Effort | None = None
    budget_tokens: int | None = Field(default=None, ge=1)
    summary: Literal["auto", "concise", "detailed"] | None = None


def _reasoning_field(reasoning: object) -> object:
    with located("reasoning"):
        return ReasoningConfig.from_mapping(reasoning) if isinstance(reasoning, Mapping) else reasoning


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
    method: Method = "auto"
    reasoning: Annotated[ReasoningConfig | None, BeforeValidator(_reasoning_field)] = None
    client: Any = Field(default=None, exclude=True, repr=False)
    base_url: Annotated[str, AfterValidator(_checked_url)] | None = None
    api: Api | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(_checked_extra_body)] = Field(default_factory=dict)
    # These two change no answer, so they stay out of fingerprints.
    max_concurrency: int = Field(default=8, ge=1, le=1000, exclude=True)
    deadline: float | None = Field(default=None, gt=0, allow_inf_nan=False, exclude=True)

    @property
    def is_remote(self) -> bool:
        return self.client is not None or self.base_url is not None

    @property
    def served_model(self) -> str | None:
        """The default model is one for this process. With none named, a server is asked which it has."""
        return self.model if "model" in self.model_fields_set else None

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        for name, problem in self._conflicts():
            raise InvalidRequestError(problem, (name,))
        return self

    def _conflicts(self) -> Iterator[tuple[str, str]]:
        if self.client is not None and self.base_url is not None:
            yield "base_url", "given together with a client, whose key is meant for its own URL. Give only one."
        if not self.is_remote:
            remedy = "Give a base URL or a client, or"
            for name in self.model_fields_set.intersection(_REMOTE_OPTIONS):
                yield name, f"this is for a model behind an API. {remedy} leave it out."
            if self.method in JSON_METHODS:
                reason = "a model in this process gives its logits, which are faster and better than numbers it writes"
                yield "method", f"{self.method!r} is only for a model behind an API: {reason}. {remedy} use 'auto'."
            if self.reasoning and (self.reasoning.mode == "native" or self.reasoning.effort):
                yield "reasoning", f"native reasoning and effort need a model behind an API. {remedy} use 'two_step'."
        if self.api == "systemone":
            for name, default in {"method": "auto", "prompt": "auto", "reasoning": None}.items():
                if getattr(self, name) != default:
                    yield name, "with api 'systemone', the server decides this. Leave it out."
        if self.prompt == "v1" and (self.reasoning or self.method in JSON_METHODS):
            yield "prompt", "'v1' reads labels, and has no place for reasoning or JSON. Use the default prompt."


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
    method: Method | None
    reasoning: ReasoningConfig | Mapping[str, Any] | None
    client: Any
    base_url: str | None
    api: Api | None
    extra_body: Mapping[str, Any] | None
    max_concurrency: int | None
    deadline: float | None


def parse_settings(options: Options) -> Settings:
    settings = Settings.from_mapping({name: value for name, value in options.items() if value is not None})
    return settings.fitted.complete(settings) if settings.fitted else settings
