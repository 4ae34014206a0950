"""How much one busy process slows sayso, with its own wait for OpenMP's threads and with others.

python -m benchmarks.contention DATA_FOLDER [--model NAME] [--spins COUNT ...] [--turns COUNT]

GNU OpenMP's own default is 300000 spins.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.data import read_rows
from sayso import SystemOneClient

# Long enough for the threads of the process before to stop spinning.
PAUSE_SECONDS = 0.1


@cache
def client_of(model, spins):
    if spins:
        os.environ["GOMP_SPINCOUNT"] = spins
    return SystemOneClient(model=model, device="cpu")


def seconds_to_answer(model, spins, row):
    client = client_of(model, spins)
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    client.system_one(row["state"], row["questions"])
    return time.perf_counter() - start


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--spins", nargs="*", default=["300000"])
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()
    warm_up, *rows = read_rows(arguments.data, "ag_news")[: 1 + arguments.turns]
    # Each state is asked twice, and another opening keeps the second time from finding it cached.
    again = [row | {"state": f"News: {row['state']}"} for row in rows]
    with ExitStack() as stack:
        seats = {
            spins: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for spins in ["", *arguments.spins]
        }

        def medians(rows, company):
            with company:
                turns = [
                    [
                        seat.submit(seconds_to_answer, arguments.model, spins, row).result()
                        for spins, seat in seats.items()
                    ]
                    for row in rows
                ]
            return map(median, zip(*turns, strict=True))

        medians([warm_up], nullcontext())
        print("| Spins | Alone, median ms | Beside a busy process | Times as slow |\n|---|---|---|---|")
        for spins, alone, beside in zip(
            seats, medians(rows, nullcontext()), medians(again, busy_process()), strict=True
        ):
            print(f"| {spins or 'sayso'} | {1000 * alone:,.0f} | {1000 * beside:,.0f} | {beside / alone:.1f} |")


if __name__ == "__main__":
    main()
