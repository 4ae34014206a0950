"""An input file, held open so that every pass over it reads the same thing."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from sayso.data.documents import STDIN, display_name
from sayso.errors import InvalidRequestError, first_line, quote

# Unicode, and the code pages in which Windows saves a CSV.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "big5"),
)
_LINES_SAMPLED = 1000
# Below this there are only a few accents among Latin letters, and the "best" code page is a toss-up.
_LEAST_CONFIDENCE = 0.1


class InputFile:
    """A pipe has no `permissions`."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None, permissions: os.stat_result | None) -> None:
        self.name, self.permissions = name, permissions
        self._file = file
        self._given_encoding = encoding
        self._version = self._current_version()

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        self._refuse_changes()
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        with open(self._file.fileno(), "rb", closefd=False) as file:
            yield file
        self._refuse_changes()

    def lines(self) -> Iterator[str]:
        """With their own line ends."""
        encoding = self.encoding
        try:
            with self.binary() as file, open(file.fileno(), encoding=encoding, newline="", closefd=False) as text:
                yield from text
        except UnicodeError as error:
            near = error.object[max(0, error.start - 20) : error.end] if isinstance(error, UnicodeDecodeError) else b""
            raise InvalidRequestError(
                f"{self.name} is not {encoding} text, at {quote(near)}. Save it as UTF-8, or give its --encoding."
            ) from None
        except LookupError:
            raise InvalidRequestError(f"--encoding: got {quote(encoding)}. Give one such as cp1252.") from None

    @cached_property
    def encoding(self) -> str:
        import chardet

        if self._given_encoding:
            return self._given_encoding
        with self.binary() as file:
            # The first accent may be a million rows down.
            sample = b"".join(islice((line for line in file if not line.isascii()), _LINES_SAMPLED))
        found = chardet.detect(sample, include_encodings=_ENCODINGS)
        encoding = (found["encoding"] or "utf-8").lower()
        return encoding if encoding.startswith("utf") or found["confidence"] >= _LEAST_CONFIDENCE else "windows-1252"

    def encoding_notes(self) -> list[str]:
        if self._given_encoding or self.encoding.startswith("utf"):
            return []
        return [f"{self.name} was read as {self.encoding} text. If its letters come out wrong, give its --encoding."]

    @contextmanager
    def parsed_as(self, kind: str) -> Iterator[None]:
        """For a library's reader, which may raise anything on a damaged file."""
        try:
            yield
        except InvalidRequestError:
            raise
        except Exception as error:
            raise InvalidRequestError(
                f"{self.name} cannot be read as {kind} ({first_line(error)}). It may be damaged: save or copy it again."
            ) from None

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _refuse_changes(self) -> None:
        if self._current_version() != self._version:
            raise InvalidRequestError(f"{self.name} changed while it was being read. Run the same command again.")


@contextmanager
def open_input(path: Path, encoding: str | None) -> Iterator[InputFile]:
    """`-` is standard input. A pipe can be read only once, so it goes to a temporary file."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            permissions = _permissions(file)
            if path == STDIN or not path.is_file():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.flush()
        except OSError as error:
            raise InvalidRequestError(f"cannot read {path}: {error.strerror}. Check the path.") from None
        yield InputFile(file, display_name(path), encoding, permissions)


def _permissions(file: IO[bytes]) -> os.stat_result | None:
    with suppress(OSError):  # Standard input may have been replaced by something that is no file.
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            return status
    return None
