"""Reasoning before an answer: one pass writes an analysis, and any readout then runs with that in view."""

from dataclasses import dataclass, replace

from sayso.prompts.follow_ups import after_analysis, asking_for_analysis
from sayso.readouts.plans import Plan, Readout
from sayso.reads import LabelRead, Prompt, Read, Text, TextRead
from sayso.settings import ReasoningConfig
from sayso.states import State

_ANALYSIS_TOKENS = 256


@dataclass(frozen=True)
class ReasonedReadout:
    """The analysis is asked for with the readout's own first prompt, so both passes have the same examples.

    If `native`, the first pass is the question itself with the model's thinking on. Labels cannot be scored in that
    call: most servers give no log-probabilities while a model thinks, and none lets its answer be started for it.
    """

    question_id: str
    readout: Readout
    config: ReasoningConfig
    native: bool

    def plan(self, state: State) -> Plan[list[float]]:
        plan = self.readout.plan(state)
        analysis: str | None = None
        try:
            reads = next(plan)
            while True:
                prompts = [read.prompt for read in reads if isinstance(read, LabelRead | TextRead)]
                if analysis is None and prompts:
                    analysis = yield from self._analyse(prompts[0])
                reads = plan.send((yield [_informed(read, analysis or "") for read in reads]))
        except StopIteration as stop:
            return list(stop.value)

    def _analyse(self, prompt: Prompt) -> Plan[str]:
        thinking = self.config if self.native or self.config.effort else None
        max_tokens = _ANALYSIS_TOKENS if thinking else self.config.budget_tokens or _ANALYSIS_TOKENS
        asking = replace(prompt, prefill="") if self.native else asking_for_analysis(prompt)
        text: Text = (yield [TextRead(self.question_id, asking, max_tokens, thinking=thinking)])[0]
        return text.whole if self.native else text.said.strip() or text.thought


def _informed(read: Read, analysis: str) -> Read:
    return (
        replace(read, prompt=after_analysis(read.prompt, analysis)) if isinstance(read, LabelRead | TextRead) else read
    )
