"""Files: writing one whole or not at all, digests of them and of values, and the folder that sayso keeps them in."""

import glob
import hashlib
import json
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel


def cache_folder() -> Path:
    return Path(os.environ.get("SAYSO_CACHE") or Path.home() / ".cache" / "sayso")


@contextmanager
def atomic_write(path: Path, source: os.stat_result | None = None) -> Iterator[Path]:
    """Gives an empty file to write, which takes the place of `path` once it is on the disk.

    `source` is the status of the file that the content comes from. Nobody who cannot read that can read this.
    """
    for other in path.parent.glob(f".{glob.escape(path.name)}.sayso-{'?' * 8}"):
        # If its lock can be taken, its writer was killed, and the file is only in the way.
        with suppress(OSError), _claimed(other):
            pass
    with _claimed(path.with_name(f".{path.name}.sayso-{secrets.token_hex(4)}")) as staged:
        staged.touch(exist_ok=False)
        mode = stat.S_IMODE((path if path.exists() else staged).stat().st_mode)
        if source is not None:
            mode &= _shared_as(source, staged)
        staged.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)  # Before any of the content. The owner still has to write it.
        yield staged
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        staged.chmod(mode)
        staged.replace(path)


def _shared_as(source: os.stat_result, copy: Path) -> int:
    """The permissions that `copy` may have. What only the source's group may read stays with that group."""
    if source.st_mode & stat.S_IROTH:
        return stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO
    if not source.st_mode & stat.S_IRGRP:
        return stat.S_IRWXU
    try:
        shutil.chown(copy, group=source.st_gid)
    except OSError:
        return stat.S_IRWXU
    return stat.S_IRWXU | stat.S_IRWXG


@contextmanager
def _claimed(staged: Path) -> Iterator[Path]:
    """Locks a temporary file, and removes it afterwards. Raises `TimeoutError` if a live writer has it."""
    from filelock import FileLock  # Most commands write nothing.

    lock_file = staged.with_name(f"{staged.name}.lock")
    lock = FileLock(lock_file, blocking=False)
    lock.acquire()
    try:
        yield staged
    finally:
        staged.unlink(missing_ok=True)
        lock.release()
        lock_file.unlink(missing_ok=True)


def digest(*values: object) -> str:
    """Of JSON values, pydantic models and dataclasses. Keys are not sorted, since their order reaches the model."""
    return hashlib.sha256(json.dumps(values, default=_as_json).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_file_digest(path: Path) -> str:
    """For gigabytes of weights, which are read again only after they have been written to."""
    status = path.stat()
    # A program can set a file's modification time back, but not its time of last change.
    return _remembered(path.resolve(), digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


@cache
def _remembered(path: Path, version: str) -> str:
    return noted(cache_folder() / "digests" / digest(str(path))[:32], version, lambda: file_digest(path), str)


def noted[T](note: Path, version: str, find: Callable[[], T], parse: Callable[[str], T]) -> T:
    """A word that is slow to `find`, and so is kept in the file `note` for as long as its `version` holds."""
    with suppress(OSError, ValueError):
        noted_version, word = note.read_text("ascii").split()
        if noted_version == version:
            return parse(word)
    found = find()
    with suppress(OSError):  # Without the note, the next start only takes longer.
        note.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(note) as staged:
            staged.write_text(f"{version} {found}", "ascii")
    return found


def _as_json(value: Any) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return asdict(value)
