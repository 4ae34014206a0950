"""Time per state, one request at a time, with the contenders taking turns on each state.

python -m benchmarks.speed DATA_FOLDER [--model NAME]
"""

import argparse
import statistics
import time
from pathlib import Path

from benchmarks.contenders import load_contenders
from benchmarks.data import read_rows


def read_set(data, name):
    rows = read_rows(data, name)
    return [row["state"] for row in rows], rows[0]["questions"]


def workloads(data):
    """The first state of each is a warm-up. No state is asked twice, so sayso's cache holds only its instruction."""
    news, topic = read_set(data, "ag_news")
    messages, intents = read_set(data, "nlupp_banking")
    long_states = [" ".join(messages[start : start + 52]) for start in range(100, 256, 52)]
    return {
        "One choice of 4, short state": (news[:17], topic),
        "Eight nouls, short state": (messages[:7], intents),
        "Eight nouls, long state": ([messages[99], *long_states], intents),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ag_news/ and nlupp_banking/")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    contenders = load_contenders(arguments.model)
    print(f"| Workload | Rows | {' | '.join(contenders)} | Against the faster baseline |")
    print("|---" * (len(contenders) + 3) + "|")
    for workload, (states, questions) in workloads(arguments.data).items():
        times = {name: [] for name in contenders}
        for state in states:
            for name, answer in contenders.items():
                start = time.perf_counter()
                answer(state, questions)
                times[name].append(1000 * (time.perf_counter() - start))
        timed = {name: each[1:] for name, each in times.items()}
        medians = {name: statistics.median(each) for name, each in timed.items()}
        cells = [f"{medians[name]:,.0f} ({min(each):,.0f} to {max(each):,.0f})" for name, each in timed.items()]
        ratio = min(median for name, median in medians.items() if name != "sayso") / medians["sayso"]
        print(f"| {workload} | {len(states) - 1} | {' | '.join(cells)} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
