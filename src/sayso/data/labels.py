"""What a label means. People type labels, and spreadsheets and data frames export them."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sayso.core.questions import Choice, Noul, Question, Score, level_numbers, outcomes
from sayso.data.answer_columns import answer_cells
from sayso.data.tables.table import typed_text
from sayso.errors import InvalidRequestError, located, quote, refuse_misspelt_ids, suggest

Blank = Literal["no", "skip"]
Records = list[tuple[str, Any]]

_TICKS = ("\N{CHECK MARK}", "\N{HEAVY CHECK MARK}", "\N{WHITE HEAVY CHECK MARK}")
# A spreadsheet exports true and false in the language of its user.
_YES = ("true", "yes", "1", "y", "t", "x", *_TICKS, "wahr", "vrai", "verdadero")
_NO = ("false", "no", "0", "n", "f", "falsch", "faux", "falso")
_TRUTHS = [*((each, "true") for each in _YES), *((each, "false") for each in _NO)]
_WHOLE_NUMBER = re.compile(r"(-?\d{1,15})(?:[.,]0{1,2})?")
_MOST_PROBLEMS_LISTED = 100
_MOST_PLACES_LISTED = 10


@dataclass(frozen=True)
class Conventions:
    """What a file cannot always show: whether a `blank` yes/no label means no, and where levels are counted from."""

    blank: Blank | None = None
    levels_from: int | None = None

    def __post_init__(self) -> None:
        if self.blank not in (None, "no", "skip"):
            raise InvalidRequestError(f"got {quote(self.blank)}. Give 'no' or 'skip'.", ("blank",))
        if self.levels_from not in (None, 0, 1):
            raise InvalidRequestError(f"got {quote(self.levels_from)}. Give 0 or 1.", ("levels_from",))


class BadCells:
    """Gathers them, so that one run shows all that there is to correct."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, place: str, problem: str) -> None:
        self._places.setdefault(problem, []).append(place)

    def refuse(self) -> None:
        lines = []
        for problem, (first, *others) in self._places.items():
            numbers = ", ".join(place.rpartition(" ")[2] for place in others[:_MOST_PLACES_LISTED])
            more = f" and {len(others) - _MOST_PLACES_LISTED} more" if len(others) > _MOST_PLACES_LISTED else ""
            lines.append(f"{first}: {problem}" + (f" The same at {numbers}{more}." if others else ""))
        if len(lines) > _MOST_PROBLEMS_LISTED:
            lines[_MOST_PROBLEMS_LISTED:] = [f"There are {len(lines) - _MOST_PROBLEMS_LISTED} other problems."]
        if lines:
            raise InvalidRequestError("\n".join(lines))


