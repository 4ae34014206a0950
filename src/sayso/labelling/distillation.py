"""A fast head stands in for the language model, on the rows where it agrees with it at a certified rate."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from sayso.bulk.answers import Answerer, StoredAnswer
from sayso.bulk.runner import BulkRunner, Stage
from sayso.client import LazyClient
from sayso.config import DEFAULT_BUDGET, Options, Settings
from sayso.core.questions import outcomes
from sayso.core.scoring import most_probable
from sayso.data.labelled import TooFewLabelsError
from sayso.labelling.backlog import Backlog, DistinctState, answer_states
from sayso.labelling.options import Distillation
from sayso.util.files import digest

if TYPE_CHECKING:
    from sayso.training.results import FitResult

HEAD = "fitted head"

# A second fit takes minutes, which only a large table and a head that leaves many rows can repay.
_SAMPLES_IN_A_LARGE_TABLE = 4
_ENOUGH_ACCEPTED = 0.93
_SAMPLES_SEARCHED, _SAMPLES_ADDED = 9, 2
# A second try gets a stricter test, which a few more rows would not pass.
_LEAST_GROWTH = 3
_MOST_SHARE_SAMPLED = 1 / 3
# Of the time that the model would take for the rest of the table.
_SHARE_FOR_A_FIT = 0.02

_NO_HEAD = "So every row is left to the model. A larger sample or a lower rate of agreement may give a head."


class Distiller:
    """The head is kept beside the store: a fit depends on the clock, and a resumed job must use the same one."""

    def __init__(
        self, plan: Distillation, teacher: Answerer, settings: Settings, backlog: Backlog, runner: BulkRunner
    ) -> None:
        self._plan = plan
        self._teacher = teacher
        self._questions = teacher.question_set.questions
        self._backlog = backlog
        self._runner = runner
        self._options = Options(embedder=settings.named_embedder, device=settings.device, precision=settings.precision)
        if not teacher.question_set.model.address and {"hidden", "readout"} & {*plan.features}:
            self._options |= Options(model=settings.model, revision=settings.revision)
        self._sample = backlog.sample(plan.sample)
        self._key = digest(teacher.key, plan, settings.embedder, [state.key for state in self._sample])
        self._folder = Path(f"{runner.store.path}.heads") / f"{self._key[:16]}.fit"
        self._student: Answerer | None = None
        self._student_client = ExitStack()
        self.notes: list[str] = []
        self.fitted_folder: str | None = None

    def run(self) -> None:
        teacher, backlog = self._teacher, self._backlog
        if len(backlog) <= len(self._sample):
            self.notes = [f"The sample of {self._plan.sample} covers every state, so no head was fitted."]
            answer_states(teacher, "model", backlog.where(teacher.lacks))
            return
        if not self.open_head(offline=False):
            answer_states(teacher, "model, on the sample", self._unanswered(self._sample))
            self._fit()
            self.open_head(offline=False)
        if student := self._student:
            answer_states(student, HEAD, backlog.where(lambda key: teacher.lacks(key) and student.lacks(key)))
            self.close()
        stage = "model, on the rest" if student else "model, as no head was certified"
        answer_states(teacher, stage, backlog.where(lambda key: teacher.lacks(key) and not self.accepted(key)))

    def open_head(self, offline: bool) -> bool:
        """Whether a fit has been made. Its head is used only if it may accept something for every question."""
        record = self._runner.store.get(self._key)
        if not record or not self._folder.is_dir():
            return False
        (self.notes, is_certified), self.fitted_folder = from_json(record), str(self._folder)
        if is_certified:
            client = LazyClient(fitted=self._folder, device=self._options["device"])
            self._student_client.enter_context(client)
            self._student = Answerer(self._runner, client.question_set(None), client.settings, offline)
        else:
            self.notes.append(_NO_HEAD)
        return True

    def accepted(self, key: str) -> list[StoredAnswer] | None:
        answers = self._student.answers(key) if self._student else None
        return answers if answers and all(answer.accepted for answer in answers) else None

    def forget(self) -> None:
        self._runner.store.forget([self._key])

    def close(self) -> None:
        self._student_client.close()

    def _fit(self) -> None:
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            result = self._fit_into(self._folder, [])
        except TooFewLabelsError as error:
            self.notes = [f"The sample gave {error.problem}", _NO_HEAD]
            return
        if larger := self._sample_that_may_certify(result):
            self._sample = larger
            answer_states(self._teacher, "model, on a larger sample", self._unanswered(larger))
            result = self._fit_into(self._folder, [])
        if self._may_gain_from_more(result):
            result = self._fit_again(result)
        notes = [
            f"{key}: {result.questions[key].certificates[0].summary}"
            if key in result.questions
            else f"{key}: The sample got only one answer, so it has no head."
            for key in self._questions
        ]
        self._runner.store.put({self._key: to_json([notes, self._accepted_share(result) > 0])})

    def _sample_that_may_certify(self, result: FitResult) -> list[DistinctState] | None:
        """With no certificate the model would answer every row, so a larger sample costs only its fit."""
        if self._accepted_share(result) or not result.more_labels or not self._has_every_head(result):
            return None
        wanted = max(len(self._sample) + result.more_labels, _LEAST_GROWTH * len(self._sample))
        size = min(wanted, int(_MOST_SHARE_SAMPLED * len(self._backlog)))
        return self._backlog.sample(size) if size >= 2 * len(self._sample) else None

    def _budget(self) -> float:
        if self._plan.budget:
            return self._plan.budget
        answered = filter(None, (self._teacher.answers(each.key) for each in self._sample))
        seconds_a_row = sum(answer.seconds for answers in answered for answer in answers) / len(self._sample)
        return max(DEFAULT_BUDGET, _SHARE_FOR_A_FIT * seconds_a_row * (len(self._backlog) - len(self._sample)))

    def _may_gain_from_more(self, result: FitResult) -> bool:
        can_learn = "tuned" in self._plan.features and self._has_every_head(result)
        is_large = len(self._backlog) >= _SAMPLES_IN_A_LARGE_TABLE * len(self._sample)
        return can_learn and is_large and self._accepted_share(result) < _ENOUGH_ACCEPTED

    def _fit_again(self, first: FitResult) -> FitResult:
        """Also on the rows that the first head is least sure of, which the model would have had to answer anyway.

        Both fits count as tries on the same held rows, so either may be kept.
        """
        unsure = self._least_sure()
        answer_states(self._teacher, "model, where the head is unsure", self._unanswered(unsure))
        if not any(self._teacher.answers(each.key) for each in unsure):
            return first
        second = self._fit_into(trial := self._folder.with_suffix(".trial"), unsure)
        if self._accepted_share(second) <= self._accepted_share(first):
            shutil.rmtree(trial)
            return first
        shutil.rmtree(self._folder)
        trial.rename(self._folder)
        return second

    def _least_sure(self) -> list[DistinctState]:
        states = self._backlog.sample(len(self._sample) + _SAMPLES_SEARCHED * self._plan.sample)[len(self._sample) :]
        with LazyClient(fitted=self._folder, device=self._options["device"]) as client:
            student = Answerer(self._runner, client.question_set(None), client.settings)
            answer_states(student, HEAD, [each for each in states if student.lacks(each.key)])
        confidences = {
            each: min(max(answer.probabilities) for answer in answers)
            for each in states
            if (answers := student.answers(each.key)) and not all(answer.accepted for answer in answers)
        }
        return sorted(confidences, key=confidences.__getitem__)[: _SAMPLES_ADDED * self._plan.sample]

    def _fit_into(self, folder: Path, more: Sequence[DistinctState]) -> FitResult:
        from sayso.training.fit import fit  # scikit-learn is slow to import.

        started = time.perf_counter()
        result = fit(
            self._labelled(self._sample),
            self._questions,
            folder,
            max_error=round(1 - self._plan.agreement, 10),
            together=True,
            budget=self._budget(),
            features=self._plan.features,
            model_labelled=self._labelled(more) if more else None,
            store=self._runner.store.path,
            on_progress=self._runner.on_progress,
            **self._options,
        )
        stage = Stage(name="fit", states=result.rows + len(more), seconds=time.perf_counter() - started)
        self._runner.stages.append(stage)
        return result

    def _has_every_head(self, result: FitResult) -> bool:
        return result.questions.keys() == self._questions.keys()

    def _accepted_share(self, result: FitResult) -> float:
        """A row is accepted only if all its answers are."""
        shares = {key: each.accepted_share for key, each in result.questions.items()}
        return min(shares.get(key) or 0.0 for key in self._questions)

    def _unanswered(self, states: Sequence[DistinctState]) -> list[DistinctState]:
        return [each for each in states if self._teacher.lacks(each.key)]

    def _labelled(self, states: Sequence[DistinctState]) -> Iterator[dict[str, Any]]:
        for each in states:
            if answers := self._teacher.answers(each.key):
                labels = {
                    key: outcomes(question)[most_probable(answer.probabilities)]
                    for (key, question), answer in zip(self._questions.items(), answers, strict=True)
                }
                yield {"state": each.state, "labels": labels, "labelled_by": self._teacher.name, "levels_from": 0}
