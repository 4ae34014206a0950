"""What a user waits for, and the memory it takes, through each interface under default settings.

python -m benchmarks.doors DATA_FOLDER [--model NAME]
"""

import argparse
import asyncio
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.data import read_rows
from sayso import AsyncSystemOneClient, SystemOneClient

TEAM = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this ticket?",
        "criteria": {"cards": "Cards and cash machines", "payments": "Transfers and top-ups", "accounts": None},
    }
}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command(*arguments, stdin=""):
    subprocess.run([sys.executable, "-m", "sayso", *arguments], input=stdin.encode(), capture_output=True, check=True)


def show(name, value):
    print(f"| {name} | {value:.2f} |", flush=True)


def time_sync(model, tickets):
    with SystemOneClient(model=model) as client:
        client.system_one(tickets.pop(), TEAM)
        times = [seconds(lambda: client.system_one(tickets.pop(), TEAM)) for _ in range(9)]
        show("`system_one`, median of 9", statistics.median(times))
        show("`system_one_many`, each of 16", seconds(lambda: list(client.system_one_many(tickets[:16], TEAM))) / 16)


async def time_async(model, tickets):
    async with AsyncSystemOneClient(model=model) as client:
        await client.system_one(tickets.pop(), TEAM)
        start = time.perf_counter()
        await asyncio.gather(*(client.system_one(ticket, TEAM) for ticket in tickets[:16]))
        show("16 concurrent async calls, each", (time.perf_counter() - start) / 16)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/, whose messages serve as short tickets")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    tickets = [row["state"] for row in read_rows(arguments.data, "banking77")]
    model_flags = ["--model", arguments.model] if arguments.model else []
    request = json.dumps({"state": tickets.pop(), "questions": TEAM})
    print("| What | Seconds |\n|---|---|")
    show("`sayso --help`, median of 5", statistics.median(seconds(lambda: command("--help")) for _ in range(5)))
    show("`sayso ask`, start to finish", seconds(lambda: command("ask", *model_flags, stdin=request)))
    time_sync(arguments.model, tickets)
    asyncio.run(time_async(arguments.model, tickets))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")  # Linux counts KiB.


if __name__ == "__main__":
    main()
