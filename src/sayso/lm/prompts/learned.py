"""The prompt that learned readouts are trained on. It is one user turn, which is left open at the answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.core.content import as_text
from sayso.core.images import RichText, concat, join, plain_text
from sayso.core.questions import Choice, Demonstration, Noul, Question, Score, outcomes
from sayso.core.states import State, Turn
from sayso.lm.prompts.formats import INSTRUCTION
from sayso.lm.prompts.options import is_catch_all, option_texts, spoken_names
from sayso.lm.prompts.references import focus
from sayso.lm.reads import Prompt

# A readout's file names the version that it was trained on. Raise it with any change to tests/golden/learned/.
LEARNED_WORDING_VERSION = 1

_ANSWER = "\nAnswer:"
_DEFAULT_INSTRUCTIONS = {Choice: "Which option fits best?", Score: "Which level fits best?", Noul: "Yes or no?"}
_SIDES = {"true": "Yes", "false": "No"}
_LONGEST_INLINE_OPTION = 60
_LONGEST_STATE_READ_TWICE = 1000
_MOST_OPTIONS_READ_TWICE = 16
_WORD = re.compile(r"[^\W\d_]{3}|[^\x00-\x7f]")

Endings = Mapping[str, tuple[str, ...]]
"""By outcome, the texts that follow the prompt. A head reads the hidden states at the last token of each."""


@dataclass(frozen=True)
class View:
    """One way to show a state and a question."""

    prompt: Prompt
    endings: Endings


class LearnedWording:
    """Nothing in it depends on the order in which the caller gave a choice's options."""

    def __init__(self, question: Question, examples: Sequence[Demonstration] = ()) -> None:
        self._question = question
        self._examples = examples
        self._instructions = as_text(question.instructions or _DEFAULT_INSTRUCTIONS[type(question)])
        self._answers = _answer_texts(question)
        self._criteria = _criteria_text(question)
        self._endings: Endings = {"true": ("",)}
        if not isinstance(question, Noul):
            # The line break tells the model that the option is complete, and the model weighs it up there.
            self._endings = {outcome: (f" {text}\n", f" {text}") for outcome, text in self._answers.items()}

    def views(self, state: State) -> list[View]:
        """The view to read first, and a second one if that is cheap or there are examples."""
        is_noul = isinstance(self._question, Noul)
        length = len(plain_text(self._state_and_question(state)[0]))
        # Whichever comes first is computed once: the options for all states, or the state for all questions.
        question_first = not is_noul and length < len(self._criteria)
        usual = self._view(state, question_first)
        if self._examples:
            return [self._view(state, not is_noul, self._examples), usual]
        if length > _LONGEST_STATE_READ_TWICE or len(self._answers) > _MOST_OPTIONS_READ_TWICE:
            return [usual]
        return [usual, self._view(state, not question_first)]

    def _view(self, state: State, question_first: bool, examples: Sequence[Demonstration] = ()) -> View:
        criteria = "" if question_first else self._criteria
        blocks: list[RichText] = [f"Question: {self._instructions}{self._criteria}"] if question_first else []
        for example in examples:
            shown, asked = self._state_and_question(example.state)
            blocks += [shown, f"{asked}{criteria}{_ANSWER} {self._answers[example.outcome]}"]
        shown, asked = self._state_and_question(state)
        turns = Turn("system", INSTRUCTION), Turn("user", join("\n\n", [*blocks, shown, asked + criteria]))
        return View(Prompt(turns, _ANSWER, seams=(asked, plain_text(shown)), in_user_turn=True), self._endings)

    def _state_and_question(self, state: State) -> tuple[RichText, str]:
        if state.turns or state.data is None:
            return join("\n", ["Conversation:", *map(_turn_text, state.turns)]), f"Question: {self._instructions}"
        data, instructions = focus(state.data, self._instructions, self._criteria)
        return f"Text: {as_text(data)}", f"Question: {instructions}"


def _criteria_text(question: Question) -> str:
    if isinstance(question, Noul):
        sides = question.criteria or {}
        return "".join(f"\n{word} means: {as_text(about)}" for key, word in _SIDES.items() if (about := sides.get(key)))
    lines = list(_listed(question).values())
    if all(len(line) <= _LONGEST_INLINE_OPTION and not {*line} & {*",:\n"} for line in lines):
        return f"\nOptions: {', '.join(lines)}"
    return "\n- ".join(["\nOptions:", *lines])


def _listed(question: Choice | Score) -> dict[str, str]:
    """By outcome, its line of the list. Options are sorted, with any catch-all last."""
    if isinstance(question, Score):
        return dict(zip(outcomes(question), map(as_text, question.criteria), strict=True))
    lines = dict(zip(question.criteria, option_texts(question), strict=True))
    return {key: lines[key] for key in sorted(lines, key=lambda key: (is_catch_all(question, key), key))}


def _answer_texts(question: Question) -> dict[str, str]:
    if isinstance(question, Noul):
        return _SIDES
    if isinstance(question, Score):
        return _listed(question)
    names = spoken_names(list(question.criteria))
    # A key such as "B" or "Q7" says nothing by itself, so its description goes with it.
    return {key: names[key] if _WORD.search(key) else line for key, line in _listed(question).items()}


def _turn_text(turn: Turn) -> RichText:
    calls = [f"Tool call: {call.name}({as_text(call.arguments)})" for call in turn.tool_calls]
    speaker = f"{turn.role} ({turn.name})" if turn.name else turn.role
    return concat(f"{speaker}: ", join("\n", filter(None, [turn.content, *calls])))
