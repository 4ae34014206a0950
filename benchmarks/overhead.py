"""What a user of the default model waits for, and the memory it takes, in int8 and in float32.

python -m benchmarks.overhead DATA_FOLDER [--model NAME]
"""

import argparse
import asyncio
import json
import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.data import read_rows
from benchmarks.processes import command, seconds
from sayso import AsyncSystemOneClient, SystemOneClient

TEAM = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this ticket?",
        "criteria": {"cards": "Cards and cash machines", "payments": "Transfers and top-ups", "accounts": None},
    }
}


def time_commands(options, request):
    flags = [part for name, value in options.items() if value for part in (f"--{name}", value)]
    first, *later = (command("ask", "--request", request, *flags) for _ in range(4))
    yield "`sayso ask`, the first time", f"{first[0]:.1f}"
    yield "`sayso ask` after that, median of 3", f"{median(each[0] for each in later):.1f}"
    yield "Its peak memory in GB, the first time and after", f"{first[1] / 1e9:.1f}, {later[0][1] / 1e9:.1f}"


def time_sync(options, tickets):
    start = time.perf_counter()
    with SystemOneClient(**options) as client:
        yield "Making a client, imports aside", f"{time.perf_counter() - start:.1f}"
        client.system_one(tickets.pop(), TEAM)
        times = [seconds(lambda: client.system_one(tickets.pop(), TEAM)) for _ in range(9)]
        yield "`system_one`, median of 9", f"{median(times):.2f}"
        each = seconds(lambda: list(client.system_one_many(tickets[:16], TEAM))) / 16
        yield "`system_one_many`, each of 16", f"{each:.2f}"


async def time_async(options, tickets):
    async with AsyncSystemOneClient(**options) as client:
        await client.system_one(tickets.pop(), TEAM)
        start = time.perf_counter()
        await asyncio.gather(*(client.system_one(ticket, TEAM) for ticket in tickets[:16]))
        return [("16 concurrent async calls, each", f"{(time.perf_counter() - start) / 16:.2f}")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/, whose messages serve as short tickets")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    tickets = [row["state"] for row in read_rows(arguments.data, "banking77")]
    print(f"`sayso --help`, median of 5: {median(command('--help')[0] for _ in range(5)):.2f} seconds\n")
    both = [{"model": arguments.model, "precision": precision} for precision in ("int8", "float32")]
    with TemporaryDirectory() as folder:
        os.environ["SAYSO_CACHE"] = folder
        request = Path(folder) / "request.json"
        request.write_text(json.dumps({"state": tickets.pop(), "questions": TEAM}))
        # Commands first: a child's peak memory is never less than its parent's.
        columns = [dict(time_commands(options, request)) for options in both]
        import sayso.models.local.pytorch.loading  # noqa: F401

        for column, options in zip(columns, both, strict=True):
            column |= time_sync(options, list(tickets))
            column |= asyncio.run(time_async(options, list(tickets)))
    print("| Seconds | int8 | float32 |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
