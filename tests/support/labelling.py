"""Tables and replies for the tests of jobs over many rows."""

import csv

from tests.support.tickets import tickets

STATES = [row["state"] for row in tickets(3000, seed=1)]


def write_states(path, states):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "state"], *([f"{n:03}", state] for n, state in enumerate(states))])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def computed(result):
    return sum(stage.states for stage in result.stages)


def noul_reply(doubt):
    listed = [{"token": "A", "logprob": -0.7 - doubt}, {"token": "B", "logprob": -4.75}]
    choice = {"message": {"content": "A"}, "logprobs": {"content": [listed[0] | {"top_logprobs": listed}]}}
    return {"choices": [choice | {"finish_reason": "length"}]}
