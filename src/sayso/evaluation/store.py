"""Keeps each row's result as it finishes, so that an evaluation resumes. It holds digests and numbers, no text."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from sayso.errors import InvalidRequestError


@dataclass(frozen=True)
class RowResult:
    """`probabilities` has a list for each question asked. `seconds` is the row's share of the wall time."""

    probabilities: list[list[float]]
    seconds: float
    computed_tokens: int


class ResultStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT NOT NULL)")

    def get(self, key: str) -> RowResult | None:
        found = self._database.execute("SELECT result FROM results WHERE key = ?", (key,)).fetchone()
        return RowResult(**json.loads(found[0])) if found else None

    def put(self, key: str, result: RowResult) -> None:
        self._database.execute("REPLACE INTO results VALUES (?, ?)", (key, json.dumps(asdict(result))))


@contextmanager
def open_store(path: str | os.PathLike[str] | None) -> Iterator[ResultStore]:
    cache = Path(os.environ.get("SAYSO_CACHE") or Path.home() / ".cache" / "sayso")
    file = Path(path or cache / "eval.sqlite")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(file, isolation_level=None, timeout=60)) as database:
            yield ResultStore(database)
    except (OSError, sqlite3.Error) as error:
        raise InvalidRequestError(f"cannot keep results in {file}: {error}. Choose another file for them.") from error
