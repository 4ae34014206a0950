"""A language model in this process, and the readout that each question gets from it."""

from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

from sayso.config import JSON_METHODS, Precision, Settings
from sayso.core.model import CheckedQuestion, Identity, Trace
from sayso.core.questions import Choice, Question
from sayso.errors import InvalidRequestError
from sayso.lm.heads import ReadoutWeights
from sayso.lm.model import EarlierRelease, LanguageModel
from sayso.lm.prompts.verbalizers import TellsApart, verbalize
from sayso.lm.readouts.learned import LearnedReadout, LongListReadout, has_long_list
from sayso.lm.readouts.logits import Calibration, LogitReadout
from sayso.lm.readouts.reasoning import ReasonedReadout
from sayso.lm.readouts.shortlist import ShortlistReadout
from sayso.lm.reads import Reader, Readout
from sayso.models.checkpoints import (
    full_name,
    full_path,
    loading,
    model_folder,
    pinned_name,
    tokenizer_digest,
    weights_digest,
)
from sayso.models.local.measured import measured_model
from sayso.models.local.reader import LocalReader, Runtime
from sayso.models.local.readout_files import load_readout, option_needing_logits, readout_file
from sayso.util import tasks
from sayso.util.files import file_digest
from sayso.util.tasks import Task
from sayso.util.threads import LazyResource

_REMOTE_OPTIONS = ("api", "max_concurrency", "deadline", "extra_body")

_MOST_OPTIONS_LISTED = 20
_ANY_LEAD = 1000.0


class LocalModel(LanguageModel):
    def __init__(self, settings: Settings, release: EarlierRelease | None = None) -> None:
        _refuse_remote_options(settings)
        if settings.readout and (option := option_needing_logits(settings)):
            problem = f"given together with {option}, which selects the logit readout. Leave one of them out."
            raise InvalidRequestError(problem, ("readout",))
        super().__init__(settings, release)
        self.name = settings.model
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
        runtime = self.runtime
        if self._learned and has_long_list(asked.question):
            runtime.embedder.get()
            return LongListReadout(question_id, asked, self._learned)
        if self._learned:
            return LearnedReadout(question_id, asked, self._learned)
        if needs_shortlist(asked.question, self.settings):
            runtime.embedder.get()
        readout = local_readout(question_id, asked, self.settings, self._calibration, runtime.tells_apart)
        return self.with_transcripts_as_evidence(readout)

    def reader(self, trace: Trace) -> Reader:
        return LocalReader(self.runtime, trace)

    def unload(self) -> None:
        self.close()
        self._runtime = LazyResource(self._open_runtime)

    def close(self) -> None:
        if runtime := self._runtime.release():
            runtime.close()

    def __reduce__(self) -> tuple[object, ...]:
        return LocalModel, (with_full_names(self.settings), self.release)

    def _open_runtime(self) -> Runtime:
        layers = self._learned.card.layers if self._learned else ()
        runtime = Runtime(self._folder, with_resolved_precision(self.settings, self._folder), layers)
        self._concurrency = runtime.concurrency
        return runtime

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self.name, self.settings.revision)

    @cached_property
    def _readout_file(self) -> Path | None:
        return None if self.release else readout_file(self.settings, self._folder)

    @cached_property
    def _learned(self) -> ReadoutWeights | None:
        return load_readout(self._readout_file, self.name, self._folder) if self._readout_file else None

    @cached_property
    def _calibration(self) -> Calibration:
        if self.release:
            return self.release.find_calibration(self._folder)
        measured = measured_model(self._folder).calibration
        # In 16 bits, rounding alone can carry a lead across any threshold, so every choice is read in both orders.
        is_coarse = resolved_precision(self.settings, self._folder) in ("bfloat16", "float16")
        return replace(measured, close_call=_ANY_LEAD) if is_coarse else measured

    @cached_property
    def _identity(self) -> Identity:
        settings, folder = self.settings, self._folder
        options = {
            "tokenizer": tokenizer_digest(folder),
            "calibration": asdict(self._calibration) if settings.calibrate and not self._learned else None,
            "readout": file_digest(self._readout_file) if self._readout_file and self._learned else None,
            "embedder": full_name(settings.embedder),
        }
        return Identity(
            weights=weights_digest(folder),
            precision=resolved_precision(settings, folder),
            wording=self.wording,
            options=self.shared_options() | options,
            checkpoint=pinned_name(self.name, folder),
        )


def resolved_precision(settings: Settings, folder: Path) -> Precision:
    if settings.precision != "auto":
        return settings.precision
    with loading(settings.model):
        from sayso.models.local.precision_trial import suits
        from sayso.models.local.pytorch.devices import pick_device, pick_precision

    def open_model(precision: Precision) -> LocalModel:
        own = settings.model_dump(include={"model", "revision"})
        return LocalModel(Settings(**own, device="cpu", precision=precision, calibrate=False))

    return pick_precision(pick_device(settings.device), partial(suits, settings.model, folder, open_model))


def with_resolved_precision(settings: Settings, folder: Path) -> Settings:
    return settings.model_copy(update={"precision": resolved_precision(settings, folder)})


def with_full_names(settings: Settings) -> Settings:
    names = {"model": full_name(settings.model), "embedder": full_name(settings.embedder)}
    return settings.model_copy(update=names | ({"readout": full_path(settings.readout)} if settings.readout else {}))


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
