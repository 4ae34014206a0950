"""All that a person has done in a review, as a file of events that only grows. docs/review.md has the format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from sayso.errors import InvalidRequestError
from sayso.util.files import atomic_write

FORMAT: Final = 1
JOURNAL = "journal.jsonl"

Step = Literal["teach", "check", "finish"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Setup(_Stored):
    """The columns to read, and the questions in the wire format. `given` has digests of the command's own."""

    event: Literal["setup"] = "setup"
    columns: list[str] = []
    questions: dict[str, Any] = {}
    given: dict[str, str] = {}


class Label(_Stored):
    """An answer is an option's key, a level's text, or true or false. With no answers, the row was skipped."""

    event: Literal["label"] = "label"
    id: int
    step: Step
    state: Any
    answers: dict[str, str | bool]


class Undo(_Stored):
    event: Literal["undo"] = "undo"
    labels: list[int]


class Rewording(_Stored):
    """Whether the labels that a question had before it was changed still stand."""

    event: Literal["rewording"] = "rewording"
    question: str
    keep: bool


class Goal(_Stored):
    event: Literal["goal"] = "goal"
    max_error: float


class Verdict(_Stored):
    """What a `Certificate` said of one question."""

    certified: bool
    held_rows: int
    accepted: int
    wrong: int
    look: int | None
    more_rows_needed: int | None
    summary: str


class Fitted(_Stored):
    """A fit to all the labels. With a `max_error` it was a check, on the first `sample_rows` random rows.

    `sample` and `lessons` are digests of those rows and of all its rows, and `manifest` is that of its `fit.json`.
    """

    event: Literal["fitted"] = "fitted"
    max_error: float | None
    sample_rows: int
    sample: str
    lessons: str
    manifest: str | None
    verdicts: dict[str, Verdict]

    @property
    def certifies(self) -> bool:
        return any(verdict.certified for verdict in self.verdicts.values())


Event = Setup | Label | Undo | Rewording | Goal | Fitted
_EVENT = TypeAdapter[Event](Annotated[Event, Field(discriminator="event")])


class Journal:
    """`events` are those that it held when it was opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            with atomic_write(path) as staged:
                staged.write_bytes(_line({"format": FORMAT}))
        content = path.read_bytes()
        header, *lines = content.removesuffix(b"\n").split(b"\n")
        self._check_format(header)
        self.events: list[Event] = []
        self._size = len(header) + 1
        for number, line in enumerate(lines, 2):
            try:
                self.events.append(_EVENT.validate_python(json.loads(line)))
            except ValueError:
                if number == len(lines) + 1 and not content.endswith(b"\n"):
                    break  # A crash cut it short, so the page was never told that it was saved.
                raise InvalidRequestError(f"{path}: line {number} is damaged. Mend it, or remove that line.") from None
            self._size += len(line) + 1

    def append(self, event: Event) -> None:
        """It is on the disk when this returns. It overwrites whatever a failed write left at the end."""
        line = _line(event.model_dump())
        try:
            with self._path.open("r+b") as file:
                file.seek(self._size - 1)
                file.write(b"\n" + line)  # An editor may have saved the file without its last line end.
                file.truncate()
                os.fsync(file.fileno())
        except OSError as error:
            raise InvalidRequestError(
                f"this was not saved, as {self._path} cannot be written: {error.strerror}. Mend that, and try again."
            ) from None
        self._size += len(line)

    def _check_format(self, header: bytes) -> None:
        try:
            is_newer = json.loads(header)["format"] > FORMAT
        except ValueError, LookupError, TypeError:
            raise InvalidRequestError(f"{self._path} is not a review's journal. Give another --folder.") from None
        if is_newer:
            raise InvalidRequestError(f"{self._path} was written by a later sayso. Upgrade sayso.")


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """The folder holds the rows' text, so it is its owner's alone. One process has it at a time."""
    lock = FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        if folder.exists() and not (folder / JOURNAL).exists() and any(folder.glob("[!.]*")):
            raise InvalidRequestError(f"{folder} already exists, and is not a review. Give another --folder.")
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        lock.acquire()
        journal = Journal(folder / JOURNAL)
    except Timeout:
        raise InvalidRequestError(f"{folder} is open in another `sayso review`. Use its page, or stop it.") from None
    except OSError as error:
        raise InvalidRequestError(f"cannot use {folder}: {error.strerror}. Give another --folder.") from None
    try:
        yield journal
    finally:
        lock.release()


def _line(document: dict[str, Any]) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
