"""How answers stand in a table: what `sayso label` writes, and `eval` and `fit` read back."""

from collections.abc import Collection, Iterator
from itertools import count

from sayso.core.content import as_text
from sayso.core.questions import Choice, Noul, Question, Score
from sayso.errors import quote

ANSWERED_BY = "answered_by"
HARD = "hard"
READ = "read"
DRAW = "draw"
ESTIMATED = "_estimated"
CONFIDENCE = "_confidence"
SUGGESTED = "_suggested"
PERSON = "person"

_AND_PERSON = f"; {PERSON}: "


def credit(model: str, answered_by_person: Collection[str]) -> str:
    """What stands under `ANSWERED_BY` where a model answered all but those questions."""
    return f"{model}{_AND_PERSON}{', '.join(answered_by_person)}" if answered_by_person else model


def credited_model(cell: str) -> str | None:
    """None if a person gave all of the row's answers."""
    return None if cell == PERSON else cell.partition(_AND_PERSON)[0]


def prefixes() -> Iterator[str]:
    """For the names of all the new columns: the first that leaves the user's own alone."""
    yield from ("", "sayso_")
    yield from (f"sayso{number}_" for number in count(2))


def answer_cells(question: Question) -> list[str] | list[bool]:
    """Each of `outcomes(question)` as a person would write it."""
    match question:
        case Choice():
            return list(question.criteria)
        case Score():
            return [as_text(level) for level in question.criteria]
        case Noul():
            return [True, False]


def constant_answer_note(question_id: str, answer: str) -> str:
    return (
        f"{quote(question_id)} gave the answer {quote(answer)} on every row. Reword it, add examples, or check that "
        "the rows hold other cases."
    )
