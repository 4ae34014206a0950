"""The usual readout: each answer's label after one of sayso's own prompts, corrected for the order of the list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sayso.examples import Demonstration
from sayso.prompts import formats
from sayso.prompts.labelling import LabelledQuestion
from sayso.questions import Noul, Score
from sayso.readouts.calibration import Calibration
from sayso.readouts.plans import Plan
from sayso.reads import LabelRead
from sayso.scoring import softmax
from sayso.states import State

# The second read fades in over this share of the close-call lead, so that rounding can never make a probability jump.
_FADE = 0.125


@dataclass(frozen=True)
class LabelReadout:
    question_id: str
    question: LabelledQuestion
    examples: Sequence[Demonstration]
    state_last: bool
    calibration: Calibration
    also_without_examples: bool = False

    def plan(self, state: State) -> Plan[list[float]]:
        if len(self.question.labels) == 1:
            return [1.0]
        if self.question.kind is Noul:
            return (yield from self._noul(state))
        # A second order is cheap only where it can share the state with the first.
        if self.state_last or self.examples:
            (only,) = yield from self._read(state, self.question)
            return softmax(only)
        if self.question.kind is Score:
            # Neighbouring levels are always close, so both orders always count, and a reversed rubric mirrors exactly.
            forward, backward = yield from self._read(state, self.question, self.question.reversed())
            return softmax(_blend(forward, backward, 0.5))
        (forward,) = yield from self._read(state, self.question)
        best, second, *_ = sorted(forward, reverse=True)
        closeness = 1 - (best - second) / self.calibration.close_call
        if closeness <= 0:
            return softmax(forward)
        (backward,) = yield from self._read(state, self.question.reversed())
        return softmax(_blend(forward, backward, 0.5 * min(1, closeness / _FADE)))

    def _noul(self, state: State) -> Plan[list[float]]:
        views = [self, replace(self, examples=(), state_last=False)] if self.also_without_examples else [self]
        results = yield [view._read_of(state, self.question) for view in views]
        # The leaning towards yes was measured with no examples, which change it.
        bias = fmean(0.0 if view.examples else self.calibration.yes_bias for view in views)
        lead = fmean(logits["true"] for logits in results) - bias, fmean(logits["false"] for logits in results)
        return softmax([logit / self.calibration.noul_temperature for logit in lead])

    def _read(self, state: State, *orders: LabelledQuestion) -> Plan[list[list[float]]]:
        """For each order, the logits in the caller's order, after the temperature."""
        results = yield [self._read_of(state, order) for order in orders]
        temperature = self.calibration.list_temperature
        return [[logits[outcome] / temperature for outcome in self.question.labels] for logits in results]

    def _read_of(self, state: State, order: LabelledQuestion) -> LabelRead:
        prompt = formats.render(order, state, self.examples, self.state_last)
        return LabelRead(self.question_id, prompt, order.spellings())


def _blend(first: Sequence[float], second: Sequence[float], share_of_second: float) -> list[float]:
    return [(1 - share_of_second) * one + share_of_second * other for one, other in zip(first, second, strict=True)]
