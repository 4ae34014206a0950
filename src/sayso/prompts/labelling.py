"""How a question lists its answers, and the label by which the model gives each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sayso.content import Content, as_text
from sayso.examples import Demonstration, letter_labels
from sayso.questions import Choice, Noul, Question, Score, outcomes

TellsApart = Callable[[str, Sequence[str]], bool]
NamedOptions = Mapping[str, tuple[str, Content | None]]

_DEFAULT_INSTRUCTIONS = {Choice: "Which option fits best?", Score: "Which level fits best?", Noul: "Yes or no?"}
# After a bare "Answer:", a model in doubt would rather explain than name an option.
_PREFILLS = {Choice: "Best option:", Score: "Best option:", Noul: "Answer:"}
_LONGEST_INLINE_OPTION = 60


@dataclass(frozen=True)
class LabelledQuestion:
    """Both mappings are keyed by outcome. `listed` has each option's line, in the order shown."""

    kind: type[Question]
    instructions: str
    labels: Mapping[str, str]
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
        return f"{self.prefill} {self.labels[example.outcome]}"

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Models change the case of a first letter freely."""
        return {
            outcome: tuple(dict.fromkeys([f" {label}", f" {label[0].swapcase()}{label[1:]}"]))
            for outcome, label in self.labels.items()
        }


def label_question(question: Question, tells_apart: TellsApart) -> LabelledQuestion:
    return label_options(question, _named_options(question), tells_apart)


def describe_question(question: Question, labels: Sequence[str] | None) -> str:
    """The instructions, then a line for each option, which starts with its label or else with a dash."""
    lines = list(_lines(_named_options(question)).values())
    marks = [f"{label}:" for label in labels] if labels else ["-"] * len(lines)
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


def label_options(question: Question, options: NamedOptions, tells_apart: TellsApart) -> LabelledQuestion:
    """An answer is labelled by its own words. Letters stand in where those are blank, alike or unreadable."""
    labels = {outcome: name for outcome, (name, _) in options.items()}
    listed = _lines(options)
    names = list(labels.values())
    tidy = all(name and name == name.strip() for name in names)
    if not (tidy and tells_apart(_PREFILLS[type(question)], [f" {name}" for name in names])):
        labels = dict(zip(options, letter_labels(len(options)), strict=True))
        listed = {outcome: f"{labels[outcome]}: {line}" for outcome, line in listed.items()}
    elif isinstance(question, Noul) and listed == labels:
        listed = {}
    return LabelledQuestion(type(question), _instructions(question), labels, listed)


def _lines(options: NamedOptions) -> dict[str, str]:
    return {outcome: f"{name}: {as_text(about)}" if about else name for outcome, (name, about) in options.items()}


def _instructions(question: Question) -> str:
    return as_text(question.instructions or _DEFAULT_INSTRUCTIONS[type(question)])
