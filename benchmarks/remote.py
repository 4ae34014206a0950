"""sayso beside jevper on one llama.cpp server: decisions a second, accuracy, and the prompt tokens that were reused.

python -m benchmarks.remote DATA_FOLDER SET [--rows N] [--examples N] [--gguf FILE]

llama-server must be on the PATH. Each contender gets a fresh server, so that none finds another's prompts in the cache.
"""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jevper
from openai import OpenAI

import sayso
from benchmarks.data import read_rows
from tests.support.llama_cpp import llama_server, write_gguf

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CALLS_AT_ONCE = 8


def balanced_examples(rows, question_id, count):
    """The first training rows that show each answer equally often."""
    answers = {row["labels"][question_id] for row in rows}
    shown, examples = Counter(), []
    for row in rows:
        answer = row["labels"][question_id]
        if shown[answer] < count // len(answers):
            shown[answer] += 1
            examples.append({"state": row["state"], "answer": answer})
    return examples


def run_sayso(url, questions, examples):
    client = sayso.SystemOneClient(OpenAI(base_url=url, api_key="none"), model="smol", examples=examples)
    return lambda states: list(client.system_one_many(states, questions, return_errors=True))


def run_jevper(url, questions, examples, **options):
    shown = {key: [jevper.Example(**each) for each in listed] for key, listed in examples.items()}
    client = jevper.SystemOneClient(OpenAI(base_url=url, api_key="none"), model="smol", examples=shown, **options)

    def answer(state):
        try:
            return client.system_one(state=state, questions=questions)
        except jevper.JevperError as error:
            return error

    def answer_all(states):
        # It takes one state a call, so threads give it as many calls in flight as sayso has.
        with ThreadPoolExecutor(max(1, CALLS_AT_ONCE // len(questions))) as threads:
            return list(threads.map(answer, states))

    return answer_all


CONTENDERS = {
    "sayso": run_sayso,
    "jevper": run_jevper,
    "jevper-grammar": lambda *given: run_jevper(*given, method="grammar", api="chat_completions"),
}


def verdict(answer):
    if answer.type == "noul":
        return answer.noul > 0.5
    return max(answer.probabilities, key=answer.probabilities.get)


def measure(answer_all, warm_up, rows):
    """A row that fails counts as wrong, and as decided."""
    answer_all([row["state"] for row in warm_up])
    start = time.perf_counter()
    responses = answer_all([row["state"] for row in rows])
    seconds = time.perf_counter() - start
    answered = [(row, each) for row, each in zip(rows, responses, strict=True) if not isinstance(each, Exception)]
    right = sum(verdict(each.answers[key]) == label for row, each in answered for key, label in row["labels"].items())
    decisions = sum(len(row["labels"]) for row in rows)
    answers = max(1, sum(len(each.answers) for _, each in answered))
    tokens = [
        f"{sum(getattr(each.usage, name) or 0 for _, each in answered) / answers:.0f}"
        for name in ("input_tokens", "cached_tokens", "output_tokens")
    ]
    return [f"{decisions / seconds:.2f}", f"{right / decisions:.3f}", str(len(rows) - len(answered)), *tokens]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set")
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--examples", type=int, default=4, help="for each question")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--gguf", type=Path, help=f"default: a 16-bit one made from {MODEL}")
    arguments = parser.parse_args()
    training = read_rows(arguments.data, arguments.set, "train")[::-1]
    rows = read_rows(arguments.data, arguments.set, arguments.split)[: arguments.rows]
    questions = rows[0]["questions"]
    # Enough to put every question's prefix into the cache, in each of the server's slots if there is one question.
    warm_up = training[: max(1, CALLS_AT_ONCE // len(questions))]
    examples = {key: balanced_examples(training[len(warm_up) :], key, arguments.examples) for key in questions}
    print("| Client | Decisions a second | Accuracy | Failed rows | Prompt tokens | Reused | Generated |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        gguf = arguments.gguf or write_gguf(MODEL, Path(folder) / "model.gguf")
        for name in arguments.contenders:
            with llama_server(gguf) as url:
                cells = measure(CONTENDERS[name](url, questions, examples), warm_up, rows)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
