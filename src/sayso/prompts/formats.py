"""sayso's own formats, `state_first` and `state_last`. Every word here changes probabilities."""

from collections.abc import Sequence
from typing import Protocol

from sayso.content import as_text
from sayso.examples import Demonstration
from sayso.prompts.turns import merge_neighbours, tools_as_text, transcript
from sayso.reads import Prompt
from sayso.states import State, Turn

INSTRUCTION = "Read the text, then answer the question about it."


class Asking(Protocol):
    """A question as one method words it, and an example's answer in the shape that the method expects."""

    @property
    def block(self) -> str: ...

    @property
    def prefill(self) -> str: ...

    def answer(self, example: Demonstration) -> str: ...


def render(
    question: Asking,
    state: State,
    examples: Sequence[Demonstration],
    state_last: bool,
    example_question: Asking | None = None,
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
    seams = (question.block, *(turn.content for turn in state_turns[:1]))
    images = (*(image for example in examples for image in example.state.images), *state.images)
    return Prompt(merge_neighbours(turns), question.prefill, seams=seams, images=images)


def _question_and_state(question: Asking, state: list[Turn], state_last: bool) -> list[Turn]:
    asking = Turn("user", question.block)
    # The answer is an assistant turn, so it cannot come straight after one.
    if state_last and not (state and state[-1].role == "assistant"):
        return [asking, *state]
    opening = [Turn("user", "Conversation:")] if state and state[0].role == "assistant" else []
    return [*opening, *state, asking]


def _as_one_turn(state: State) -> Turn:
    if state.turns:
        return Turn("user", f"Conversation:\n{transcript(state.turns)}")
    assert state.data is not None
    return Turn("user", f"Text: {as_text(state.data)}")
