"""Reasoning before an answer: one pass writes an analysis, and any readout then runs with that in view."""

from dataclasses import dataclass, replace

from sayso.config import ReasoningConfig
from sayso.core.states import State
from sayso.lm.prompts.formats import after_analysis, asking_for_analysis
from sayso.lm.reads import GeneratedText, LogitRead, Plan, Prompt, Read, Readout, SimilarityRead, TextRead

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
                prompts = [read.prompt for read in reads if isinstance(read, LogitRead | TextRead)]
                if analysis is None and prompts:
                    analysis = yield from self._analyse(prompts[0])
                reads = plan.send((yield [_informed(read, analysis or "") for read in reads]))
        except StopIteration as stop:
            return list(stop.value)

    def _analyse(self, prompt: Prompt) -> Plan[str]:
        thinking = self.config if self.native or self.config.effort else None
        max_tokens = _ANALYSIS_TOKENS if thinking else self.config.budget_tokens or _ANALYSIS_TOKENS
        asking = replace(prompt, prefill="") if self.native else asking_for_analysis(prompt)
        text: GeneratedText = (yield [TextRead(self.question_id, asking, max_tokens, thinking=thinking)])[0]
        return text.whole if self.native else text.said.strip() or text.thought


def _informed(read: Read, analysis: str) -> Read:
    if isinstance(read, SimilarityRead):
        return read
    return replace(read, prompt=after_analysis(read.prompt, analysis))
