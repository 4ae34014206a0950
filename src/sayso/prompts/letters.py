"""The label methods behind an API: one letter for each answer, in the caller's order."""

from dataclasses import dataclass
from functools import cached_property

from sayso.examples import Demonstration, letter_labels
from sayso.prompts.labelling import describe_question
from sayso.questions import Question, outcomes

REMINDER = "Reply with the letter of the best option only."


@dataclass(frozen=True)
class LetteredQuestion:
    """Where the server cannot start the assistant's turn for it, an answer is the bare letter."""

    question: Question
    has_prefill: bool

    @cached_property
    def labels(self) -> dict[str, str]:
        keys = outcomes(self.question)
        return dict(zip(keys, letter_labels(len(keys)), strict=True))

    @cached_property
    def block(self) -> str:
        return f"{describe_question(self.question, list(self.labels.values()))}\n{REMINDER}"

    @property
    def prefill(self) -> str:
        return "Best option:" if self.has_prefill else ""

    def answer(self, example: Demonstration) -> str:
        return f"{self.prefill} {self.labels[example.outcome]}".lstrip()

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """The expected spelling comes first. Two small letters are too often a word, such as "an", to count."""
        spaces = (" ", "") if self.has_prefill else ("", " ")
        return {
            outcome: tuple(
                space + case for case in ([label, label.lower()] if len(label) == 1 else [label]) for space in spaces
            )
            for outcome, label in self.labels.items()
        }
