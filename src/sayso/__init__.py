"""Typed decisions from language models."""

from sayso.answers import ChoiceAnswer, NoulAnswer, Reading, ScoreAnswer, SystemOneResponse, Usage
from sayso.client import AsyncSystemOneClient, SystemOneClient
from sayso.errors import (
    AnswerError,
    BackendError,
    DeadlineError,
    InvalidQuestionError,
    InvalidRequestError,
    MalformedAnswerError,
    ModelLoadError,
    PromptTooLongError,
    ProviderError,
    RefusalError,
    SaysoError,
    TruncatedAnswerError,
)
from sayso.evaluation.report import write_report
from sayso.evaluation.results import Evaluation
from sayso.evaluation.running import evaluate
from sayso.fitting.results import FitResult
from sayso.fitting.running import fit
from sayso.questions import Choice, Example, Noul, Score
from sayso.settings import ReasoningConfig

__all__ = [
    "AnswerError",
    "AsyncSystemOneClient",
    "BackendError",
    "Choice",
    "ChoiceAnswer",
    "DeadlineError",
    "Evaluation",
    "Example",
    "FitResult",
    "InvalidQuestionError",
    "InvalidRequestError",
    "MalformedAnswerError",
    "ModelLoadError",
    "Noul",
    "NoulAnswer",
    "PromptTooLongError",
    "ProviderError",
    "Reading",
    "ReasoningConfig",
    "RefusalError",
    "SaysoError",
    "Score",
    "ScoreAnswer",
    "SystemOneClient",
    "SystemOneResponse",
    "TruncatedAnswerError",
    "Usage",
    "evaluate",
    "fit",
    "write_report",
]
