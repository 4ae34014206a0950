"""What HTTP costs, what concurrent callers get, and what happens at ten times the server's capacity.

python -m benchmarks.serve DATA_FOLDER [--model NAME] [--seconds 60]

The server is `sayso serve` with its defaults, on loopback. The callers run on the same machine.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

from benchmarks.data import read_rows
from benchmarks.overhead import TEAM
from benchmarks.processes import seconds
from sayso import SystemOneClient

CALLERS = 16
ROUNDS = 3
ROWS_A_ROUND = 64


def show(name, value):
    print(f"| {name} | {value} |", flush=True)


@contextmanager
def server(model):
    """Yields its process and its port, once it is ready."""
    command = [sys.executable, "-m", "sayso", "serve", "--model", model, "--port", "0"]
    with NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (lines := Path(log.name).read_text()).endswith("\n"):
                time.sleep(0.1)
            if " serving " not in lines:
                sys.exit(lines)
            yield psutil.Process(process.pid), int(lines.rpartition(":")[2])
        finally:
            process.terminate()


def body(state):
    return json.dumps({"state": state, "questions": TEAM}).encode()


async def send(port, request_line, data=b""):
    """One request on a connection of its own. A full client library would take the server's CPU for itself."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{request_line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n"
    writer.write(head.encode() + data)
    reply = await reader.read()
    writer.close()
    return int(reply.split()[1]), json.loads(reply.partition(b"\r\n\r\n")[2])


async def ask(port, state):
    return await send(port, "POST /v1/systemone", body(state))


def overhead(client, port, state):
    """A repeated request needs no forward pass, whose noise would hide the difference."""
    connection = HTTPConnection("127.0.0.1", port)

    def over_http():
        connection.request("POST", "/v1/systemone", body(state))
        return json.load(connection.getresponse())["answers"]

    pairs = [(seconds(lambda: client.system_one(state, TEAM)), seconds(over_http)) for _ in range(510)][10:]
    direct, http = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    show(
        "A cached request, median of 500: Python, HTTP", f"{direct:.2f} ms, {http:.2f} ms: {http - direct:.2f} ms more"
    )


async def concurrent_callers(port, states):
    waiting = iter(states)

    async def caller():
        for state in waiting:
            status, _ = await ask(port, state)
            assert status == 200

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


def throughput(client, port, rounds):
    """Both sides get the same new states in each round. Returns the server's requests a second."""
    direct = http = 0
    for states in rounds:
        direct += seconds(lambda: list(client.system_one_many(states, TEAM)))  # noqa: B023
        http += seconds(lambda: asyncio.run(concurrent_callers(port, states)))  # noqa: B023
    rows = sum(map(len, rounds))
    show(
        f"{rows} tickets, a second: `system_one_many`, {CALLERS} HTTP callers",
        f"{rows / direct:.1f}, {rows / http:.1f}: {direct / http:.0%}",
    )
    return rows / http


async def flood(process, port, states, rate):
    """Requests arrive on schedule, whether or not earlier ones have been answered."""
    memory, health_seconds = [], []

    async def watch():
        while True:
            memory.append(process.memory_info().rss / 1e6)
            asked = time.perf_counter()
            status, _ = await send(port, "GET /health")
            health_seconds.append(time.perf_counter() - asked)
            assert status == 200
            await asyncio.sleep(0.2)

    async with asyncio.TaskGroup() as group:
        watching, start, asked = group.create_task(watch()), time.perf_counter(), []
        for index, state in enumerate(states):
            await asyncio.sleep(start + index / rate - time.perf_counter())
            asked.append(group.create_task(ask(port, state)))
        replies = await asyncio.gather(*asked)
        watching.cancel()
    return replies, memory, health_seconds


def overload(client, process, port, tickets, rate, duration):
    # Numbered, so that the cache answers none of them.
    states = [f"#{index} {tickets[index % len(tickets)]}" for index in range(round(rate * duration))]
    replies, memory, health_seconds = asyncio.run(flood(process, port, states, rate))
    statuses = Counter(status for status, _ in replies)
    show(f"{rate:.0f} requests a second for {duration} s, by status", dict(sorted(statuses.items())))
    answered = {state: reply for state, (status, reply) in zip(states, replies, strict=True) if status == 200}
    gap = max(
        abs(reply["answers"]["team"]["probabilities"][key] - probability)
        for reply, expected in zip(answered.values(), client.system_one_many(list(answered), TEAM), strict=True)
        for key, probability in expected.choices["team"].probabilities.items()
    )
    show("The largest gap between those answers and Python's", f"{gap:.0e}")
    sixths = [max(memory[len(memory) * part // 6 : len(memory) * (part + 1) // 6]) for part in range(6)]
    show("The server's peak memory in each sixth of that time", ", ".join(f"{size:.0f}" for size in sixths) + " MB")
    median, worst = statistics.median(health_seconds) * 1000, max(health_seconds) * 1000
    show("`/health` meanwhile: median, worst", f"{median:.1f} ms, {worst:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/, whose messages serve as short tickets")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=int, default=60, help="how long the overload lasts")
    arguments = parser.parse_args()
    tickets = [row["state"] for row in read_rows(arguments.data, "banking77")]
    rounds = [tickets[index * ROWS_A_ROUND : (index + 1) * ROWS_A_ROUND] for index in range(ROUNDS)]
    print("| What | Result |\n|---|---|")
    with server(arguments.model) as (process, port), SystemOneClient(model=arguments.model) as client:
        show("The server's memory when ready", f"{process.memory_info().rss / 1e6:.0f} MB")
        overhead(client, port, tickets[-1])
        capacity = throughput(client, port, rounds)
        # Memory rightly grows until the prefix cache is full. For SmolLM2-135M or larger, these fill it.
        asyncio.run(concurrent_callers(port, tickets[ROUNDS * ROWS_A_ROUND :]))
        overload(client, process, port, tickets, 10 * capacity, arguments.seconds)


if __name__ == "__main__":
    main()
