"""A quick fit, renewed as the labels come. It picks the rows to teach, and shows whether they still help."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from sayso.bulk.runner import OnProgress
from sayso.config import Settings
from sayso.core.questions import Question, outcomes
from sayso.data.labelled import TooFewLabelsError
from sayso.labelling.backlog import DistinctState
from sayso.models.encoders.specs import EmbedderFeatures
from sayso.models.fitted.folder import read_folder
from sayso.models.fitted.heads import Array, Head
from sayso.review.features import FeatureCache
from sayso.review.lessons import Lesson
from sayso.review.picking import informativeness, pick
from sayso.training.fit import fit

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
    """`right` has, for each question, whether the fit got a labelled state right without having seen it."""

    def __init__(self, folder: Path, embedder: str, settings: Settings, store: Path | None) -> None:
        self._folder, self._settings, self._store = folder, settings, store
        self.embedder = embedder
        self._embedding = EmbedderFeatures.find(embedder, settings)
        self._features = FeatureCache(settings)
        self._features.require([self._embedding])
        self.start_again(())

    def start_again(self, keys: Collection[str]) -> None:
        """For other questions or columns. Only the states with those `keys` are still of use."""
        self._features.keep_only(keys)
        self._heads: Mapping[str, Head] = {}
        self.probabilities: dict[str, dict[str, Array]] = {}
        """By question, and then by the state's key."""
        self.right: dict[str, dict[str, bool]] = {}
        self.progress: list[Progress] = []

    def look_at(self, rows: Sequence[DistinctState]) -> None:
        self._features.add(rows)
        predicted = self._predict([row.key for row in rows if row.key in self._features.vectors])
        self.probabilities = {name: self.probabilities[name] | own for name, own in predicted.items()}

    def has_looked_at(self, key: str) -> bool:
        return key in self._features.added

    def learn(self, lessons: Sequence[Lesson], questions: Mapping[str, Question], on_progress: OnProgress) -> None:
        """It certifies nothing, and so does not count as a try."""
        self.look_at([each.row for each in lessons if not self.has_looked_at(each.row.key)])
        lessons = [each for each in lessons if each.row.key in self._features.vectors]
        try:
            result = fit(
                [each.record(questions) for each in lessons],
                questions,
                self._folder,
                budget=_BUDGET_SECONDS,
                features=("words", "embedder"),
                report=False,
                store=self._store,
                on_progress=on_progress,
                embedder=self.embedder,
                device=self._settings.device,
                precision=self._settings.precision,
            )
        except TooFewLabelsError:
            return
        heads = read_folder(self._folder).heads
        self._features.require(each for head in heads.values() for each in head.inputs)
        self._heads = heads
        before, self.probabilities = self.probabilities, self._predict(self._features.vectors)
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
        vectors = self._features.vectors
        if not (candidates := [key for key in keys if key in vectors]):
            return []
        weights = []
        for name, probabilities in self.probabilities.items():
            labels = [each.answers[name] for each in lessons if name in each.answers]
            counts = np.bincount(np.array(labels, int), minlength=len(outcomes(questions[name])))
            weights.append(informativeness(np.stack([probabilities[key] for key in candidates]), counts))
        labelled = [each.row.key for each in lessons if each.row.key in vectors]
        embeddings = np.stack([vectors[key][self._embedding] for key in [*candidates, *labelled]])
        picked = pick(embeddings[: len(candidates)], embeddings[len(candidates) :], weights, count)
        return [candidates[index] for index in picked]

    def close(self) -> None:
        self._features.close()

    def _predict(self, keys: Collection[str]) -> dict[str, dict[str, Array]]:
        return {
            name: {key: np.array(head.decide(self._features.vectors[key]).probabilities) for key in keys}
            for name, head in self._heads.items()
        }

    def _note_progress(self, before: Mapping[str, Mapping[str, Array]], labelled: set[str]) -> None:
        keys = self._features.vectors.keys() - labelled or labelled
        now = self.probabilities
        changes = [
            now[name][key].argmax() != before[name][key].argmax() for name in now.keys() & before for key in keys
        ]
        expected = fmean(own[key].max() for own in now.values() for key in keys)
        self.progress = [*self.progress, Progress(len(labelled), expected, fmean(changes) if changes else None)]
