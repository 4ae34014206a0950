"""Turns that go after a finished prompt, which leaves all of it in the cache: for reasoning, and for a second try."""

from dataclasses import replace

from sayso.prompts.turns import merge_neighbours
from sayso.reads import Prompt
from sayso.states import Turn

_THINK = "Do not answer yet. First weigh the evidence for each possible answer, in a few sentences."
_ANSWER = "Now give the answer only, in the form asked for."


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
    return replace(prompt, turns=merge_neighbours([*prompt.turns, *turns]))
