"""Writing a file whole or not at all."""

import glob
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives an empty file to write, which takes the place of `path` once it is on the disk."""
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.sayso-*"):
        abandoned.unlink(missing_ok=True)  # By a process that was killed here.
    staged = path.with_name(f".{path.name}.sayso-{secrets.token_hex(4)}")
    try:
        staged.touch(exist_ok=False)
        if path.exists():  # Before any of the content, which may be private. The owner still has to write it.
            staged.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        yield staged
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
