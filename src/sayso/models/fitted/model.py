"""A fitted folder as a model: its heads, in front of a base model that is loaded only if a question needs it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sayso.config import Settings
from sayso.core.answers import Explanation, Usage
from sayso.core.model import CheckedQuestion, CheckedQuestions, Decider, Decisions, Identity, Model, Trace
from sayso.core.questions import outcomes
from sayso.core.scoring import Decision
from sayso.core.states import State, state_text
from sayso.errors import SaysoError
from sayso.models.encoders.batching import TEXTS_IN_FLIGHT, EncoderThread
from sayso.models.encoders.specs import FeatureSpec, Vector, WordFeatures, duplicate_key, feature_text
from sayso.models.fitted.compatibility import check_identity, check_question, check_weights
from sayso.models.fitted.folder import Fit
from sayso.models.fitted.heads import READOUT, Features, Input
from sayso.models.local.model import with_full_names
from sayso.util import tasks
from sayso.util.files import digest
from sayso.util.tasks import Task
from sayso.util.threads import LazyResource


class FittedModel(Model):
    def __init__(self, fit: Fit, settings: Settings, base: Model) -> None:
        self.name = fit.name
        self.address = base.address
        self.own_questions = fit.questions
        self.certified = {key for key, head in fit.heads.items() if head.thresholds is not None}
        self.reads_state_as_data = base.reads_state_as_data
        self.base = base
        self._fit = fit
        self._settings = settings
        self._encoders = LazyResource(self._open_encoders)
        self._needs_base = bool(fit.base.identity or fit.questions.keys() - fit.heads.keys())
        self._base_is_loaded = False

    def identity(self) -> Task[Identity]:
        options = {"prompt": self._settings.prompt, "method": self._fit.base.identity.get("method")}
        return tasks.ready(Identity(self._fit.digest, options=options))

    def check(self, questions: CheckedQuestions) -> None:
        for key, asked in questions.items():
            if key in self._fit.heads:
                check_question(self._fit, key, asked)
        self.base.check(self._without_heads(questions))

    def question_keys(self, questions: CheckedQuestions) -> Task[dict[str, str]]:
        """A question that has no head is the base model's, and so are its stored answers."""
        others = self._without_heads(questions)
        if others:
            self._check_base_weights()
        keys = (yield from self.base.question_keys(others)) if others else {}
        return {key: keys.get(key) or digest(self._fit.digest, key, asked.question) for key, asked in questions.items()}

    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        decider = _FittedDecider(self._fit, questions, self._encoders.get(), self.base)
        if decider.for_base:
            self._load_base()
            if decider.for_base.keys() & self._fit.heads.keys():
                check_identity(self._fit, (yield from self.base.identity()))
            yield from decider.prepare_base(decider.for_base)
        return decider

    def has_seen(self, state: State) -> bool:
        if self._fit.seen is None:
            return False
        key = np.uint64(duplicate_key(state_text(state)))
        return bool(np.searchsorted(self._fit.seen, key, "right") > np.searchsorted(self._fit.seen, key))

    def load(self) -> None:
        self._encoders.get()
        if self._needs_base:
            self._load_base()

    @property
    def concurrency(self) -> int:
        return self.base.concurrency if self._needs_base or self._base_is_loaded else TEXTS_IN_FLIGHT

    def close(self) -> None:
        if encoders := self._encoders.release():
            encoders.close()
        self.base.close()

    def __reduce__(self) -> tuple[object, ...]:
        return FittedModel, (self._fit, with_full_names(self._settings), self.base)

    def _without_heads(self, questions: CheckedQuestions) -> CheckedQuestions:
        return {key: asked for key, asked in questions.items() if key not in self._fit.heads}

    def _open_encoders(self) -> EncoderThread:
        specs = _encoded(each for head in self._fit.heads.values() for each in head.inputs)
        for spec in specs:
            if not isinstance(spec, WordFeatures):
                check_weights(spec.model.name, spec.model.revision, spec.model.digest)
        return EncoderThread(specs, self._settings)

    def _load_base(self) -> None:
        if not self._base_is_loaded:
            self._check_base_weights()
            self.base.load()
            self._base_is_loaded = True

    def _check_base_weights(self) -> None:
        if self._fit.base.weights and not self.base.address:
            check_weights(self._settings.model, self._settings.revision, self._fit.base.weights)


