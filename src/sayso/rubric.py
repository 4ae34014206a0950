"""A request's questions, checked once and then put to any number of states: the one path to an answer."""

from functools import cached_property

from sayso.answers import SystemOneResponse
from sayso.errors import InvalidQuestionError, located
from sayso.examples import ExampleLevel, ExamplesInput, demonstrations
from sayso.fingerprints import digest
from sayso.prompts import v1
from sayso.questions import parse_questions
from sayso.readouts.choosing import choose_readout
from sayso.readouts.plans import Readout, together
from sayso.readouts.v1 import V1Readout
from sayso.reads import Backend, Session
from sayso.scoring import build_answer
from sayso.settings import Settings
from sayso.states import State, parse_state
from sayso.tasks import Task


class Rubric:
    """Making one needs no model, so a mistake in a request can be found before a model is loaded."""

    def __init__(
        self,
        settings: Settings,
        questions: object,
        examples: ExamplesInput | None = None,
        client_examples: ExampleLevel | None = None,
    ) -> None:
        self._settings = settings
        self.questions = parse_questions(questions, settings.max_questions)
        call_examples = ExampleLevel(examples)
        call_examples.refuse_misspelt_ids(self.questions)
        levels = [call_examples, *filter(None, [client_examples])]
        self._examples = {key: demonstrations(key, question, *levels) for key, question in self.questions.items()}
        self._readouts: list[Readout] = self._v1_readouts() if settings.prompt == "v1" else []

    @cached_property
    def fingerprint(self) -> str:
        """Covers the resolved examples, which a dump of the questions leaves out."""
        return digest(list(self.questions.values()), list(self._examples.values()))

    def check_state(self, state: object, messages: object = None) -> State:
        return parse_state(state, messages, always_data=self._settings.prompt == "v1")

    def answer(self, backend: Backend, state: object, messages: object, diagnostics: bool) -> Task[SystemOneResponse]:
        session = backend.session(diagnostics)
        distributions = yield from self.probabilities(backend, session, self.check_state(state, messages))
        answers = {
            key: build_answer(question, probabilities, self._settings.confidence)
            for (key, question), probabilities in zip(self.questions.items(), distributions, strict=True)
        }
        return SystemOneResponse(
            model=backend.name, answers=answers, usage=session.usage(), diagnostics=session.readings()
        )

    def probabilities(self, backend: Backend, session: Session, state: State) -> Task[list[list[float]]]:
        """For each question, the probabilities of its outcomes."""
        self._readouts = self._readouts or [
            choose_readout(key, question, self._examples[key], self._settings, backend)
            for key, question in self.questions.items()
        ]
        plan = together([readout.plan(state) for readout in self._readouts])
        try:
            reads = next(plan)
            while True:
                reads = plan.send((yield from session.read(reads)))
        except StopIteration as stop:
            return list(stop.value)

    def _v1_readouts(self) -> list[Readout]:
        system_text = v1.system_text(self.questions.values())
        readouts: list[Readout] = []
        for key, question in self.questions.items():
            with located("questions", key):
                if self._examples[key]:
                    raise InvalidQuestionError(
                        "prompt 'v1' has no place for examples. Remove them, or use the default prompt.", ("examples",)
                    )
                readouts.append(V1Readout(key, question, system_text))
        return readouts
