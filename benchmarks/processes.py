"""Timing a call, and a whole `sayso` command."""

import os
import subprocess
import sys
import time


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command(*arguments):
    """Its seconds from start to finish, and its peak memory in bytes."""
    start = time.perf_counter()
    program = [sys.executable, "-m", "sayso", *map(str, arguments)]
    process = subprocess.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), program)
    return time.perf_counter() - start, usage.ru_maxrss * 1024  # Linux counts KiB.
