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
from sayso.questions import Choice, Example, Noul, Score

__all__ = [
    "AsyncSystemOneClient",
    "BackendError",
    "Choice",
    "ChoiceAnswer",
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
]
