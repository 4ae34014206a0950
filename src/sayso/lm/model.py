"""What every language model does with questions: it gives each a readout, and runs their plans side by side."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.config import JSON_METHODS, Settings
from sayso.core.model import CheckedQuestion, CheckedQuestions, Decider, Decisions, Model, Trace
from sayso.core.states import State
from sayso.errors import BackendError, InvalidRequestError, SaysoError, located
from sayso.lm.prompts import formats, v1
from sayso.lm.readouts.logits import Calibration, V1Readout
from sayso.lm.reads import Plan, Reader, Readout
from sayso.util import tasks
from sayso.util.files import digest
from sayso.util.tasks import Task


@dataclass(frozen=True)
class EarlierRelease:
    """How a release answered, for the folders that were fitted on it: by logits, with this wording and calibration."""

    wording: int
    find_calibration: Callable[[Path], Calibration]


class LanguageModel(Model):
    def __init__(self, settings: Settings, release: EarlierRelease | None = None) -> None:
        if settings.prompt == "v1" and (settings.reasoning or settings.method in JSON_METHODS):
            problem = "'v1' reads labels, and has no place for reasoning or JSON. Use the default prompt."
            raise InvalidRequestError(problem, ("prompt",))
        self.settings = settings
        self.release = release
        self.reads_state_as_data = settings.prompt == "v1"

    @property
    def wording(self) -> int:
        return self.release.wording if self.release else formats.WORDING_VERSION

    @abstractmethod
    def readout(self, question_id: str, asked: CheckedQuestion) -> Readout:
        """Under sayso's own formats."""

    @abstractmethod
    def reader(self, trace: Trace) -> Reader: ...

    def check(self, questions: CheckedQuestions) -> None:
        if self.settings.prompt == "v1":
            for key, asked in questions.items():
                with located("questions", key):
                    v1.check(asked.question)

    def question_keys(self, questions: CheckedQuestions) -> Task[dict[str, str]]:
        keys = yield from super().question_keys(questions)
        if self.settings.prompt == "v1":  # Its briefing lists all the questions.
            return {key: digest(keys[key], v1.system_text(asked.company)) for key, asked in questions.items()}
        return keys

    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        readouts: dict[str, Readout] = {}
        for key, asked in questions.items():
            tasks.stop_if_cancelled()
            readouts[key] = V1Readout(key, asked) if self.settings.prompt == "v1" else self.readout(key, asked)
        return tasks.ready(_ReadoutDecider(self, readouts))

    def with_transcripts_as_evidence(self, readout: Readout) -> Readout:
        """For the readouts that show a conversation as chat turns."""
        return readout if self.wording == 1 else _EvidenceReadout(readout)

    def shared_options(self) -> dict[str, Any]:
        """The part of `Identity.options` that all language models have."""
        return self.settings.model_dump(mode="json", include={"prompt", "reasoning"})


@dataclass(frozen=True)
class _EvidenceReadout:
    readout: Readout

    def plan(self, state: State) -> Plan[list[float]]:
        return self.readout.plan(formats.as_evidence(state))


@dataclass(frozen=True)
class _ReadoutDecider:
    model: LanguageModel
    readouts: Mapping[str, Readout]

    def decide(self, state: State, trace: Trace) -> Task[Decisions]:
        """Each round holds the next reads of every question, so that they can share work."""
        reader = self.model.reader(trace)
        plans = {key: readout.plan(state) for key, readout in self.readouts.items()}
        endings: Decisions = {}
        results_of: dict[str, Any] = dict.fromkeys(plans)
        while results_of:
            reads_of = {}
            for key, results in results_of.items():
                tasks.stop_if_cancelled()
                if failures := [result for result in results or () if isinstance(result, SaysoError)]:
                    endings[key] = failures[0]
                    continue
                try:
                    reads_of[key] = plans[key].send(results)
                except StopIteration as stop:
                    endings[key] = reader.decision(key, stop.value)
                except BackendError as error:
                    endings[key] = error
            reads = [read for own in reads_of.values() for read in own]
            in_order = iter((yield from reader.read(reads)) if reads else ())
            results_of = {key: [next(in_order) for _ in own] for key, own in reads_of.items()}
        reader.finish()
        return endings
