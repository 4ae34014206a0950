"""How a question lists its answers, and the label by which the model gives each one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sayso.content import Content, as_text
from sayso.examples import letter_labels
from sayso.questions import Choice, Noul, Question, Score, outcomes

PREFILL = "Answer:"

_DEFAULT_INSTRUCTIONS = {
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
    "noul": "Is the answer yes or no?",
}


@dataclass(frozen=True)
class LabelledQuestion:
    """`labels` maps each of the question's outcomes to the text that stands for it after the prefill."""

    block: str
    labels: dict[str, str]

    def answer(self, outcome: str) -> str:
        return f"{PREFILL} {self.labels[outcome]}"

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Models change the case of a first letter freely."""
        return {
            outcome: tuple(dict.fromkeys([f" {label}", f" {label[0].swapcase()}{label[1:]}"]))
            for outcome, label in self.labels.items()
        }


def label_question(question: Question, tells_apart: Callable[[str, Sequence[str]], bool]) -> LabelledQuestion:
    """An answer is labelled by its own words. Letters stand in where those are blank, alike or unreadable."""
    names, descriptions = _names_and_descriptions(question)
    usable = all(name and name == name.strip() and "\n" not in name for name in names)
    if usable and tells_apart(PREFILL, [f" {name}" for name in names]):
        labels, markers = names, ["-"] * len(names)
    else:
        labels = letter_labels(len(names))
        markers = [f"{letter}." for letter in labels]
    lines = [f"Question: {as_text(question.instructions or _DEFAULT_INSTRUCTIONS[question.type])}"]
    if not isinstance(question, Noul) or any(descriptions) or labels != names:
        lines.append("Options:")
        for marker, name, description in zip(markers, names, descriptions, strict=True):
            lines.append(f"{marker} {name}: {as_text(description)}" if description else f"{marker} {name}")
    return LabelledQuestion("\n".join(lines), dict(zip(outcomes(question), labels, strict=True)))


def _names_and_descriptions(question: Question) -> tuple[list[str], list[Content | None]]:
    match question:
        case Choice():
            return list(question.criteria), list(question.criteria.values())
        case Score():
            return [as_text(level) for level in question.criteria], [None] * len(question.criteria)
        case Noul():
            return ["Yes", "No"], [(question.criteria or {}).get(side) for side in outcomes(question)]
