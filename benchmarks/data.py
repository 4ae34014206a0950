"""The public sets. Each is a folder with train.jsonl, test.jsonl and, unless rows have their own, questions.json.

JevBench and `everyday` are only reported on, and have no training rows.
"""

import json
from itertools import chain, zip_longest

SETS = ["jevbench", "banking77", "ag_news", "sst5", "sms_spam", "nlupp_banking"]
REPORT_ONLY = ["jevbench", "everyday"]
ALL_SETS = [*REPORT_ONLY, *SETS[1:], "begin", "condaqa", "cuad", "disaster", "goemotions", "llmbar", "mattress", "xsid"]

# How the default model's readout was trained. Twins come from one source.
SKIPPED_IN_TRAINING = ["ag_news", "sst5", "generated/inferences", "generated/objects", "generated/traits"]
TWINS = [
    ("nlupp_banking", "tags_banking"),
    ("disaster", "tags_disaster"),
    ("goemotions", "tags_emotions"),
    ("cuad", "contracts"),
    ("mattress", "gaming"),
    ("same_paper", "same_software"),
]


def read_rows(data, name, split="test"):
    """Every row carries its questions."""
    folder = data / name
    files = ["easy.jsonl", "original.jsonl"] if name == "jevbench" else [f"{split}.jsonl"]
    questions = folder / "questions.json"
    shared = {"questions": json.loads(questions.read_bytes())} if questions.exists() else {}
    return [shared | json.loads(line) for file in files for line in (folder / file).read_bytes().splitlines()]


def sample_rows(data, name, count, split="test"):
    """The first rows. JevBench is sorted by kind of task, so there they are spread evenly instead."""
    rows = read_rows(data, name, split)
    return rows[:: max(1, len(rows) // count) if name == "jevbench" else 1][:count]


def shares(answer):
    """A wire answer's probability for each outcome."""
    return answer.get("probabilities") or {"true": answer["noul"], "false": 1 - answer["noul"]}


def outcome(label):
    return str(label).lower() if isinstance(label, bool) else str(label)


def right_answers(row, answers):
    likeliest = {key: max(shares(answer).items(), key=lambda item: item[1])[0] for key, answer in answers.items()}
    return [likeliest[key] == outcome(row["labels"][key]) for key in row["questions"]]


def balanced_examples(data, name, count=None):
    """For each question, `count` or about six, with its answers taking turns, from the end of the training rows."""
    rows, examples = read_rows(data, name, "train")[::-1], {}
    for key in rows[0]["questions"]:
        by_answer = {}
        for row in rows:
            by_answer.setdefault(row["labels"][key], []).append({"state": row["state"], "answer": row["labels"][key]})
        usual = 6 if len(by_answer) in (2, 3) or len(by_answer) > 6 else len(by_answer)
        examples[key] = [example for example in chain(*zip_longest(*by_answer.values())) if example][: count or usual]
    return examples
