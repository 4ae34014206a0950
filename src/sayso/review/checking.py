"""The fit to all of the person's labels, and its certificate. `fit` does the statistics, and counts the looks."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from sayso.bulk.runner import OnProgress
from sayso.client import SystemOneClient
from sayso.config import FeatureKind
from sayso.core.questions import Question
from sayso.data.labelled import TooFewLabelsError
from sayso.models.fitted.folder import MANIFEST
from sayso.review.history import History
from sayso.review.journal import Fitted, Verdict
from sayso.review.lessons import Lesson, answered, lessons_digest, random_sample
from sayso.review.rows import Rows
from sayso.training.fit import fit
from sayso.training.planning import random_rows_to_label
from sayso.util.files import file_digest


@dataclass(frozen=True)
class FitOptions:
    features: Collection[FeatureKind]
    budget: float
    store: Path | None


class Evidence:
    """A copy of what the person has done, as a fit sees it.

    `kept` is the fit in the `folder`, if it still holds. A certified one does until its sample or the questions change,
    and any other until a label does.
    `last_check` is the latest check on this sample, whether it passed or not.
    """

    def __init__(self, history: History, rows: Rows, folder: Path) -> None:
        self.questions: Mapping[str, Question] = history.questions
        self.folder = folder
        self.sample, self.next_key = random_sample(history, rows)
        self.answered = answered(history, rows)
        self.lessons = list((self.answered | {each.row.key: each for each in self.sample}).values())
        self._version = history.version
        # Rows that are worked off at the end call for no new fit, which would change the list of them.
        self._taught = [
            each for each in self.lessons if any(entry.step != "finish" for entry in history.by_state[each.row.key])
        ]
        checks = [
            each for each in history.fits if each.max_error and each.sample == self._sample_digest(each.sample_rows)
        ]
        self.last_check = checks[-1] if checks else None
        self._looks = max((verdict.look or 0 for each in history.fits for verdict in each.verdicts.values()), default=0)
        manifest = _manifest_digest(folder)
        in_folder = next((each for each in reversed(history.fits) if each.manifest), None)
        self.kept: Fitted | None = None
        if in_folder and in_folder.manifest == manifest:
            holds = in_folder in checks if in_folder.certifies else self._has_every_label(in_folder)
            self.kept = in_folder if holds else None

    @property
    def is_certified(self) -> bool:
        return self.kept is not None and self.kept.certifies

    def is_checked_at(self, max_error: float | None) -> bool:
        """Whether another check would only repeat the last. One that passed has to be repeated if its fit is gone."""
        last = self.last_check
        if not last or last.max_error != max_error or not self._has_every_label(last):
            return False
        return last is self.kept or not last.certifies

    def rows_to_read(self, max_error: float) -> int:
        """About how many random rows to read in all, for a good chance of a certificate."""
        last = self.last_check
        if last and last.max_error == max_error:
            return last.sample_rows + max((each.more_rows_needed or 0 for each in last.verdicts.values()), default=0)
        taught = len(self.lessons) - len(self.sample)
        return random_rows_to_label(max_error, bounds=len(self.questions), hard_rows=taught, earlier_looks=self._looks)

    def fit(
        self, max_error: float | None, client: SystemOneClient, options: FitOptions, on_progress: OnProgress
    ) -> Fitted:
        """The fit takes the place of the one in the folder, unless it is a check that fails.

        Such a fit accepts nothing, and was not trained on the rows that it held out.
        """
        trial = self.folder.with_name(".trial") / self.folder.name
        trial.parent.mkdir(exist_ok=True)
        verdicts, manifest = {}, None
        try:
            result = fit(
                [each.record(self.questions) for each in self.lessons if each.is_text],
                self.questions,
                trial,
                max_error=max_error,
                earlier_looks=self._looks,
                budget=options.budget,
                features=options.features,
                store=options.store,
                on_progress=on_progress,
                client=client,
            )
        except TooFewLabelsError:
            pass  # No question has a verdict, and the model goes on answering them all.
        else:
            for name, question in result.questions.items():
                for certificate in question.certificates:
                    figures = certificate.model_dump(include=set(Verdict.model_fields))
                    verdicts[name] = Verdict(certified=certificate.threshold is not None, **figures)
            if max_error is None or any(each.certified for each in verdicts.values()):
                shutil.rmtree(self.folder, ignore_errors=True)
                manifest = _manifest_digest(trial.rename(self.folder))
        return Fitted(
            max_error=max_error,
            sample_rows=len(self.sample),
            sample=self._sample_digest(len(self.sample)),
            lessons=lessons_digest(self._version, self._taught),
            manifest=manifest,
            verdicts=verdicts,
        )

    def exported(self) -> list[Lesson]:
        """Each state once, with the person's latest answers, including those to rows that they first skipped."""
        random = {each.row.key: each for each in self.sample}
        return [
            Lesson(each.row, self.answered.get(key, each).answers, key in random)
            for key, each in (self.answered | random).items()
        ]

    def _has_every_label(self, fitted: Fitted) -> bool:
        return fitted.lessons == lessons_digest(self._version, self._taught)

    def _sample_digest(self, rows: int) -> str:
        return lessons_digest(self._version, self.sample[:rows])


def _manifest_digest(folder: Path) -> str | None:
    try:
        return file_digest(folder / MANIFEST)
    except FileNotFoundError:
        return None
