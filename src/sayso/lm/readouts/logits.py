"""The readouts that take each answer's logit after a prompt: sayso's own, which is calibrated, and prompt v1's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sayso.core.model import CheckedQuestion
from sayso.core.questions import Demonstration, Noul, Score
from sayso.core.scoring import blend, softmax, v1_noul
from sayso.core.states import State
from sayso.lm.prompts import formats, v1
from sayso.lm.prompts.verbalizers import VerbalizedQuestion
from sayso.lm.reads import LogitRead, Plan


@dataclass(frozen=True)
class Calibration:
    """Logits are divided by a temperature. For a noul, `yes_bias` is first taken off the logit of yes.

    A choice is read again in reverse when its best logit leads by less than `close_call`, after the temperature.
    """

    list_temperature: float = 1.0
    noul_temperature: float = 1.0
    yes_bias: float = 0.0
    close_call: float = 0.4


# The second read fades in over this share of the close-call lead, so that rounding can never make a probability jump.
_FADE = 0.125


@dataclass(frozen=True)
class LogitReadout:
    """Reads a list in both orders where that is cheap, to correct for the model's liking for some places in it."""

    question_id: str
    question: VerbalizedQuestion
    examples: Sequence[Demonstration]
    state_last: bool
    calibration: Calibration
    also_without_examples: bool = False

    def plan(self, state: State) -> Plan[list[float]]:
        if len(self.question.verbalizers) == 1:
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
            return softmax(blend(forward, backward, 0.5))
        (forward,) = yield from self._read(state, self.question)
        best, second, *_ = sorted(forward, reverse=True)
        closeness = 1 - (best - second) / self.calibration.close_call
        if closeness <= 0:
            return softmax(forward)
        (backward,) = yield from self._read(state, self.question.reversed())
        return softmax(blend(forward, backward, 0.5 * min(1, closeness / _FADE)))

    def _noul(self, state: State) -> Plan[list[float]]:
        views = [self, replace(self, examples=(), state_last=False)] if self.also_without_examples else [self]
        results = yield [view._read_of(state, self.question) for view in views]
        # The leaning towards yes was measured with no examples, which change it.
        bias = fmean(0.0 if view.examples else self.calibration.yes_bias for view in views)
        yes = fmean(logits["true"] for logits in results) - bias
        no = fmean(logits["false"] for logits in results)
        temperature = self.calibration.noul_temperature
        return softmax([yes / temperature, no / temperature])

    def _read(self, state: State, *orders: VerbalizedQuestion) -> Plan[list[list[float]]]:
        """For each order, the logits in the caller's order, after the temperature."""
        results = yield [self._read_of(state, order) for order in orders]
        temperature = self.calibration.list_temperature
        return [[logits[outcome] / temperature for outcome in self.question.verbalizers] for logits in results]

    def _read_of(self, state: State, order: VerbalizedQuestion) -> LogitRead:
        prompt = formats.render(order, state, self.examples, self.state_last)
        return LogitRead(self.question_id, prompt, order.spellings())


class V1Readout:
    """One pass, no correction, and nine digits for a noul."""

    def __init__(self, question_id: str, asked: CheckedQuestion) -> None:
        self._question_id = question_id
        self._question = asked.question
        self._system_text = v1.system_text(asked.company)
        self._verbalizers = {text: (text,) for text in v1.verbalizers(asked.question)}

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = v1.render(self._system_text, self._question, state)
        (logits,) = yield [LogitRead(self._question_id, prompt, self._verbalizers)]
        probabilities = softmax(list(logits.values()))
        if isinstance(self._question, Noul):
            yes = v1_noul(probabilities)
            return [yes, 1 - yes]
        return probabilities
