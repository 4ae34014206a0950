"""What a caller may ask of a labelling job, as plain data. docs/label.md describes each."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from sayso.bulk.ray import RayCluster
from sayso.bulk.runner import OnProgress
from sayso.config import FeatureKind, Options
from sayso.core.content import CallerModel
from sayso.core.questions import ExamplesInput
from sayso.data.labelled import Data, LabelledFile
from sayso.errors import InvalidRequestError

DEFAULT_HARD = 100
DEFAULT_RANDOM = 200
DEFAULT_SAMPLE = 1000


@dataclass(frozen=True)
class Review:
    """Has `random` states drawn from all, and the `hard` most doubtful of the others.

    By default those are all that a fit did not accept, or with no certified fit, the 100 least certain.
    """

    path: str | os.PathLike[str]
    hard: int | None = None
    random: int = DEFAULT_RANDOM


class Distillation(CallerModel):
    """The model labels `sample` states. The head's answers agree with the model's at least at the rate `agreement`.

    `features` and `budget` are those of `fit`. Hidden states are not tried unless asked for, as they cost too much.
    With no `budget`, a fit may take longer on a table that would keep the model busy for hours.
    """

    error_class = InvalidRequestError

    agreement: float = Field(default=0.95, ge=0.5, le=0.9999)
    sample: int = Field(default=DEFAULT_SAMPLE, ge=20)
    features: tuple[FeatureKind, ...] = Field(default=("words", "embedder", "tuned"), min_length=1)
    budget: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class JobOptions(Options, total=False):
    """The client's options, and a job's own."""

    examples: ExamplesInput | None
    corrections: str | os.PathLike[str] | LabelledFile | Sequence[Data]
    probabilities: bool
    limit: int | None
    distil: Distillation | None
    ray: RayCluster | str | None
    store: str | os.PathLike[str] | None
    fresh: bool
    on_progress: OnProgress
