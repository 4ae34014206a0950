"""A hybrid model with the layers of Qwen3.5-0.8B and random weights: the snapshot path beside the packed path.

python -m benchmarks.hybrid DATA_FOLDER [--tickets COUNT ...] [--turns COUNT] [--keep FOLDER]

Each request asks eight nouls about a new state, and the paths take turns. All three are in memory at once.
"""

import argparse
import os
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.data import read_rows
from sayso import SystemOneClient
from sayso.models.local.pytorch import architectures
from tests.support.models import save_tiny_model

WARM_UP_TURNS = 2
# The layers of Qwen3.5-0.8B.
HYBRID = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "layer_types": ["linear_attention", "linear_attention", "linear_attention", "full_attention"] * 6,
    "initializer_range": 0.02,
}


def open_clients(model, stack):
    def client(precision):
        return stack.enter_context(SystemOneClient(model=model, device="cpu", precision=precision))

    with patch.object(architectures, "can_pack", return_value=False):
        snapshot = client("float32")
    return {"Snapshot, float32": snapshot, "Packed, float32": client("float32"), "Packed, int8": client("int8")}


def measure(client, state, questions):
    """The tokens computed, the seconds that passed, and those of CPU time."""
    start, cpu_start = time.perf_counter(), time.process_time()
    usage = client.system_one(state, questions).usage
    return usage.input_tokens - usage.cached_tokens, time.perf_counter() - start, time.process_time() - cpu_start


def compare(clients, states, questions):
    turns = [[measure(client, state, questions) for client in clients.values()] for state in states]
    by_path = zip(*turns[WARM_UP_TURNS:], strict=True)
    return dict(zip(clients, (list(map(median, zip(*own, strict=True))) for own in by_path), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tickets", type=int, nargs="+", default=[5, 50], help="in each state")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="keeps the model and its int8 weights for the next run")
    arguments = parser.parse_args()
    tickets = [row["state"] for row in read_rows(arguments.data, "banking77")]
    questions = read_rows(arguments.data, "nlupp_banking")[0]["questions"]
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(TemporaryDirectory()))
        os.environ["SAYSO_CACHE"] = str(folder / "cache")
        if not (folder / "model").exists():
            save_tiny_model(folder / "model", "qwen3_5_text", **HYBRID)
        clients = open_clients(folder / "model", stack)
        print("| Tickets | Path | Tokens computed | Median, s | CPU time, s | Speed |\n|---|---|---|---|---|---|")
        for count in arguments.tickets:
            states = [" ".join(tickets.pop() for _ in range(count)) for _ in range(WARM_UP_TURNS + arguments.turns)]
            medians = compare(clients, states, questions)
            _, slowest, _ = medians["Snapshot, float32"]
            for name, (tokens, seconds, cpu_seconds) in medians.items():
                figures = f"{tokens:.0f} | {seconds:.2f} | {cpu_seconds:.2f} | {slowest / seconds:.1f}x"
                print(f"| {count} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
