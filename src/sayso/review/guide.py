"""A quick fit, renewed as the labels come. It picks the rows to teach, and shows whether they still help."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from sayso.bulk.runner import OnProgress
from sayso.config import Settings
from sayso.core.questions import Question, outcomes
from sayso.core.states import parse_state
from sayso.data.labelled import TooFewLabelsError
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import DistinctState
from sayso.models.encoders import batching
from sayso.models.encoders.specs import EmbedderFeatures, FeatureSpec, PinnedModel, Vector, WordFeatures, feature_text
from sayso.models.fitted.folder import read_folder
from sayso.models.fitted.heads import Array, Head, Input
from sayso.review.lessons import Lesson
from sayso.review.picking import informativeness, pick
from sayso.training.fit import fit
from sayso.training.sources import SMALL_EMBEDDER

_BUDGET_SECONDS = 60


@dataclass(frozen=True)
class Progress:
    """One fit to `labels` rows, on the rows that it has looked at.

    `expected` is its mean confidence, and `changed` the share of answers that differ from those of the fit before.
    """

    labels: int
    expected: float
    changed: float | None


class Guide:
    """A fit changes every few labels and the rows do not, so their features are kept, and given to each new head.

    `right` has, for each question, whether the fit got a labelled state right without having seen it.
    """

    def __init__(self, folder: Path, settings: Settings, store: Path | None) -> None:
        self._folder, self._settings, self._store = folder, settings, store
        self._embedder = settings.embedder if "embedder" in settings.model_fields_set else SMALL_EMBEDDER
        self._embedding = EmbedderFeatures(model=PinnedModel.find(self._embedder))
        specs: list[FeatureSpec] = [self._embedding, WordFeatures()]
        self._encoders = {spec: batching.open_encoder(spec, settings) for spec in specs}
        self._features: dict[str, dict[Input, Vector]] = {}
        self.looked_at: set[str] = set()
        self.forget()

    def forget(self) -> None:
        """For other questions."""
        self._heads: Mapping[str, Head] = {}
        self.probabilities: dict[str, dict[str, Array]] = {}
        """By question, and then by the state's key."""
        self.right: dict[str, dict[str, bool]] = {}
        self.progress: list[Progress] = []

    def look_at(self, rows: Sequence[DistinctState]) -> None:
        """A row that no fit can read, for its length or an image, is passed over."""
        prepared = {}
        for row in rows:
            try:
                text = feature_text(parse_state(row.state))
                prepared[row.key] = {spec: encoder.prepare(text) for spec, encoder in self._encoders.items()}
            except InvalidRequestError:
                continue
        for spec, encoder in self._encoders.items() if prepared else ():
            for key, vector in zip(prepared, encoder.compute([each[spec] for each in prepared.values()]), strict=True):
                self._features.setdefault(key, {})[spec] = vector
        self.looked_at.update(row.key for row in rows)
        self.probabilities = {name: self.probabilities[name] | own for name, own in self.predict(prepared).items()}

    def predict(self, keys: Collection[str]) -> dict[str, dict[str, Array]]:
        return {
            name: {key: np.array(head.decide(self._features[key]).probabilities) for key in keys}
            for name, head in self._heads.items()
        }

    def learn(self, lessons: Sequence[Lesson], questions: Mapping[str, Question], on_progress: OnProgress) -> None:
        """It certifies nothing, and so takes no look at the check's rows."""
        self.look_at([each.row for each in lessons if each.row.key not in self.looked_at])
        lessons = [each for each in lessons if each.row.key in self._features]
        try:
            result = fit(
                [each.record(questions) for each in lessons],
                questions,
                self._folder,
                budget=_BUDGET_SECONDS,
                features=("words", "embedder"),
                store=self._store,
                on_progress=on_progress,
                embedder=self._embedder,
                device=self._settings.device,
            )
        except TooFewLabelsError:
            return
        self._heads = read_folder(self._folder).heads
        before, self.probabilities = self.probabilities, self.predict(self._features)
        key_at = {f"row {number}": each.row.key for number, each in enumerate(lessons, 1)}
        self.right = {
            name: {key_at[each.place]: each.correct for each in question.predictions}
            for name, question in result.questions.items()
        }
        self._note_progress(before, {each.row.key for each in lessons})

    def pick(
        self, keys: Collection[str], lessons: Sequence[Lesson], questions: Mapping[str, Question], count: int
    ) -> list[str]:
        """The best of those `keys` that it has looked at, in order."""
        if not (candidates := [key for key in keys if key in self._features]):
            return []
        weights = []
        for name, probabilities in self.probabilities.items():
            labels = [each.answers[name] for each in lessons if name in each.answers]
            counts = np.bincount(np.array(labels, int), minlength=len(outcomes(questions[name])))
            weights.append(informativeness(np.stack([probabilities[key] for key in candidates]), counts))
        labelled = [each.row.key for each in lessons if each.row.key in self._features]
        vectors = np.stack([self._features[key][self._embedding] for key in [*candidates, *labelled]])
        return [
            candidates[each] for each in pick(vectors[: len(candidates)], vectors[len(candidates) :], weights, count)
        ]

    def _note_progress(self, before: Mapping[str, Mapping[str, Array]], labelled: set[str]) -> None:
        keys = self._features.keys() - labelled or labelled
        now = self.probabilities
        changes = [
            now[name][key].argmax() != before[name][key].argmax() for name in now.keys() & before for key in keys
        ]
        expected = fmean(own[key].max() for own in now.values() for key in keys)
        self.progress = [*self.progress, Progress(len(labelled), expected, fmean(changes) if changes else None)]
