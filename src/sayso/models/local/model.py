"""A language model in this process, and the readout that each question gets from it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from sayso.config import JSON_METHODS, Precision, Settings
from sayso.core.model import CheckedQuestion, Identity, Trace
from sayso.core.questions import Choice, Question
from sayso.errors import InvalidRequestError
from sayso.lm.model import LanguageModel
from sayso.lm.prompts import formats
from sayso.lm.prompts.verbalizers import TellsApart, verbalize
from sayso.lm.readouts.logits import Calibration, LogitReadout
from sayso.lm.readouts.reasoning import ReasonedReadout
from sayso.lm.readouts.shortlist import ShortlistReadout
from sayso.lm.reads import Reader, Readout
from sayso.models.checkpoints import full_name, loading, model_folder, pinned_name, tokenizer_digest, weights_digest
from sayso.models.local.measured import measured_model
from sayso.models.local.reader import LocalReader, Runtime
from sayso.util import tasks
from sayso.util.tasks import Task
from sayso.util.threads import LazyResource

_REMOTE_OPTIONS = ("api", "max_concurrency", "deadline", "extra_body")

FindCalibration = Callable[[Path], Calibration]
_MOST_OPTIONS_LISTED = 20


class LocalModel(LanguageModel):
    def __init__(self, settings: Settings, find_calibration: FindCalibration | None = None) -> None:
        """A fitted folder of an earlier format brings `find_calibration`, for the constants that it was fitted on."""
        _refuse_remote_options(settings)
        super().__init__(settings)
        self.name = settings.model
        self._find_calibration = find_calibration
        self._runtime = LazyResource(self._open_runtime)
        self._concurrency = 1

    @property
    def runtime(self) -> Runtime:
        return self._runtime.get()

    def identity(self) -> Task[Identity]:
        return tasks.ready(self._identity)

    def load(self) -> None:
        self._runtime.get()

    @property
    def concurrency(self) -> int:
        return self._concurrency

    def readout(self, question_id: str, asked: CheckedQuestion) -> Readout:
        if needs_shortlist(asked.question, self.settings):
            self.runtime.embedder.get()
        return local_readout(question_id, asked, self.settings, self._calibration, self.runtime.tells_apart)

    def reader(self, trace: Trace) -> Reader:
        return LocalReader(self.runtime, trace)

    def unload(self) -> None:
        self.close()
        self._runtime = LazyResource(self._open_runtime)

    def close(self) -> None:
        if runtime := self._runtime.release():
            runtime.close()

    def __reduce__(self) -> tuple[object, ...]:
        return LocalModel, (with_full_names(self.settings), self._find_calibration)

    def _open_runtime(self) -> Runtime:
        runtime = Runtime(self._folder, self.settings)
        self._concurrency = runtime.concurrency
        return runtime

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self.name, self.settings.revision)

    @cached_property
    def _calibration(self) -> Calibration:
        if self._find_calibration:
            return self._find_calibration(self._folder)
        return measured_model(self._folder).calibration

    @cached_property
    def _identity(self) -> Identity:
        settings, folder = self.settings, self._folder
        options = {
            "tokenizer": tokenizer_digest(folder),
            "calibration": asdict(self._calibration) if settings.calibrate else None,
            "embedder": full_name(settings.embedder),
        }
        return Identity(
            weights=weights_digest(folder),
            precision=resolved_precision(settings, folder),
            wording=formats.WORDING_VERSION,
            options=self.shared_options() | options,
            checkpoint=pinned_name(self.name, folder),
        )


def resolved_precision(settings: Settings, folder: Path) -> Precision:
    if settings.precision != "auto":
        return settings.precision
    with loading(settings.model):
        from sayso.models.local.pytorch.devices import pick_device, pick_precision

    return pick_precision("auto", pick_device(settings.device), folder)


def with_full_names(settings: Settings) -> Settings:
    return settings.model_copy(update={"model": full_name(settings.model), "embedder": full_name(settings.embedder)})


def _refuse_remote_options(settings: Settings) -> None:
    def refuse(option: str, problem: str, remedy: str) -> NoReturn:
        raise InvalidRequestError(f"{problem}. Give a base URL or a client, or {remedy}.", (option,))

    for name in settings.model_fields_set.intersection(_REMOTE_OPTIONS):
        refuse(name, "this is for a model behind an API", "leave it out")
    if settings.method in JSON_METHODS:
        reason = "a model in this process gives its logits, which are faster and better than numbers it writes"
        refuse("method", f"{settings.method!r} is only for a model behind an API: {reason}", "use 'auto'")
    if settings.reasoning and (settings.reasoning.mode == "native" or settings.reasoning.effort):
        refuse("reasoning", "native reasoning and effort need a model behind an API", "use 'two_step'")


def needs_shortlist(question: Question, settings: Settings) -> bool:
    is_long = isinstance(question, Choice) and len(question.criteria) > _MOST_OPTIONS_LISTED
    return is_long and settings.prompt != "state_last"


def local_readout(
    question_id: str, asked: CheckedQuestion, settings: Settings, measured: Calibration, tells_apart: TellsApart
) -> Readout:
    question, examples = asked.question, asked.examples
    # The corrections were measured without reasoning.
    calibration = measured if settings.calibrate and not settings.reasoning else Calibration()
    state_last = settings.prompt == "state_last"
    readout: Readout
    if isinstance(question, Choice) and needs_shortlist(question, settings):
        readout = ShortlistReadout(question_id, question, examples, calibration.list_temperature, tells_apart)
    else:
        adapts_to_examples = settings.prompt == "auto" and bool(examples)
        # Not for a choice, which loses accuracy when the state comes between its options and the answer.
        state_last |= adapts_to_examples and not isinstance(question, Choice)
        # Balanced examples suggest that half of all states are a yes. Where the reading without them is corrected
        # for the model's own leaning, the mean of the two is better than either.
        both_ways = adapts_to_examples and bool(calibration.yes_bias)
        verbalized = verbalize(question, tells_apart)
        readout = LogitReadout(question_id, verbalized, examples, state_last, calibration, both_ways)
    if settings.reasoning:
        return ReasonedReadout(question_id, readout, settings.reasoning, native=False)
    return readout
