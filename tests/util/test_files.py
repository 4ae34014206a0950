import subprocess
import sys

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
