"""This checkout beside an earlier commit, taking turns on the speed benchmark's workloads, under default settings.

python -m benchmarks.revisions DATA_FOLDER COMMIT [--model NAME] [--workloads NAME ...] [--fitted FOLDER]
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.workloads import workloads

ROOT = Path(__file__).parents[1]
# Long enough for the threads of the other side to stop spinning.
PAUSE_SECONDS = 0.1


def use_source(source, cache_folder):
    """Each side has a cache of its own, since it may store its int8 weights differently."""
    sys.path.insert(0, str(source))
    os.environ["SAYSO_CACHE"] = str(cache_folder)


@cache
def client_of(option, value):
    import sayso

    assert sayso.__file__.startswith(sys.path[0])
    return sayso.SystemOneClient(**{option: value})


def seconds_a_row(answerer, rows, examples):
    client = client_of(*answerer)
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    list(client.system_one_many([row["state"] for row in rows], rows[0]["questions"], examples=examples))
    return (time.perf_counter() - start) / len(rows)


def compare(workload, sides, answerer):
    """The side that goes first alternates. The first turn is a warm-up."""
    times = {name: [] for name in sides}
    for number, rows in enumerate(workload.turns):
        for name in list(sides)[:: 1 if number % 2 else -1]:
            times[name].append(sides[name].submit(seconds_a_row, answerer, rows, workload.examples).result())
    before, now = (own[1:] for own in times.values())
    ratios = sorted(new / old for old, new in zip(before, now, strict=True))
    medians = " | ".join(f"{1000 * median(own):,.0f}" for own in (before, now))
    print(
        f"| {workload.title} | {medians} | {sum(now) / sum(before):.0%} ({ratios[0]:.0%} to {ratios[-1]:.0%}) |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("commit")
    parser.add_argument("--model")
    parser.add_argument("--workloads", nargs="+", default=["choice", "nouls", "long", "options", "examples", "bulk"])
    parser.add_argument("--fitted", help="for the workload `fitted`: a fit of Banking77 that both sides can open")
    parser.add_argument("--caches", type=Path, help="keeps each side's int8 weights, in before/ and now/")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        archive = subprocess.check_output(["git", "archive", arguments.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        sides = {}
        for name, source in {"before": scratch / "src", "now": ROOT / "src"}.items():
            places = source, (arguments.caches or scratch) / name
            sides[name] = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), use_source, places))
        print(
            f"| Workload | {arguments.commit}, median ms a row | Now | Share of its time (range) |\n|---|---|---|---|"
        )
        every_workload = workloads(arguments.data, "test")
        for key in arguments.workloads:
            workload = every_workload[key]
            compare(workload, sides, ("fitted", arguments.fitted) if workload.fitted else ("model", arguments.model))


if __name__ == "__main__":
    main()
