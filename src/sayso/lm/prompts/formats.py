"""sayso's own formats, `state_first` and `state_last`, and the turns that may follow them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from sayso.core.content import as_text
from sayso.core.images import concat, plain_text
from sayso.core.questions import Demonstration
from sayso.core.states import State, Turn, merge_neighbours, tools_as_text, transcript
from sayso.lm.reads import Prompt

# Every word of a prompt changes probabilities. Raise this with any change to the golden files, or to the way that a
# readout turns logits into probabilities. It is part of a model's identity.
WORDING_VERSION = 2

INSTRUCTION = "Read the text, then answer the question about it."
_THINK = "Do not answer yet. First weigh the evidence for each possible answer, in a few sentences."
_ANSWER = "Now give the answer only, in the form asked for."


class WordedQuestion(Protocol):
    """A question as one method words it, and an example's answer in the shape that the method expects."""

    @property
    def block(self) -> str: ...

    @property
    def prefill(self) -> str: ...

    def answer(self, example: Demonstration) -> str: ...


def render(
    question: WordedQuestion,
    state: State,
    examples: Sequence[Demonstration],
    state_last: bool,
    example_question: WordedQuestion | None = None,
) -> Prompt:
    """One system turn, a pair of turns for each example, then the question and the state."""
    conversation = tools_as_text(state.turns)
    turns = [Turn("system", INSTRUCTION), *(turn for turn in conversation if turn.role == "system")]
    shown = example_question or question
    for example in examples:
        turns += _question_and_state(shown, [_as_one_turn(example.state)], state_last)
        turns.append(Turn("assistant", shown.answer(example)))
    state_turns = [turn for turn in conversation if turn.role != "system"] if conversation else [_as_one_turn(state)]
    turns += _question_and_state(question, state_turns, state_last)
    seams = (question.block, *(plain_text(turn.content) for turn in state_turns[:1]))
    return Prompt(merge_neighbours(turns), question.prefill, seams=seams)


def as_evidence(state: State) -> State:
    """A conversation with system turns becomes one user turn. Only wording 1 lets `render` add them to sayso's own."""
    has_system_turn = any(turn.role in ("system", "developer") for turn in state.turns)
    return State(None, (_as_one_turn(state),)) if has_system_turn else state


def _question_and_state(question: WordedQuestion, state: list[Turn], state_last: bool) -> list[Turn]:
    asking = Turn("user", question.block)
    # The answer is an assistant turn, so it cannot come straight after one.
    if state_last and not (state and state[-1].role == "assistant"):
        return [asking, *state]
    opening = [Turn("user", "Conversation:")] if state and state[0].role == "assistant" else []
    return [*opening, *state, asking]


def _as_one_turn(state: State) -> Turn:
    if state.turns:
        return Turn("user", concat("Conversation:\n", transcript(state.turns)))
    assert state.data is not None
    return Turn("user", f"Text: {as_text(state.data)}")


def asking_for_analysis(prompt: Prompt) -> Prompt:
    return replace(_followed_by(prompt, Turn("user", _THINK)), prefill="")


def after_analysis(prompt: Prompt, analysis: str) -> Prompt:
    if not analysis:
        return prompt
    return _followed_by(prompt, Turn("user", _THINK), Turn("assistant", analysis), Turn("user", _ANSWER))


def corrected(prompt: Prompt, reminder: str) -> Prompt:
    """The faulty reply is not shown again, since a model tends to repeat what it sees."""
    return _followed_by(prompt, Turn("user", f"Your last reply could not be used. {reminder}"))


def _followed_by(prompt: Prompt, *turns: Turn) -> Prompt:
    """Adding at the end leaves all of the prompt in the cache."""
    return replace(prompt, turns=merge_neighbours([*prompt.turns, *turns]))
