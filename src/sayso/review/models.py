"""A review's models. It suggests, fits and labels with one copy of the language model."""

from pathlib import Path

from sayso.client import LazyClient, SystemOneClient
from sayso.config import Options
from sayso.core.model import CheckedQuestions, Decider, Identity, Model
from sayso.util.tasks import Task


class Models:
    """`first` answers until the review has a fit of its own: the `base` model, or a fitted folder that was given."""

    def __init__(self, options: Options) -> None:
        self._options = options | Options(fitted=None)
        self.first = _SharedClient(**options)
        self.was_fitted = self.first.settings.fitted is not None
        self.base = _SharedClient(**self._options) if self.was_fitted else self.first

    def open_fitted(self, folder: Path) -> SystemOneClient:
        return LazyClient(**self._options | Options(fitted=folder, model=_Borrowed(self.base.model)))

    def close(self) -> None:
        self.first.close()
        self.base.close()


class _SharedClient(SystemOneClient):
    """As lazy as a `LazyClient`, whose model a fit would unload while another thread is using it."""

    def _load(self) -> None:
        pass


class _Borrowed(Model):
    """Stays open when the fit in front of it is closed."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.address, self.reads_state_as_data = model.name, model.address, model.reads_state_as_data

    def identity(self) -> Task[Identity]:
        return self._model.identity()

    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        return self._model.prepare(questions)

    def check(self, questions: CheckedQuestions) -> None:
        self._model.check(questions)

    def question_keys(self, questions: CheckedQuestions) -> Task[dict[str, str]]:
        return self._model.question_keys(questions)

    def load(self) -> None:
        self._model.load()

    @property
    def concurrency(self) -> int:
        return self._model.concurrency
