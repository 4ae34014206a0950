"""Answers with a fit: its heads as readouts, and a backend that loads the language model only if it is needed."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sayso.answers import Reading, Usage
from sayso.fitting.feature_worker import FeatureWorker
from sayso.fitting.fitted import Fitted
from sayso.fitting.heads import Head
from sayso.fitting.sources import Source, Vector, feature_text, open_extractor
from sayso.readouts.plans import Plan, Readout
from sayso.reads import Abilities, Backend, FeatureRead, Notes, Read, Result, Session
from sayso.scoring import Decision
from sayso.settings import Settings
from sayso.states import State
from sayso.tasks import Task

# Enough for the batches of an embedder to hold texts of like length.
_STATES_IN_FLIGHT = 256


@dataclass(frozen=True)
class FittedReadout:
    """`order` has the head's index of each outcome, in the caller's order. `readout` is the language model's."""

    head: Head
    order: Sequence[int]
    readout: Readout | None

    def plan(self, state: State) -> Plan[Decision]:
        vectors, readout = (yield from _features(state, self.head.first_sources)), None
        if not self.head.is_settled(vectors):
            vectors |= yield from _features(state, [each for each in self.head.sources if each not in vectors])
            readout = (yield from self.readout.plan(state)) if self.readout else None
        decision = self.head.decide(vectors, readout)
        return Decision([decision.probabilities[index] for index in self.order], decision.accepted)


def _features(state: State, sources: Sequence[Source]) -> Plan[dict[Source, Vector]]:
    if not sources:
        return {}
    text = feature_text(state)
    return dict(zip(sources, (yield [FeatureRead(source, text) for source in sources]), strict=True))


class FittedBackend:
    def __init__(self, fitted: Fitted, settings: Settings, open_model: Callable[[Settings], Backend]) -> None:
        self.name = fitted.name
        self._fitted = fitted
        self._settings = settings
        self._open_model = open_model
        self._model: Backend | None = None
        self._opening = threading.Lock()
        sources = dict.fromkeys(source for head in fitted.heads.values() for source in head.sources)
        self.features = FeatureWorker({source: open_extractor(source, settings) for source in sources})
        needs_model = fitted.wording or fitted.questions.keys() - fitted.heads.keys()
        self.useful_concurrency = self.model.useful_concurrency if needs_model else _STATES_IN_FLIGHT

    @property
    def model(self) -> Backend:
        with self._opening:
            if self._model is None:
                self.features.refuse_if_closed()
                self._fitted.check_model(self._settings)
                self._model = self._open_model(self._settings)
                self.useful_concurrency = self._model.useful_concurrency
            return self._model

    def check_server(self, served: Abilities) -> None:
        self._fitted.check_server(served, self._settings)

    def session(self, diagnostics: bool) -> "FittedSession":
        return FittedSession(self, diagnostics)

    def close(self) -> None:
        self.features.close()
        with self._opening:
            if self._model:
                self._model.close()


class FittedSession:
    def __init__(self, backend: FittedBackend, diagnostics: bool) -> None:
        self._backend = backend
        self._diagnostics = diagnostics
        self._vectors: dict[Source, Vector] = {}
        self._feature_tokens = 0
        self._asked_model = False

    @cached_property
    def _model_session(self) -> Session:
        self._asked_model = True
        return self._backend.model.session(self._diagnostics)

    def abilities(self) -> Task[Abilities | None]:
        if served := (yield from self._model_session.abilities()):
            self._backend.check_server(served)
        return served

    def notes(self) -> Notes:
        return self._model_session.notes() if self._asked_model else Notes()

    def read(self, reads: Sequence[Read]) -> Task[list[Result]]:
        # The reads of a request are about one state, so the heads that use a source share one pass.
        wanted = (read for read in reads if isinstance(read, FeatureRead))
        texts: dict[Source, str] = {read.source: read.text for read in wanted if read.source not in self._vectors}
        others = [read for read in reads if not isinstance(read, FeatureRead)]
        features = None
        if texts:
            features, tokens = self._backend.features.submit(texts)
            self._feature_tokens = max(tokens, self._feature_tokens)
        scores = iter((yield from self._model_session.read(others)) if others else ())
        self._vectors |= (yield features) if features else {}
        return [self._vectors[read.source] if isinstance(read, FeatureRead) else next(scores) for read in reads]

    def usage(self) -> Usage:
        usage = self._model_session.usage() if self._asked_model else Usage(input_tokens=0)
        return usage.model_copy(update={"input_tokens": usage.input_tokens + self._feature_tokens})

    def readings(self) -> dict[str, list[Reading]] | None:
        if self._asked_model:
            return self._model_session.readings()
        return {} if self._diagnostics else None
