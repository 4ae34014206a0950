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
from sayso.training.dataset import Split
from sayso.training.fit import fit
from sayso.training.proofs import risk_of, rows_needed
from sayso.util.files import file_digest

# The fewest rows that can certify leave no room for a mistake, or for an answer that is turned away.
_HEADROOM = 2
# A fit compares its candidates on random rows only if it has this many to train on. Taught rows are harder.
_RANDOM_ROWS_TO_TRAIN_ON = 30


@dataclass(frozen=True)
class FitOptions:
    features: Collection[FeatureKind]
    budget: float
    store: Path | None


class Evidence:
    """A copy of what the person has done, as a fit sees it.

    `kept` is the fit in the `folder`, if it still holds: a certified one does until its sample or the questions change.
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
        self.kept: Fitted | None = None
        for each in history.fits:
            if manifest and each.manifest == manifest and (each in checks if each.certifies else self.is_all_in(each)):
                self.kept = each

    @property
    def is_certified(self) -> bool:
        return self.kept is not None and self.kept.certifies

    def is_all_in(self, fitted: Fitted) -> bool:
        """Whether it was made from the very labels that there are now."""
        return fitted.lessons == lessons_digest(self._version, self._taught)

    def rows_to_read(self, max_error: float) -> int:
        """About how many random rows to read in all, for a good chance of a certificate."""
        last = self.last_check
        if last and last.max_error == max_error:
            return last.sample_rows + max((each.more_rows_needed or 0 for each in last.verdicts.values()), default=0)
        least = rows_needed(max_error, risk_of(self._looks + 1, len(self.questions)))
        taught = Split(training=list(range(len(self.lessons) - len(self.sample))), held=[], rows_missing=0)
        enough = taught.more_rows_to_hold(_HEADROOM * least, least)
        return max(enough, round(_HEADROOM * least + _RANDOM_ROWS_TO_TRAIN_ON, -1))

    def fit(
        self, max_error: float | None, client: SystemOneClient, options: FitOptions, on_progress: OnProgress
    ) -> Fitted:
        """The fit takes the place of the one in the folder, unless only that one is certified."""
        trial = self.folder.with_name(".trial") / self.folder.name
        trial.parent.mkdir(exist_ok=True)
        verdicts, manifest = {}, None
        try:
            result = fit(
                [each.record(self.questions) for each in self.lessons if each.is_text],
                self.questions,
                trial,
                max_error=max_error,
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
            if any(each.certified for each in verdicts.values()) or not self.is_certified:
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

    def _sample_digest(self, rows: int) -> str:
        return lessons_digest(self._version, self.sample[:rows])


def _manifest_digest(folder: Path) -> str | None:
    return file_digest(folder / MANIFEST) if (folder / MANIFEST).exists() else None
