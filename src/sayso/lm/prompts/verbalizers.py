"""How a question lists its answers, and the words or letters (verbalizers) by which the model gives each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sayso.core.content import Content, as_text
from sayso.core.questions import Choice, Demonstration, Noul, Question, Score, letter_labels, outcomes

TellsApart = Callable[[str, Sequence[str]], bool]
NamedOptions = Mapping[str, tuple[str, Content | None]]

_DEFAULT_INSTRUCTIONS = {Choice: "Which option fits best?", Score: "Which level fits best?", Noul: "Yes or no?"}
# After a bare "Answer:", a model in doubt would rather explain than name an option.
_PREFILLS = {Choice: "Best option:", Score: "Best option:", Noul: "Answer:"}
_LONGEST_INLINE_OPTION = 60


@dataclass(frozen=True)
class VerbalizedQuestion:
    """Both mappings are keyed by outcome. `listed` has each option's line, in the order shown."""

    kind: type[Question]
    instructions: str
    verbalizers: Mapping[str, str]
    listed: Mapping[str, str]

    @property
    def block(self) -> str:
        lines = list(self.listed.values())
        if not lines:
            return f"Question: {self.instructions}"
        # Bare names fit on one line, in fewer tokens.
        if all(len(line) <= _LONGEST_INLINE_OPTION and not {*line} & {*",:\n"} for line in lines):
            return f"Question: {self.instructions}\nOptions: {', '.join(lines)}"
        return "\n- ".join([f"Question: {self.instructions}\nOptions:", *lines])

    @property
    def prefill(self) -> str:
        return _PREFILLS[self.kind]

    def reversed(self) -> Self:
        return replace(self, listed=dict(reversed(list(self.listed.items()))))

    def answer(self, example: Demonstration) -> str:
        return f"{self.prefill} {self.verbalizers[example.outcome]}"

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Models change the case of a first letter freely."""
        return {
            outcome: tuple(dict.fromkeys([f" {text}", f" {text[0].swapcase()}{text[1:]}"]))
            for outcome, text in self.verbalizers.items()
        }


def verbalize(question: Question, tells_apart: TellsApart) -> VerbalizedQuestion:
    return verbalize_options(question, _named_options(question), tells_apart)


def describe_question(question: Question, verbalizers: Sequence[str] | None) -> str:
    """The instructions, then a line for each option, which starts with its verbalizer or else with a dash."""
    lines = list(_lines(_named_options(question)).values())
    marks = [f"{text}:" for text in verbalizers] if verbalizers else ["-"] * len(lines)
    listed = [f"{mark} {line}" for mark, line in zip(marks, lines, strict=True)]
    return "\n".join([f"Question: {_instructions(question)}", "Options:", *listed])


def _named_options(question: Question) -> NamedOptions:
    match question:
        case Choice():
            return {key: (key, description) for key, description in question.criteria.items()}
        case Score():
            levels = [(as_text(level).strip(), None) for level in question.criteria]
            return dict(zip(outcomes(question), levels, strict=True))
        case Noul():
            sides = question.criteria or {}
            return {"true": ("Yes", sides.get("true")), "false": ("No", sides.get("false"))}


def verbalize_options(question: Question, options: NamedOptions, tells_apart: TellsApart) -> VerbalizedQuestion:
    """An answer is given in its own words. Letters stand in where those are blank, alike or unreadable."""
    verbalizers = {outcome: name for outcome, (name, _) in options.items()}
    listed = _lines(options)
    names = list(verbalizers.values())
    tidy = all(name and name == name.strip() for name in names)
    if not (tidy and tells_apart(_PREFILLS[type(question)], [f" {name}" for name in names])):
        verbalizers = dict(zip(options, letter_labels(len(options)), strict=True))
        listed = {outcome: f"{verbalizers[outcome]}: {line}" for outcome, line in listed.items()}
    elif isinstance(question, Noul) and listed == verbalizers:
        listed = {}
    return VerbalizedQuestion(type(question), _instructions(question), verbalizers, listed)


def _lines(options: NamedOptions) -> dict[str, str]:
    return {outcome: f"{name}: {as_text(about)}" if about else name for outcome, (name, about) in options.items()}


def _instructions(question: Question) -> str:
    return as_text(question.instructions or _DEFAULT_INSTRUCTIONS[type(question)])


REMINDER = "Reply with the letter of the best option only."


@dataclass(frozen=True)
class LetteredQuestion:
    """Where the server cannot start the assistant's turn for it, an answer is the bare letter."""

    question: Question
    has_prefill: bool

    @cached_property
    def verbalizers(self) -> dict[str, str]:
        keys = outcomes(self.question)
        return dict(zip(keys, letter_labels(len(keys)), strict=True))

    @cached_property
    def block(self) -> str:
        return f"{describe_question(self.question, list(self.verbalizers.values()))}\n{REMINDER}"

    @property
    def prefill(self) -> str:
        return "Best option:" if self.has_prefill else ""

    def answer(self, example: Demonstration) -> str:
        return f"{self.prefill} {self.verbalizers[example.outcome]}".lstrip()

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """The expected spelling comes first. Two small letters are too often a word, such as "an", to count."""
        spaces = (" ", "") if self.has_prefill else ("", " ")
        return {
            outcome: tuple(
                space + case for case in ([text, text.lower()] if len(text) == 1 else [text]) for space in spaces
            )
            for outcome, text in self.verbalizers.items()
        }
