"""Each interface on a small input, and on one ten times as large, under default settings.

python -m benchmarks.scaling DATA_FOLDER [--model NAME] [--interfaces NAME ...]
"""

import argparse
import asyncio
import base64
import io
import json
import os
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.data import read_rows
from benchmarks.overhead import TEAM
from benchmarks.processes import command, seconds
from benchmarks.serve import concurrent_callers, server
from sayso import SystemOneClient

SIZES = (1, 10)


class Interfaces:
    """Each interface yields its title, and then its cell for each size."""

    def __init__(self, data, model, folder):
        self.data, self.model, self.folder = data, model, folder
        self.tickets = [row["state"] for row in read_rows(data, "banking77")]

    def take(self, count):
        return [self.tickets.pop() for _ in range(count)]

    def write(self, name, *documents):
        (self.folder / name).write_text("".join(json.dumps(document) + "\n" for document in documents))
        return self.folder / name

    def run(self, *arguments):
        time, memory = command(*arguments, "--model", self.model)
        return f"{time:.1f} s, {memory / 1e9:.1f} GB"

    def ask(self):
        yield "`sayso ask`, a state of 10 tickets"
        for size in SIZES:
            yield self.run("ask", " ".join(self.take(10 * size)), "--questions", self.write("q.json", TEAM))

    def label(self):
        yield "`sayso label`, 10 tickets"
        for size in SIZES:
            rows = self.write("in.jsonl", *({"state": ticket} for ticket in self.take(10 * size)))
            yield self.run("label", rows, "-q", self.write("q.json", TEAM), "-o", self.folder / "out.csv", "--fresh")

    def eval(self):
        yield "`sayso eval`, 10 rows of SMS spam"
        for size in SIZES:
            yield self.run("eval", self.write("in.jsonl", *read_rows(self.data, "sms_spam")[: 10 * size]), "--fresh")

    def fit(self):
        yield "`sayso fit` on words and embedders, 100 rows of Banking77"
        for size in SIZES:
            rows = self.write("in.jsonl", *read_rows(self.data, "banking77", "train")[: 100 * size])
            places = ["-o", self.folder / "out.fit", "--store", self.folder / f"{size}.sqlite"]
            yield self.run("fit", rows, "--features", "words", "--features", "embedder", *places)

    def http(self):
        yield "HTTP, 10 tickets from up to 16 callers"
        with server(self.model) as (_, port):
            for size in SIZES:
                tickets = self.take(10 * size)
                yield f"{seconds(lambda: asyncio.run(concurrent_callers(port, tickets))):.1f} s"  # noqa: B023

    def images(self):
        yield "SmolVLM-256M, 1 image of 512 by 512"
        turns = [[{"role": "user", "content": [noise() for _ in range(size)]}] for size in (1, *SIZES)]
        yield from time_states("HuggingFaceTB/SmolVLM-256M-Instruct", turns, TEAM)


def time_states(model, states, questions):
    """The first is a warm-up."""
    with SystemOneClient(model=model) as client:
        times = [seconds(lambda: client.system_one(state, questions)) for state in states]  # noqa: B023
    return [f"{time:.1f} s" for time in times[1:]]


def noise():
    from PIL import Image

    Image.frombytes("RGB", (512, 512), Random().randbytes(3 * 512 * 512)).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def main():
    names = ["ask", "label", "eval", "fit", "http", "images"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--interfaces", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    print("| Interface and small input | Small | Ten times as large |\n|---|---|---|")
    with TemporaryDirectory() as folder:
        os.environ["SAYSO_CACHE"] = folder
        interfaces = Interfaces(arguments.data, arguments.model, Path(folder))
        interfaces.run("ask", "A warm-up", "--noul", "Is it warm?")
        for name in arguments.interfaces:
            print(f"| {' | '.join(getattr(interfaces, name)())} |", flush=True)


if __name__ == "__main__":
    main()
