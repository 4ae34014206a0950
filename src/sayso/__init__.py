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
from sayso.evaluation.files import LabelledFile
from sayso.evaluation.report import write_report
from sayso.evaluation.results import Evaluation
from sayso.evaluation.running import evaluate
from sayso.fitting.results import FitResult
from sayso.fitting.running import fit
from sayso.labelling.cluster import RayCluster
from sayso.labelling.distilling import Distillation
from sayso.labelling.files import label
from sayso.labelling.frames import label_frame
from sayso.labelling.results import LabelResult
from sayso.labelling.review import Review
from sayso.questions import Choice, Example, Noul, Score
from sayso.settings import ReasoningConfig

__all__ = [
    "AnswerError",
    "AsyncSystemOneClient",
    "BackendError",
    "Choice",
    "ChoiceAnswer",
    "DeadlineError",
    "Distillation",
    "Evaluation",
    "Example",
    "FitResult",
    "InvalidQuestionError",
    "InvalidRequestError",
    "LabelResult",
    "LabelledFile",
    "MalformedAnswerError",
    "ModelLoadError",
    "Noul",
    "NoulAnswer",
    "PromptTooLongError",
    "ProviderError",
    "RayCluster",
    "Reading",
    "ReasoningConfig",
    "RefusalError",
    "Review",
    "SaysoError",
    "Score",
    "ScoreAnswer",
    "SystemOneClient",
    "SystemOneResponse",
    "TruncatedAnswerError",
    "Usage",
    "evaluate",
    "fit",
    "label",
    "label_frame",
    "write_report",
]
