"""What `sayso label` costs beside `system_one_many`, how it scales, and what a fitted head saves.

python -m benchmarks.label overhead FILE --state COLUMN (--fitted FOLDER | --model NAME --noul QUESTION) --rows N
python -m benchmarks.label scale FILE --state COLUMN --fitted FOLDER
python -m benchmarks.label workbook FILE --state COLUMN --fitted FOLDER    (needs LibreOffice)
python -m benchmarks.label head FILE --state COLUMN --model NAME --noul QUESTION --stores FOLDER [--sample N]
"""

import argparse
import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from sayso import Distillation, Noul, SystemOneClient, fit, label
from sayso.data.tables.formats import Destination, open_table
from sayso.data.tables.states import StateColumns
from sayso.data.tables.table import Column
from sayso.labelling.backlog import DistinctState
from sayso.labelling.distillation import HEAD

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


def command(*arguments):
    """Its seconds and its peak memory. A child inherits its parent's peak, so a small process starts it."""
    starter = "import sys; from benchmarks.processes import command; print(*command(*sys.argv[1:]))"
    return map(float, subprocess.check_output([sys.executable, "-c", starter, *map(str, arguments)]).split())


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
            places = ["-o", scratch / f"out.{suffix}", "--store", scratch / f"{suffix}{count}.sqlite"]
            seconds, memory = command("label", data, "--fitted", arguments.fitted, *places)
            print(f"| {suffix} | {count:,} | {seconds:.1f} | {memory / 1e6:.0f} |", flush=True)


def workbook(arguments, states, _, scratch):
    """The input is saved by LibreOffice, which like Excel keeps all of a workbook's texts in one list."""
    print("| From | To | Rows | Peak memory, MB |\n|---|---|---|---|")
    columns = [Column(name, str) for name in ("state", "id", "name", "email", "order", "city", "stars", "price")]
    for count in (10_000, 100_000):
        rows = (
            ([state, n, f"Customer {n}", f"c{n}@example.com", f"order-{n}", f"City {n % 500}", n % 5, n / 100], ())
            for n, state in enumerate(numbered(states, count))
        )
        Destination.of(scratch / "in.csv", None, []).write([], rows, columns)
        profile = f"-env:UserInstallation={(scratch / 'profile').as_uri()}"
        convert = ["soffice", profile, "--headless", "--infilter=CSV:44,34,76", "--convert-to", "xlsx", "in.csv"]
        subprocess.run(convert, cwd=scratch, check=True, capture_output=True)
        for source, target in [("csv", "xlsx"), ("xlsx", "xlsx")]:
            places = ["-o", scratch / f"out.{target}", "--store", scratch / f"{source}{count}.sqlite"]
            _, memory = command("label", scratch / f"in.{source}", "--fitted", arguments.fitted, *places)
            print(f"| {source} | {target} | {count:,} | {memory / 1e6:.0f} |", flush=True)


def read_answers(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def head(arguments, states, questions, scratch):
    """Runs the job with a head and without, both resumably, and then times each part of the first afresh."""
    plan = Distillation(sample=arguments.sample, features=arguments.features)
    data, output = scratch / "in.csv", scratch / "out.csv"
    options, stores = {"model": arguments.model, "embedder": arguments.embedder}, arguments.stores
    label(write_states(data, states), questions, output, store=stores / "alone.sqlite", **options)
    alone = {row["state"]: row["answer"] for row in read_answers(output)}
    seconds, result = timed(label, data, questions, output, distil=plan, store=stores / "with-head.sqlite", **options)
    print(f"the whole job, less what the store already had: {seconds:.0f} s", *result.stages, sep="\n")
    rows = read_answers(output)
    by_head, by_model = ([row for row in rows if (row["answered_by"] == HEAD) == wanted] for wanted in (True, False))
    same = sum(row["answer"] == alone[row["state"]] for row in by_head)
    print(*result.notes, result.answered_by, f"the head agrees on {same} of {len(by_head)}", sep="\n", flush=True)
    if not arguments.timed or not by_head:
        return

    def seconds_a_row(name, rows, **answerer):
        drawn = random.Random(0).sample(rows, min(arguments.timed, len(rows)))
        write_states(data, (row["state"] for row in drawn))
        [stage] = label(data, questions, output, store=scratch / f"{name}.sqlite", **answerer).stages
        print(f"{name}: {stage.seconds / len(drawn):.4f} s a row, on {len(drawn)} of {len(rows)}", flush=True)
        return stage.seconds / len(drawn)

    model_seconds = len(by_model) * seconds_a_row("the model on its own rows", by_model, **options)
    saved_seconds = len(by_head) * seconds_a_row("the model on the head's rows", by_head, **options)
    head_rate = seconds_a_row("the head", rows, fitted=result.head)
    fitting = {"max_error": 0.05, "features": plan.features, "embedder": arguments.embedder, "store": scratch / "f"}
    sample = sorted(states, key=lambda state: DistinctState.of(state, 0).key)[: plan.sample]
    labelled = [{"state": state, "labels": {"answer": alone[state]}} for state in sample]
    fit_seconds, _ = timed(fit, labelled, questions, scratch / "again.fit", **fitting)
    print(f"the fit: {fit_seconds:.1f} s")
    model_rate = (model_seconds + saved_seconds) / len(rows)
    later_rate = head_rate + (model_seconds - model_rate * plan.sample) / (len(rows) - plan.sample)
    for count in (len(rows), 50_000):
        together = model_rate * plan.sample + fit_seconds + later_rate * (count - plan.sample)
        print(f"{count} rows at these rates: {model_rate * count:.0f} s alone, {together:.0f} s with the head")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["overhead", "scale", "workbook", "head"])
    parser.add_argument("file", type=Path)
    for name in ("--state", "--fitted", "--model", "--embedder", "--noul"):
        parser.add_argument(name)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    parser.add_argument("--features", nargs="+", default=Distillation().features)
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--stores", type=Path, help="where the answers of `head` are kept")
    parser.add_argument("--timed", type=int, default=100, help="the rows on which `head` times each part")
    arguments = parser.parse_args()
    questions = {"answer": Noul(instructions=arguments.noul)} if arguments.noul else None
    benchmark = {"overhead": overhead, "scale": scale, "workbook": workbook, "head": head}[arguments.benchmark]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(arguments, read_states(arguments.file, arguments.state), questions, Path(scratch))


if __name__ == "__main__":
    main()
