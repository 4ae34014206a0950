"""The public sets. Each is a folder with questions.json, train.jsonl and test.jsonl; JevBench has two files of rows."""

import json

SETS = ["jevbench", "banking77", "ag_news", "sst5", "sms_spam", "nlupp_banking"]


def read_rows(data, name, split="test"):
    """Every row carries its questions."""
    folder = data / name
    if name == "jevbench":
        files, shared = ["easy.jsonl", "original.jsonl"], {}
    else:
        files, shared = [f"{split}.jsonl"], {"questions": json.loads((folder / "questions.json").read_bytes())}
    return [shared | json.loads(line) for file in files for line in (folder / file).read_bytes().splitlines()]
