"""Time and accuracy beside the peers, with the contenders taking turns, each in a process of its own.

python -m benchmarks.speed DATA_FOLDER [--model NAME --gguf FILE] [--workloads NAME ...] [--peers NAME ...]

llama.cpp's programs must be on the PATH.
"""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from benchmarks.contenders import MODEL, PEERS, PRECISIONS, load_contender
from benchmarks.data import read_rows, right_answers
from benchmarks.limit import WorkCounter, best_rates
from benchmarks.workloads import workloads
from sayso import fit

# Long enough for the threads of the contender before to stop spinning.
PAUSE_SECONDS = 0.1


class Seat:
    """The contender of this process."""

    stack = ExitStack()
    contender = counter = None

    @classmethod
    def take(cls, name, *arguments):
        cls.contender = load_contender(name, *arguments, cls.stack)
        cls.counter = WorkCounter(cls.contender.client) if name in PRECISIONS else None

    @classmethod
    def play(cls, rows, workload):
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        answers = cls.contender(rows, workload)
        return answers, time.perf_counter() - start, cls.counter.take() if cls.counter else (0, 0)

    @classmethod
    def leave(cls):
        cls.stack.close()


@dataclass
class Record:
    milliseconds: list = field(default_factory=list)
    right: list = field(default_factory=list)
    seconds: float = 0
    products: int = 0
    attention: int = 0

    def __str__(self):
        middle, low, high = (f"{pick(self.milliseconds):,.0f}" for pick in (median, min, max))
        return f"{middle} ({low} to {high}), {fmean(self.right):.2f}"


def measure(workload, seats):
    records = defaultdict(Record)
    for number, turn in enumerate(workload.turns):
        for name, seat in seats.items():
            rows = turn if name in PRECISIONS else turn[: workload.peer_rows]
            answers, seconds, (products, attention) = seat.submit(Seat.play, rows, workload).result()
            if answers and number:
                record = records[name]
                record.milliseconds.append(1000 * seconds / len(rows))
                record.right += [each for pair in zip(rows, answers, strict=True) for each in right_answers(*pair)]
                record.seconds += seconds
                record.products += products
                record.attention += attention
    return records


def ratios(records, rates):
    times = {name: median(record.milliseconds) for name, record in records.items()}
    fastest = min((times[name] for name in PEERS if name in times), default=None)
    for peer in (times.get("llm2jev"), fastest):
        yield from (f"{peer / times[name]:,.2f}x" if peer else "" for name in PRECISIONS)
    for name in PRECISIONS:
        least_seconds = records[name].products / rates[name] + records[name].attention / rates["float32"]
        yield f"{least_seconds / records[name].seconds:.0%}" if least_seconds else ""


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ag_news/, banking77/ and nlupp_banking/")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--gguf", help="the model at Q8_0, unless it is a SmolLM2")
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--workloads", nargs="+", help="the keys in benchmarks/workloads.py")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    every_workload = workloads(arguments.data, arguments.split)
    chosen = [every_workload[key] for key in arguments.workloads or every_workload]
    with ExitStack() as stack:
        fitted = Path(stack.enter_context(TemporaryDirectory())) / "banking77.fit"
        if any(workload.fitted for workload in chosen):
            rows = read_rows(arguments.data, "banking77", "train")[:1000]
            fit(rows, rows[0]["questions"], fitted, features=["words", "embedder"], model=arguments.model)
        seats = {}
        for name in [*arguments.peers, *PRECISIONS]:
            seat = seats[name] = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            stack.callback(seat.submit, Seat.leave)
            seat.submit(Seat.take, name, arguments.model, arguments.gguf, fitted).result()
        print_row("Workload", *seats)
        print_row(*["---"] * (len(seats) + 1))
        results, samples = {}, []
        for workload in chosen:
            samples.append(best_rates())
            records = results[workload.title] = measure(workload, seats)
            print_row(workload.title, *(records.get(name, "") for name in seats))
    rates = {name: max(sample[name] for sample in samples) for name in PRECISIONS}
    print("\nOperations a second:", ", ".join(f"{rate / 1e9:.0f}e9 in {name}" for name, rate in rates.items()))
    print("\n| Workload | Against llm2jev: float32 | int8 | Against the fastest peer: float32 | int8 ", end="")
    print("| Of the limit: float32 | int8 |\n" + "|---" * 7 + "|")
    for title, records in results.items():
        print_row(title, *ratios(records, rates))


if __name__ == "__main__":
    main()
