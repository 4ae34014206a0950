"""How far int8 and llama.cpp's Q8_0 move the probabilities of float32, and what that does to accuracy.

python -m benchmarks.int8 DATA_FOLDER [--model NAME --gguf FILE] [--rows N]
"""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.contenders import MODEL, wire_answers
from benchmarks.data import SETS, right_answers, sample_rows, shares
from benchmarks.llama_cpp import llama_cpp_client
from sayso import SystemOneClient


def shifts(exact, rounded):
    """For each answer, the largest change in any of its probabilities."""
    pairs = [(shares(row[key]), shares(other[key])) for row, other in zip(exact, rounded, strict=True) for key in row]
    return [max(abs(one[outcome] - other[outcome]) for outcome in one) for one, other in pairs]


def show(name, rows, answers):
    right = [
        sum(sum(right_answers(row, answer)) for row, answer in zip(rows, each, strict=True))
        for each in answers.values()
    ]
    moved = [shifts(answers["float32"], answers[rounding]) for rounding in ("int8", "Q8_0")]
    cells = [name, len(moved[0]), *right, *(f"{fmean(each):.4f}, {max(each):.3f}" for each in moved)]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--gguf", help="the model at Q8_0, unless it is a SmolLM2")
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--rows", type=int, default=40, help="of each set, and a quarter as many of NLU++")
    arguments = parser.parse_args()
    print("| Set | Answers | Right: float32 | int8 | Q8_0 | Shift, mean and worst: int8 | Q8_0 |\n" + "|---" * 7 + "|")
    with (
        SystemOneClient(model=arguments.model, device="cpu", precision="float32", calibrate=False) as exact,
        SystemOneClient(model=arguments.model, precision="int8", calibrate=False) as rounded,
        llama_cpp_client(arguments.model, arguments.gguf) as peer,
    ):
        clients = {"float32": exact, "int8": rounded, "Q8_0": peer}
        all_rows, all_answers = [], {rounding: [] for rounding in clients}
        for name in SETS:
            if name == "jevbench" and arguments.split == "train":
                continue
            count = arguments.rows // 4 if name == "nlupp_banking" else arguments.rows
            rows = sample_rows(arguments.data, name, count, arguments.split)
            for rounding, client in clients.items():
                all_answers[rounding] += [
                    wire_answers(client.system_one(row["state"], row["questions"])) for row in rows
                ]
            all_rows += rows
            show(name, rows, {rounding: each[-len(rows) :] for rounding, each in all_answers.items()})
    show("All", all_rows, all_answers)


if __name__ == "__main__":
    main()
