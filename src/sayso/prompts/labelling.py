"""How a question lists its answers, and the label by which the model gives each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sayso.content import Content, as_text
from sayso.examples import letter_labels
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

    def answer(self, outcome: str) -> str:
        return f"{self.prefill} {self.labels[outcome]}"

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Models change the case of a first letter freely."""
        return {
            outcome: tuple(dict.fromkeys([f" {label}", f" {label[0].swapcase()}{label[1:]}"]))
            for outcome, label in self.labels.items()
        }


def label_question(question: Question, tells_apart: TellsApart) -> LabelledQuestion:
    options: NamedOptions
    match question:
        case Choice():
            options = {key: (key, description) for key, description in question.criteria.items()}
        case Score():
            levels = [(as_text(level).strip(), None) for level in question.criteria]
            options = dict(zip(outcomes(question), levels, strict=True))
        case Noul():
            sides = question.criteria or {}
            options = {"true": ("Yes", sides.get("true")), "false": ("No", sides.get("false"))}
    return label_options(question, options, tells_apart)


def label_options(question: Question, options: NamedOptions, tells_apart: TellsApart) -> LabelledQuestion:
    """An answer is labelled by its own words. Letters stand in where those are blank, alike or unreadable."""
    labels = {outcome: name for outcome, (name, _) in options.items()}
    listed = {outcome: f"{name}: {as_text(about)}" if about else name for outcome, (name, about) in options.items()}
    names = list(labels.values())
    tidy = all(name and name == name.strip() for name in names)
    if not (tidy and tells_apart(_PREFILLS[type(question)], [f" {name}" for name in names])):
        labels = dict(zip(options, letter_labels(len(options)), strict=True))
        listed = {outcome: f"{labels[outcome]}: {line}" for outcome, line in listed.items()}
    elif isinstance(question, Noul) and listed == labels:
        listed = {}
    instructions = as_text(question.instructions or _DEFAULT_INSTRUCTIONS[type(question)])
    return LabelledQuestion(type(question), instructions, labels, listed)
