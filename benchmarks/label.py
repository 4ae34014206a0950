"""What `sayso label` costs beside `system_one_many`, how it scales, and what a fitted head saves.

python -m benchmarks.label overhead FILE --state COLUMN (--fitted FOLDER | --model NAME --noul QUESTION) --rows N
python -m benchmarks.label scale FILE --state COLUMN --fitted FOLDER
python -m benchmarks.label head FILE --state COLUMN --model NAME --noul QUESTION --store FILE [--sample N]
"""

import argparse
import csv
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from scipy.stats import binomtest

from sayso import Distillation, Noul, SystemOneClient, fit, label
from sayso.labelling.distilling import HEAD
from sayso.tables.reading import open_table
from sayso.tables.states import StateColumns
from sayso.tables.table import Column
from sayso.tables.writing import Destination

ROUNDS = 3


def read_states(path, column):
    with open_table(path, column) as table:
        columns = StateColumns(table, column)
        return list(dict.fromkeys(filter(None, map(columns.state, table.rows()))))


def numbered(states, count):
    """As many as are wanted, and all different, so that none is saved as a repeat."""
    return (f"{state} ({number})" for number, state in enumerate(islice(cycle(states), count)))


def write_states(path, states):
    Destination.of(path, None, []).write([], (([state], ()) for state in states), [Column("state", str)])
    return path


def timed(action, *arguments, **options):
    start = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - start, result


def overhead(arguments, states, questions, scratch):
    """Each side loads its model. They take turns, after a round that is not counted."""
    states = list(numbered(random.Random(0).sample(states, len(states)), arguments.rows))
    options = {"fitted": arguments.fitted, "model": arguments.model}

    def direct(states):
        with SystemOneClient(**options) as client:
            for _ in client.system_one_many(states, questions):
                pass

    direct(states[:8])
    data, times = write_states(scratch / "in.csv", states), []
    for turn in range(ROUNDS):
        store = scratch / f"{turn}.sqlite"
        times.append(
            [timed(direct, states)[0], timed(label, data, questions, scratch / "out.csv", store=store, **options)[0]]
        )
    for name, seconds in zip(["system_one_many", "label"], zip(*times, strict=True), strict=True):
        rates = sorted(len(states) / each for each in seconds)
        print(f"{name}: {statistics.median(rates):.2f} rows a second ({rates[0]:.2f} to {rates[-1]:.2f})")


def scale(arguments, states, _, scratch):
    print("| Format | Rows | Seconds | Peak memory, MB |\n|---|---|---|---|")
    for suffix in arguments.formats:
        for count in (10_000, 100_000):
            data = write_states(scratch / f"in.{suffix}", numbered(states, count))
            command = [sys.executable, "-m", "sayso", "label", data, "--fitted", arguments.fitted]
            command += ["-o", scratch / f"out.{suffix}", "--store", scratch / f"{suffix}{count}.sqlite"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            seconds, (_, status, usage) = timed(os.wait4, process.pid, 0)
            assert status == 0
            print(f"| {suffix} | {count:,} | {seconds:.1f} | {usage.ru_maxrss * 1024 / 1e6:.0f} |", flush=True)


def head(arguments, states, questions, scratch):
    """Runs the job, resumably, and then times each of its parts afresh: the model's on a random sample of its rows."""
    plan = Distillation(agreement=0.95, sample=arguments.sample)
    data, output = write_states(scratch / "in.csv", states), scratch / "out.csv"
    result = label(data, questions, output, model=arguments.model, distil=plan, store=arguments.store)
    print(*result.notes, result.answered_by, result.questions["answer"].answers, sep="\n", flush=True)
    with output.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    by_head, by_model = ([row for row in rows if (row["answered_by"] == HEAD) == wanted] for wanted in (True, False))
    if not arguments.audit or not by_head:
        return

    def ask_model(rows, name):
        drawn = random.Random(0).sample(rows, min(arguments.audit, len(rows)))
        some = write_states(scratch / f"{name}.csv", (row["state"] for row in drawn))
        [stage] = label(some, questions, output, model=arguments.model, store=scratch / f"{name}.sqlite").stages
        with output.open(encoding="utf-8", newline="") as file:
            same = sum(new["answer"] == old["answer"] for new, old in zip(csv.DictReader(file), drawn, strict=True))
        print(f"the model on {len(drawn)} of the {name}'s {len(rows)} rows: {stage.seconds / len(drawn):.3f} s a row")
        return stage.seconds / len(drawn), binomtest(same, len(drawn))

    (own_rate, _), (saved_rate, audit) = ask_model(by_model, "model"), ask_model(by_head, "head")
    print(f"the head agrees on {audit.k} of {audit.n}: {audit.proportion_ci()}")
    sample = [{"state": row["state"], "labels": {"answer": row["answer"]}} for row in by_model[: plan.sample]]
    fitting, _ = timed(
        fit,
        sample,
        questions,
        scratch / "again.fit",
        max_error=0.05,
        features=plan.features,
        store=scratch / "f.sqlite",
    )
    folder = next(note for note in result.notes if note.startswith("The head and")).rpartition(" in ")[2][:-1]
    heading, _ = timed(label, data, None, output, fitted=folder, store=scratch / "all.sqlite")
    print(f"a fit to as many rows: {fitting:.1f} s; the head on all {len(rows)} rows: {heading:.1f} s")
    model_seconds = own_rate * len(by_model)
    alone = model_seconds + saved_rate * len(by_head)
    each, past_sample = alone / len(rows), len(rows) - plan.sample
    for count in (len(rows), 50_000):
        rest = (model_seconds - each * plan.sample) / past_sample + heading / len(rows)
        together = each * plan.sample + fitting + rest * (count - plan.sample)
        print(f"{count} rows, extrapolated: {each * count:.0f} s alone, {together:.0f} s with the head")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["overhead", "scale", "head"])
    parser.add_argument("file", type=Path)
    for name in ("--state", "--fitted", "--model", "--noul", "--store"):
        parser.add_argument(name)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--audit", type=int, default=200, help="rows on which the model is timed and compared")
    arguments = parser.parse_args()
    questions = {"answer": Noul(instructions=arguments.noul)} if arguments.noul else None
    benchmark = {"overhead": overhead, "scale": scale, "head": head}[arguments.benchmark]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(arguments, read_states(arguments.file, arguments.state), questions, Path(scratch))


if __name__ == "__main__":
    main()
