"""A request's questions, checked once and then put to any number of states: the one path to an answer."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from sayso.answers import Answer, SystemOneResponse
from sayso.errors import InvalidQuestionError, located
from sayso.examples import ExampleLevel, ExamplesInput, demonstrations
from sayso.fingerprints import digest
from sayso.prompts import v1
from sayso.questions import Question, outcomes, parse_questions
from sayso.readouts.choosing import choose_readout
from sayso.readouts.plans import Plan, Readout, together
from sayso.readouts.v1 import V1Readout
from sayso.reads import Abilities, Backend, Service, Session
from sayso.scoring import Decision, build_answer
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
        fitted = settings.fitted
        asked = fitted.questions if fitted and questions is None else questions
        self.questions = parse_questions(asked, settings.max_questions)
        call_examples = ExampleLevel(examples)
        call_examples.refuse_misspelt_ids(self.questions)
        levels = [call_examples, *filter(None, [client_examples])]
        self._examples = {key: demonstrations(key, question, *levels) for key, question in self.questions.items()}
        if fitted:
            self._examples |= fitted.check_questions(self.questions, self._examples)
        self._v1_readouts = self._check_for_v1() if settings.prompt == "v1" else {}
        self._plans: list[Callable[[State], Plan[Decision]]] = []
        self._method: str | None = None if settings.method == "auto" else settings.method

    @cached_property
    def fingerprint(self) -> str:
        """Covers the resolved examples, which a dump of the questions leaves out."""
        ids = list(self.questions) if self._settings.fitted else []  # Only a fit goes by a question's id.
        return digest(list(self.questions.values()), list(self._examples.values()), ids)

    @property
    def needs_model(self) -> bool:
        fitted = self._settings.fitted
        return not fitted or any(key not in fitted.heads or fitted.heads[key].readout_weight for key in self.questions)

    def check_state(self, state: object, messages: object = None) -> State:
        return parse_state(state, messages, always_data=self._settings.prompt == "v1")

    def answer(self, service: Service, state: object, messages: object, diagnostics: bool) -> Task[SystemOneResponse]:
        session = service.session(diagnostics)
        decisions = yield from self.decide(service, session, self.check_state(state, messages))
        traces = session.notes().reasoning
        return SystemOneResponse(
            model=service.name,
            answers=self._answers(dict(zip(self.questions, decisions, strict=True)), session),
            usage=session.usage(),
            method=self._method,
            reasoning={key: traces[key] for key in self.questions if key in traces} or None,
            diagnostics=session.readings(),
        )

    def decide(self, service: Service, session: Session, state: State) -> Task[list[Decision]]:
        """One decision for each question. If any fails, the first error is raised, with the other answers."""
        if not self._plans:
            abilities = (yield from session.abilities()) if self.needs_model else None
            self._method = abilities.method if abilities else self._method
            self._plans = [self._planner(key, service, abilities) for key in self.questions]
        plan = together([plan(state) for plan in self._plans])
        try:
            reads = next(plan)
            while True:
                reads = plan.send((yield from session.read(reads)))
        except StopIteration as stop:
            endings = dict(zip(self.questions, stop.value, strict=True))
        decisions = {key: ending for key, ending in endings.items() if isinstance(ending, Decision)}
        if failures := {key: ending for key, ending in endings.items() if key not in decisions}:
            first = next(iter(failures.values()))
            first.answers, first.failures = self._answers(decisions, session), failures
            raise first
        return list(decisions.values())

    def _answers(self, decisions: Mapping[str, Decision], session: Session) -> dict[str, Answer]:
        answers = {
            key: build_answer(self.questions[key], decision.probabilities, self._settings.confidence, decision.accepted)
            for key, decision in decisions.items()
        }
        missing = {key: labels for key, labels in session.notes().missing_labels.items() if key in answers}
        return answers | {key: answers[key].model_copy(update={"missing_labels": missing[key]}) for key in missing}

    def _planner(self, key: str, service: Service, abilities: Abilities | None) -> Callable[[State], Plan[Decision]]:
        fitted = self._settings.fitted
        if not fitted or key not in fitted.heads:
            return partial(_unfitted, self._readout(key, self.questions[key], service.model, abilities))
        from sayso.fitting.answering import FittedReadout

        head, question = fitted.heads[key], fitted.questions[key]
        index_of = {outcome: index for index, outcome in enumerate(outcomes(question))}
        readout = self._readout(key, question, service.model, abilities) if head.readout_weight else None
        return FittedReadout(head, [index_of[outcome] for outcome in outcomes(self.questions[key])], readout).plan

    def _readout(self, key: str, question: Question, backend: Backend, abilities: Abilities | None) -> Readout:
        if self._settings.prompt != "v1":
            return choose_readout(key, question, self._examples[key], self._settings, backend, abilities)
        fitted = self._settings.fitted
        # The briefing lists the questions, and a fitted one is always read alone, as it was fitted.
        return (
            V1Readout(key, question, v1.system_text([question]))
            if fitted and key in fitted.heads
            else self._v1_readouts[key]
        )

    def _check_for_v1(self) -> dict[str, Readout]:
        system_text = v1.system_text(self.questions.values())
        readouts: dict[str, Readout] = {}
        for key, question in self.questions.items():
            with located("questions", key):
                if self._examples[key]:
                    raise InvalidQuestionError(
                        "prompt 'v1' has no place for examples. Remove them, or use the default prompt.", ("examples",)
                    )
                readouts[key] = V1Readout(key, question, system_text)
        return readouts


def _unfitted(readout: Readout, state: State) -> Plan[Decision]:
    return Decision((yield from readout.plan(state)))
