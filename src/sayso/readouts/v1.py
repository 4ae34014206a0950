"""Prompt v1's readout: one pass, no correction, and nine digits for a noul."""

from sayso.prompts import v1
from sayso.questions import Noul, Question
from sayso.readouts.plans import Plan
from sayso.reads import LabelRead
from sayso.scoring import softmax, v1_noul
from sayso.states import State


class V1Readout:
    def __init__(self, question_id: str, question: Question, system_text: str) -> None:
        self._question_id = question_id
        self._question = question
        self._system_text = system_text
        self._labels = {label: (label,) for label in v1.labels(question)}

    def plan(self, state: State) -> Plan[list[float]]:
        prompt = v1.render(self._system_text, self._question, state)
        (logits,) = yield [LabelRead(self._question_id, prompt, self._labels)]
        probabilities = softmax(list(logits.values()))
        if isinstance(self._question, Noul):
            yes = v1_noul(probabilities)
            return [yes, 1 - yes]
        return probabilities
