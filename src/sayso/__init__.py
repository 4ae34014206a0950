"""Typed decisions from language models."""

from sayso.answers import ChoiceAnswer, NoulAnswer, Reading, ScoreAnswer, SystemOneResponse, Usage
from sayso.client import AsyncSystemOneClient, SystemOneClient
from sayso.errors import (
    BackendError,
    InvalidQuestionError,
    InvalidRequestError,
    ModelLoadError,
    PromptTooLongError,
    SaysoError,
)
from sayso.evaluation.report import write_report
from sayso.evaluation.results import Evaluation
from sayso.evaluation.running import evaluate
from sayso.questions import Choice, Example, Noul, Score

__all__ = [
    "AsyncSystemOneClient",
    "BackendError",
    "Choice",
    "ChoiceAnswer",
    "Evaluation",
    "Example",
    "InvalidQuestionError",
    "InvalidRequestError",
    "ModelLoadError",
    "Noul",
    "NoulAnswer",
    "PromptTooLongError",
    "Reading",
    "SaysoError",
    "Score",
    "ScoreAnswer",
    "SystemOneClient",
    "SystemOneResponse",
    "Usage",
    "evaluate",
    "write_report",
]