class _FittedDecider:
    """`for_base` is all that the base model may be asked about a state. It goes in one request, to share the work."""

    def __init__(self, fit: Fit, questions: CheckedQuestions, encoders: EncoderThread, base: Model) -> None:
        self._encoders = encoders
        self._base = base
        self._base_decider: Decider | None = None
        self._heads = {key: fit.heads[key] for key in questions if key in fit.heads}
        self._first_specs = _encoded(each for head in self._heads.values() for each in head.first_inputs)
        self._orders: dict[str, list[int]] = {}
        """The head's index of each outcome, in the caller's order."""
        self.for_base = dict(questions)
        for key, head in self._heads.items():
            index_of = {outcome: index for index, outcome in enumerate(outcomes(fit.questions[key]))}
            self._orders[key] = [index_of[outcome] for outcome in outcomes(questions[key].question)]
            if READOUT in head.inputs:
                self.for_base[key] = CheckedQuestion.alone(key, fit.questions[key])  # As it was asked in the fit.
            else:
                del self.for_base[key]

    def prepare_base(self, asked: CheckedQuestions) -> Task[Decider]:
        if len(asked) < len(self.for_base):
            return (yield from self._base.prepare(asked))
        self._base_decider = self._base_decider or (yield from self._base.prepare(asked))
        return self._base_decider

    def decide(self, state: State, trace: Trace) -> Task[Decisions]:
        features, tokens = yield from self._encode(state, self._first_specs)
        settled = {key for key, head in self._heads.items() if head.is_settled(features)}
        unsure = [head for key, head in self._heads.items() if head.cascade and key not in settled]
        later_specs = _encoded(each for head in unsure for each in head.inputs if each not in features)
        later_features, later_tokens = yield from self._encode(state, later_specs)
        features |= later_features
        trace.spent.append(Usage(input_tokens=max(tokens, later_tokens)))
        endings: Decisions = {}
        if asked := {key: each for key, each in self.for_base.items() if key not in settled}:
            decider = yield from self.prepare_base(asked)
            endings = yield from decider.decide(state, trace)
        for key in self._heads:
            if not isinstance(readout := endings.get(key), SaysoError):
                endings[key] = self._by_head(key, features, readout)
        if trace.readings is not None:
            trace.explanations |= {key: self._explain(key, features, ending) for key, ending in endings.items()}
        return endings

    def _explain(self, key: str, features: Features, ending: Decision | SaysoError) -> Explanation:
        if key not in self._heads or isinstance(ending, SaysoError):
            return Explanation(base_model=self._base.name)
        head, probabilities = self._heads[key], np.array(ending.probabilities)
        used = head.cascade.predictor if head.cascade and head.is_settled(features) else head.predictor
        guard, answer = head.out_of_distribution, self._orders[key][probabilities.argmax()]
        return Explanation(
            base_model=self._base.name,
            features=list(dict.fromkeys(each if isinstance(each, str) else each.kind for each in used.inputs)),
            familiar=guard.adjust(features, probabilities)[1] if guard else None,
            threshold=head.thresholds[answer] if head.thresholds else None,
        )

    def _by_head(self, key: str, features: Features, readout: Decision | None) -> Decision:
        if readout:
            features = {**features, READOUT: np.array(readout.probabilities)}
        own = self._heads[key].decide(features)
        missing = readout.missing_labels if readout else ()
        return Decision([own.probabilities[index] for index in self._orders[key]], own.accepted, missing)

    def _encode(self, state: State, specs: Sequence[FeatureSpec]) -> Task[tuple[dict[Any, Vector], int]]:
        """The heads that use an encoder share one pass."""
        if not specs:
            return {}, 0
        return (yield from self._encoders.encode(feature_text(state), specs))


def _encoded(inputs: Iterable[Input]) -> list[FeatureSpec]:
    return [each for each in dict.fromkeys(inputs) if not isinstance(each, str)]
