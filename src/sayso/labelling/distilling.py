"""A fast head stands in for the language model, on the rows where it agrees with it at a certified rate."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic_core import from_json, to_json

from sayso.errors import InvalidRequestError
from sayso.fingerprints import digest
from sayso.fitting.choices import DEFAULT_BUDGET, Feature
from sayso.fitting.running import fit
from sayso.labelling.answerer import Answerer, Workplace
from sayso.labelling.backlog import Backlog
from sayso.labelling.columns import most_probable
from sayso.labelling.outcomes import Outcome
from sayso.labelling.results import Stage
from sayso.questions import outcomes
from sayso.rubric import Rubric
from sayso.settings import Options, Settings, parse_settings
from sayso.validation import CallerModel

HEAD = "fitted head"
DEFAULT_SAMPLE = 1000

_NO_HEAD = "So every row is left to the model. A larger sample or a lower rate of agreement may give a head."


class Distillation(CallerModel):
    """The model labels `sample` states. The head's answers agree with the model's at least at the rate `agreement`.

    `features` and `budget` are those of `fit`. Hidden states are not tried unless asked for, as they cost too much.
    """

    error_class = InvalidRequestError

    agreement: float = Field(default=0.95, ge=0.5, le=0.9999)
    sample: int = Field(default=DEFAULT_SAMPLE, ge=20)
    features: tuple[Feature, ...] = Field(default=("words", "embedder"), min_length=1)
    budget: float = Field(default=DEFAULT_BUDGET, gt=0, allow_inf_nan=False)


class Distiller:
    """The head is kept with the checkpoint: a fit depends on the clock, and a resumed job must use the same one."""

    def __init__(
        self,
        plan: Distillation,
        model: Answerer,
        settings: Settings,
        rubric: Rubric,
        backlog: Backlog,
        place: Workplace,
    ) -> None:
        self._plan, self._model, self._rubric, self._backlog, self._place = plan, model, rubric, backlog, place
        self._options = Options(embedder=settings.embedder, device=settings.device)
        if not settings.is_remote and {"hidden", "readout"} & {*plan.features}:
            self._options |= Options(model=settings.model, revision=settings.revision, precision=settings.precision)
        self._sample = backlog.sample(plan.sample)
        self._key = digest(
            model.fingerprint, plan, settings.embedder, list(rubric.questions), [i.key for i in self._sample]
        )
        self._folder = Path(f"{place.store.path}.heads") / f"{self._key[:16]}.fit"
        self._head: Answerer | None = None
        self.notes: list[str] = []
        self.fitted_folder: str | None = None

    def run(self) -> None:
        if len(self._backlog) <= len(self._sample):
            self.notes = [f"The sample of {self._plan.sample} covers every state, so no head was fitted."]
            self._model.answer("model", self._backlog.where(self._model.lacks))
            return
        if not self.open_head():
            self._model.answer("model, on the sample", [item for item in self._sample if self._model.lacks(item.key)])
            self._fit()
            self.open_head()
        if head := self._head:
            head.answer(HEAD, self._backlog.where(lambda key: self._model.lacks(key) and head.lacks(key)))
            head.close()
        stage = "model, on the rest" if self._head else "model, as no head was certified"
        self._model.answer(stage, self._backlog.where(lambda key: self._model.lacks(key) and not self.accepted(key)))

    def open_head(self) -> bool:
        """Whether a fit has been made. Its head is used only if it may accept something for every question."""
        record = self._place.store.get(self._key)
        if not record or not self._folder.is_dir():
            return False
        self.notes, self.fitted_folder = from_json(record), str(self._folder)
        settings = parse_settings(Options(fitted=self._folder, device=self._options["device"]))
        heads = settings.fitted.heads if settings.fitted else {}
        if all(key in heads and {*(heads[key].thresholds or ())} - {None} for key in self._rubric.questions):
            self._head = Answerer(settings, Rubric(settings, None), self._place)
        else:
            self.notes.append(_NO_HEAD)
        return True

    def accepted(self, key: str) -> Outcome | None:
        outcome = self._head.outcome(key) if self._head else None
        return outcome if outcome and outcome.is_accepted else None

    def forget(self) -> None:
        self._place.store.forget([self._key])

    def close(self) -> None:
        if self._head:
            self._head.close()

    def _fit(self) -> None:
        started, notes = time.perf_counter(), []
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            result = fit(
                self._labelled(),
                self._rubric.questions,
                self._folder,
                max_error=round(1 - self._plan.agreement, 10),
                budget=self._plan.budget,
                features=self._plan.features,
                store=self._place.store.path,
                on_progress=self._place.on_progress,
                **self._options,
            )
        except InvalidRequestError as error:
            if not error.problem.startswith("nothing to "):
                raise
            self.notes = [f"The sample gave {error.problem}", _NO_HEAD]
            return
        for key in self._rubric.questions:
            fitted = result.questions.get(key)
            summary = fitted.certificates[0].summary if fitted else "The sample got only one answer, so it has no head."
            notes.append(f"{key}: {summary}")
        self._place.store.put({self._key: to_json(notes)})
        self._place.stages.append(Stage(name="fit", states=result.rows, seconds=time.perf_counter() - started))

    def _labelled(self) -> Iterator[dict[str, Any]]:
        for item in self._sample:
            if (outcome := self._model.outcome(item.key)) and not outcome.error:
                answers = zip(self._rubric.questions.items(), outcome.probabilities, strict=True)
                labels = {key: _label(outcomes(question), question.type, shares) for (key, question), shares in answers}
                yield {"state": item.state, "labels": labels, "labelled_by": self._model.name}


def _label(keys: list[str], kind: str, probabilities: list[float]) -> str | int:
    """A level goes by its index as a number, since its text may be another's index."""
    best = most_probable(probabilities)
    return best if kind == "score" else keys[best]
