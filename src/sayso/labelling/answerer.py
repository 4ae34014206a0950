"""One model's answers to one set of questions: those that are kept, and the means to compute the others."""

import time
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from sayso.backends import ask_server
from sayso.fingerprints import digest, settings_fingerprint
from sayso.fitting.choices import OnProgress
from sayso.labelling.backlog import Item, Selection
from sayso.labelling.cluster import ClusterWorker, RayCluster
from sayso.labelling.outcomes import Outcome
from sayso.labelling.results import Stage
from sayso.labelling.worker import Worker
from sayso.rubric import Rubric
from sayso.settings import Settings
from sayso.store import Store


@dataclass(frozen=True)
class Workplace:
    """What the answerers of a job share. `stages` gathers what they have computed."""

    store: Store
    cluster: RayCluster | None
    on_progress: OnProgress
    stages: list[Stage]


class Answerer:
    """An outcome is kept under a digest of its state, the questions and the model, so only those can reuse it.

    If `offline`, a server is not asked what it has, but taken to have what it had last time.
    """

    def __init__(self, settings: Settings, rubric: Rubric, place: Workplace, offline: bool = False) -> None:
        self._rubric, self._place, self._store = rubric, place, place.store
        self.fingerprint: str
        self._worker: Worker | ClusterWorker | None = None
        last_time = digest("label", settings, str(getattr(settings.client, "base_url", "")), rubric.fingerprint)
        if offline and settings.is_remote and rubric.needs_model:
            model, self.fingerprint = from_json(self._store.get(last_time) or to_json([settings.model, ""]))
        else:
            settings, served = ask_server(settings) if rubric.needs_model else (settings, None)
            model = settings.model
            self.fingerprint = digest(settings_fingerprint(settings, rubric.needs_model, served), rubric.fingerprint)[
                :24
            ]
            if served:
                self._store.put({last_time: to_json([model, self.fingerprint])})
        self.name: str = settings.fitted.name if settings.fitted else model
        self._settings = settings

    def outcome(self, key: str) -> Outcome | None:
        stored = self._store.get(self.fingerprint + key)
        return Outcome.from_bytes(stored) if stored else None

    def lacks(self, key: str) -> bool:
        """A state that failed is tried again on every run."""
        outcome = self.outcome(key)
        return outcome is None or outcome.error is not None

    def forget(self, keys: Iterable[str]) -> None:
        self._store.forget(self.fingerprint + key for key in keys)

    def answer(self, stage: str, items: Collection[Item] | Selection) -> None:
        """Keeps each outcome as it comes. The model is loaded only if there is something to do."""
        if not items:
            return
        self._place.on_progress(stage, done := 0, len(items))
        if self._worker is None:
            cluster, arguments = self._place.cluster, (self._settings, self._rubric)
            self._worker = ClusterWorker(cluster, *arguments) if cluster else Worker(*arguments)
        started = time.perf_counter()
        with closing(self._worker.answer(items)) as groups:
            for finished in filter(None, groups):
                self._store.put({self.fingerprint + key: outcome for key, outcome in finished.items()})
                self._place.on_progress(stage, done := done + len(finished), len(items))
        self._place.stages.append(Stage(name=stage, states=done, seconds=time.perf_counter() - started))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