class LabelReader:
    """Reads each label in the light of the others that its question has among the `records`.

    `questions` are those that the records share. Call `finish` after the last label, to hear of all that were bad.
    """

    def __init__(self, questions: Mapping[str, Question], records: Records, conventions: Conventions) -> None:
        self._conventions = conventions
        self._bad, self._doubts = BadCells(), BadCells()
        self._first_levels: dict[str, int] = {}
        rows = [
            (place, row)
            for place, row in records
            if isinstance(row, Mapping) and isinstance(row.get("labels"), Mapping)
        ]
        self._labelled = {key for _, row in rows for key in row["labels"]}
        rows = [(place, row) for place, row in rows if not row.get("questions")]
        for key, question in questions.items():
            if isinstance(question, Score):
                self._find_first_level(key, question, rows)
            elif isinstance(question, Noul):
                self._check_marks(key, rows)

    def read(self, place: str, record: Mapping[str, Any], questions: Mapping[str, Question]) -> dict[str, str]:
        given, labels = record["labels"], {}
        with located("labels"):
            refuse_misspelt_ids(given.keys(), questions.keys())
        for key, question in questions.items():
            if not is_blank_label(question, given.get(key)):
                try:
                    labels[key] = parse_label(question, given[key], self._first_level(key, record))
                except InvalidRequestError as error:
                    self._bad.add(place, f"labels.{key}: {error}")
            elif isinstance(question, Noul) and key in self._labelled and self._blank_is_no(record):
                labels[key] = "false"
        return labels

    def finish(self) -> None:
        self._bad.refuse()
        self._doubts.refuse()

    def _blank_is_no(self, record: Mapping[str, Any]) -> bool:
        """In a review file it never is: there, a blank is a row that a person passed over."""
        return self._conventions.blank == "no" and "skipped" not in record

    def _first_level(self, key: str, record: Mapping[str, Any]) -> int | None:
        """The number of the lowest level, where it was given or the labels show it."""
        if record.get("levels_from") is not None:
            return Conventions(levels_from=record["levels_from"]).levels_from
        if self._conventions.levels_from is not None:
            return self._conventions.levels_from
        if record.get("questions"):  # Such a row is a record of System One, whose numbers count from 0.
            return None if isinstance(record["labels"][key], str) else 0
        return self._first_levels.get(key)

    def _find_first_level(self, key: str, question: Score, rows: Records) -> None:
        texts = [(place, _spelling(row["labels"].get(key))) for place, row in rows if row.get("levels_from") is None]
        numbers = [(place, int(text)) for place, text in texts if _WHOLE_NUMBER.fullmatch(text)]
        seen, count = {number for _, number in numbers}, len(question.criteria)
        if self._conventions.levels_from is not None or level_numbers(question) or 0 in seen:
            return
        if count in seen:
            self._first_levels[key] = 1
        elif len(numbers) > 1 and seen <= set(range(count)):
            levels, lowest = answer_cells(question), min(seen)
            self._doubts.add(
                numbers[0][0],
                f"labels.{key}: the numbers run from {lowest} to {max(seen)}, so {lowest} may be "
                f"{quote(levels[lowest - 1])} or {quote(levels[lowest])}. Say which with --levels-from 1 or "
                "--levels-from 0 (levels_from in Python), or write each level's text.",
            )

    def _check_marks(self, key: str, rows: Records) -> None:
        marks = {_folded(_spelling(row["labels"][key])): at for at, row in reversed(rows) if key in row["labels"]}
        if "x" in marks and not marks.keys().isdisjoint(_TICKS):
            self._doubts.add(marks["x"], f"labels.{key}: beside ticks, 'x' may mean no. Write yes and no.")
        # In what sayso wrote, a blank is a row that failed, or that a person passed over.
        is_own = any(record.get("labelled_by") or "skipped" in record for _, record in rows)
        is_yes_or_blank = "" in marks and len(marks) > 1 and marks.keys() <= {"", *_YES}
        if is_yes_or_blank and self._conventions.blank is None and not is_own:
            self._doubts.add(
                marks[""],
                f"labels.{key}: every label is yes or blank. If a blank means no, add --blank no. If it means that "
                "the row has no label, add --blank skip. In Python, give LabelledFile one of them as blank.",
            )


def means_no(cell: object) -> bool:
    return _folded(_spelling(cell)) in _NO


def is_blank_label(question: Question, label: object) -> bool:
    """A spreadsheet exports a missing label as empty text, and a data frame as NaN."""
    if isinstance(label, str):
        return not label.strip() and label not in outcomes(question)
    return label is None or (isinstance(label, float) and math.isnan(label))


def parse_label(question: Question, label: object, first_level: int | None = None) -> str:
    """Case, spaces, the way an accent is stored, and `1.0` for 1 are forgiven.

    For a score, numbers count the levels from `first_level`. Without it they name a numbered level, or count from 0.
    """
    keys = outcomes(question)
    match question:
        case Choice():
            spellings, remedy = [(key, key) for key in keys], None
        case Score():
            spellings, remedy = _level_spellings(question, first_level)
        case Noul():
            spellings, remedy = _TRUTHS, "Give true or false."
    matches = {key for spelling, key in spellings if spelling == label}
    if not matches:
        wanted = _folded(_spelling(label))
        matches = {key for spelling, key in spellings if _folded(_spelling(spelling)) == wanted}
    if len(matches) == 1:
        return matches.pop()
    if not matches and isinstance(question, Score) and first_level is None and level_numbers(question):
        raise InvalidRequestError(f"{quote(label)} is none of the levels. {remedy}")
    remedy = remedy or suggest(label, keys)  # Only now: it compares the label with every option.
    raise InvalidRequestError(f"{quote(label)} matches {len(matches) or 'none'} of the answers. {remedy}")


def _level_spellings(question: Score, first_level: int | None) -> tuple[list[tuple[str, str]], str]:
    """Also gives the remedy for a label that is none of them."""
    levels, keys = list(map(str, answer_cells(question))), outcomes(question)
    names = list(zip(levels, keys, strict=True))
    if first_level is None and (numbers := level_numbers(question)):
        return [*names, *((number, keys[index]) for number, index in numbers.items())], suggest("", levels)
    first = first_level or 0
    positions = [(str(number), key) for number, key in enumerate(keys, first)]
    words = [(name, key) for name, key in names if not _WHOLE_NUMBER.fullmatch(name.strip())]
    return [*words, *positions], f"Give a level's text, or its number from {first} to {first + len(keys) - 1}."


def _spelling(label: object) -> str:
    text = typed_text(label)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
