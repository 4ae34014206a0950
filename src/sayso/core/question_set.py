"""A request's questions, checked once and then put to any number of states: the one path to an answer."""

from collections.abc import Mapping, Sequence

from sayso.core.answers import Answer, SystemOneResponse
from sayso.core.model import CheckedQuestion, Decider, Model, Trace
from sayso.core.questions import ExampleLevel, Question, demonstrations, with_examples
from sayso.core.scoring import Confidence, Decision, build_answer
from sayso.core.states import State, parse_state
from sayso.core.work import WorkLimit, state_chars
from sayso.errors import SaysoError
from sayso.util.tasks import Task, stop_if_cancelled


class QuestionSet:
    """Making one loads nothing, so a mistake in a request is found before a model is."""

    def __init__(
        self,
        model: Model,
        questions: Mapping[str, Question],
        examples: Sequence[ExampleLevel],
        confidence: Confidence,
        limit: WorkLimit,
    ) -> None:
        self.model = model
        self.questions = {key: with_examples(key, question, *examples) for key, question in questions.items()}
        company = tuple(self.questions.values())
        self.limit = limit
        self._question_chars = limit.question_chars(company)
        limit.check(self._question_chars)
        self.checked: dict[str, CheckedQuestion] = {}
        for key, question in self.questions.items():
            stop_if_cancelled()
            self.checked[key] = CheckedQuestion(question, demonstrations(key, question), company)
        model.check(self.checked)
        self.confidence = confidence
        self._deciders: dict[tuple[str, ...], Decider] = {}

    def check_state(self, state: object, messages: object = None) -> State:
        return parse_state(state, messages, always_data=self.model.reads_state_as_data)

    def request_chars(self, state: State) -> int:
        return self._question_chars + len(self.questions) * state_chars(state)

    def answer(self, state: State, trace: Trace) -> Task[SystemOneResponse]:
        decisions = yield from self.decide(state, trace, tuple(self.questions))
        return SystemOneResponse(
            model=self.model.name,
            answers=self._answers(decisions),
            usage=trace.usage,
            method=trace.method,
            reasoning={key: trace.reasoning[key] for key in self.questions if key in trace.reasoning} or None,
            diagnostics=trace.readings,
            explanations=trace.explanations or None,
        )

    def decide(self, state: State, trace: Trace, question_ids: tuple[str, ...]) -> Task[dict[str, Decision]]:
        """If any question fails, the first error is raised, and carries the other answers."""
        self.limit.check(self.request_chars(state))
        if question_ids not in self._deciders:
            asked = {key: self.checked[key] for key in question_ids}
            self._deciders[question_ids] = yield from self.model.prepare(asked)
        endings = yield from self._deciders[question_ids].decide(state, trace)
        decisions, failures = {}, {}
        for key in question_ids:
            if isinstance(ending := endings[key], SaysoError):
                failures[key] = ending
            else:
                decisions[key] = ending
        if failures:
            first = next(iter(failures.values()))
            first.answers, first.failures = self._answers(decisions), failures
            raise first
        return decisions

    def __getstate__(self) -> dict[str, object]:
        """A decider belongs to the process that loaded its model."""
        return vars(self) | {"_deciders": {}}

    def _answers(self, decisions: Mapping[str, Decision]) -> dict[str, Answer]:
        return {key: build_answer(self.questions[key], each, self.confidence) for key, each in decisions.items()}
