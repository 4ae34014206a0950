"""Keeps costly results as they finish, so that interrupted work resumes and no job repeats another's."""

import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from sayso.errors import InvalidRequestError
from sayso.util.files import cache_folder

_MAKE_ROOM = "Make room for it, or choose another file."
_ELSEWHERE = "Set $SAYSO_CACHE to a folder that you may write in, or give --store FILE."
_DAMAGED = "It is damaged, or is not sayso's. Delete it to compute its results again, or give another --store."
_REMEDIES = {
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_ERROR: _DAMAGED,
    sqlite3.SQLITE_READONLY: _ELSEWHERE,
    sqlite3.SQLITE_CANTOPEN: _ELSEWHERE,
    sqlite3.SQLITE_PERM: _ELSEWHERE,
    sqlite3.SQLITE_BUSY: "Another program has it locked. Wait for that to end, or give another --store.",
}


class Store:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.path = path
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result BLOB NOT NULL)")

    def get(self, key: str) -> bytes | None:
        found = self._database.execute("SELECT result FROM results WHERE key = ?", (key,)).fetchone()
        return bytes(found[0]) if found else None

    def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Those of a few keys that it has."""
        query = f"SELECT key, result FROM results WHERE key IN ({','.join('?' * len(keys))})"
        return dict(self._database.execute(query, keys))

    def put(self, results: Mapping[str, bytes]) -> None:
        with self._database:
            self._database.executemany("REPLACE INTO results VALUES (?, ?)", results.items())

    def forget(self, keys: Iterable[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM results WHERE key = ?", ((key,) for key in keys))


@contextmanager
def open_store(path: str | os.PathLike[str] | None) -> Iterator[Store]:
    file = Path(path or cache_folder() / "results.sqlite")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)  # Much of a text can be recovered from its embedding.
    except OSError as error:
        remedy = _MAKE_ROOM if error.errno in (errno.ENOSPC, errno.EDQUOT) else _ELSEWHERE
        raise InvalidRequestError(f"cannot keep results in {file}: {error.strerror}. {remedy}") from error
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute("PRAGMA journal_mode = WAL")  # A commit then waits for no disk.
            database.execute("PRAGMA synchronous = NORMAL")
            yield Store(database, file)
    except sqlite3.Error as error:
        remedy = _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _MAKE_ROOM)
        raise InvalidRequestError(f"cannot keep results in {file}: {error}. {remedy}") from error
