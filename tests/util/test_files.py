import os
import stat
import subprocess
import sys

import pytest

from sayso.util.files import atomic_write

KILLED_WHILE_WRITING = """
import os, pathlib, sys
from sayso.util.files import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as staged:
    staged.write_text("half")
    os._exit(1)
"""


def test_two_writers_of_one_file_both_succeed(tmp_path):
    path = tmp_path / "out [1].csv"
    with atomic_write(path) as slow:
        slow.write_text("slow")
        with atomic_write(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick"
    assert (path.read_text(), list(tmp_path.iterdir())) == ("slow", [path])


def test_what_a_killed_writer_left_is_removed(tmp_path):
    path = tmp_path / "out [1].csv"
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path])
    assert (path.exists(), any(tmp_path.iterdir())) == (False, True)
    with atomic_write(path) as staged:
        staged.write_text("whole")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("source_mode", "earlier_mode", "expected"),
    [(0o600, None, 0o600), (0o400, 0o644, 0o600), (0o640, 0o666, 0o660), (0o644, 0o600, 0o600), (0o444, 0o644, 0o644)],
)
def test_a_copy_is_never_more_widely_readable_than_its_source(tmp_path, source_mode, earlier_mode, expected):
    source, path = tmp_path / "in.csv", tmp_path / "out.csv"
    for file, mode in [(source, source_mode), (path, earlier_mode)]:
        if mode:
            file.touch()
            file.chmod(mode)
    with atomic_write(path, source.stat()) as staged:
        assert stat.S_IMODE(staged.stat().st_mode) == expected
    assert stat.S_IMODE(path.stat().st_mode) == expected


def test_another_group_does_not_get_what_the_sources_group_may_read(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    (source := tmp_path / "in.csv").touch()
    source.chmod(0o640)
    with atomic_write(path := tmp_path / "out.csv", source.stat()):
        pass
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
