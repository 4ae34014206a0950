"""Keeps the C runtime under torch from slowing a CPU's steps down."""

import ctypes
import sys

import torch

_SOFT_PAUSE = 1
# Just under the largest block that glibc will ever take from its heap.
_LARGE_BLOCK_BYTES = 31 * 2**20


def release_helper_threads() -> None:
    """For a thread that has run torch, before it leaves the work to another.

    OpenMP keeps a team of helpers for each such thread. Once they outnumber the cores, GNU OpenMP puts even the team
    at work to sleep between any two operations. A released team comes back when it is needed.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)


def keep_freed_memory() -> None:
    """Each layer frees what the next needs. glibc keeps that much at hand only once it has seen a block so large."""
    torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)
