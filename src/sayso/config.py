"""The options of a client and of a fit, as plain data."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from sayso.core.content import CallerModel, checked_content
from sayso.core.model import Model
from sayso.core.questions import DEFAULT_MAX_QUESTIONS
from sayso.core.scoring import Confidence
from sayso.core.work import DEFAULT_MAX_REQUEST_CHARS
from sayso.errors import InvalidRequestError, located

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
DEFAULT_BUDGET = 300.0
DEFAULT_TASK_CHARACTERS = 12_000
EVERY_ANSWER = "*"
KEY_VARIABLE = "SAYSO_REMOTE_API_KEY"

PromptName = Literal["auto", "state_first", "state_last", "v1"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]
Method = Literal["auto", "logprobs", "grammar", "structured", "discrete"]
Api = Literal["chat_completions", "responses", "messages", "systemone"]
ReasoningMode = Literal["auto", "two_step", "native"]
Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
FeatureKind = Literal["words", "embedder", "tuned", "hidden", "readout"]
MaxError = float | Mapping[str, float]

LOGIT_METHODS = ("logprobs", "grammar")
JSON_METHODS = ("structured", "discrete")


def _default_model() -> str:
    return os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL


def _path_as_text(name: object) -> object:
    return os.fspath(name) if isinstance(name, os.PathLike) else name


NameOrPath = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]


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
    """Each value is checked by itself here. Whether they go together is for the model that they open to say."""

    error_class = InvalidRequestError

    model: NameOrPath = Field(default_factory=_default_model)
    revision: str | None = None
    prompt: PromptName = "auto"
    confidence: Confidence = "max"
    calibrate: bool = True
    readout: NameOrPath | None = None
    embedder: NameOrPath = DEFAULT_EMBEDDER
    device: str = "auto"
    precision: Precision = "auto"
    cache_bytes: int = Field(default=2**30, ge=0)
    step_tokens: int | None = Field(default=None, ge=1)
    max_prompt_tokens: int = Field(default=32_768, ge=1)
    max_questions: int = Field(default=DEFAULT_MAX_QUESTIONS, ge=1)
    # Not in dumps: it changes no answer, and a stopped job is found again by a digest of its settings.
    max_request_chars: int = Field(default=DEFAULT_MAX_REQUEST_CHARS, ge=1, exclude=True)
    fitted: NameOrPath | None = None
    method: Method = "auto"
    reasoning: Annotated[ReasoningConfig | None, BeforeValidator(_reasoning_field)] = None
    base_url: Annotated[str, AfterValidator(_checked_url)] | None = None
    api: Api | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(_checked_extra_body)] = Field(default_factory=dict)
    max_concurrency: int = Field(default=8, ge=1, le=1000)
    deadline: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    @property
    def named_embedder(self) -> str | None:
        """The caller's own choice, even if that is the default one."""
        return self.embedder if "embedder" in self.model_fields_set else None


class Options(TypedDict, total=False):
    """`Settings` and an SDK's `client`, as keyword arguments for type checkers. None selects the default."""

    model: str | os.PathLike[str] | Model | None
    revision: str | None
    prompt: PromptName | None
    confidence: Confidence | None
    calibrate: bool | None
    readout: str | os.PathLike[str] | None
    embedder: str | os.PathLike[str] | None
    device: str | None
    precision: Precision | None
    cache_bytes: int | None
    step_tokens: int | None
    max_prompt_tokens: int | None
    max_questions: int | None
    max_request_chars: int | None
    fitted: str | os.PathLike[str] | None
    method: Method | None
    reasoning: ReasoningConfig | Mapping[str, Any] | None
    client: Any
    base_url: str | None
    api: Api | None
    extra_body: Mapping[str, Any] | None
    max_concurrency: int | None
    deadline: float | None


def parse_settings(options: Mapping[str, object]) -> Settings:
    return Settings.from_mapping({name: value for name, value in options.items() if value is not None})
