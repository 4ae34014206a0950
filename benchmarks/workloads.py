"""What the speed benchmark asks. No state is asked twice, so a cache can hold only what all requests share."""

from dataclasses import dataclass, field

from benchmarks.data import balanced_examples, read_rows

MESSAGES_IN_A_LONG_STATE = 52


@dataclass(frozen=True)
class Workload:
    """Each turn is a list of rows with the same questions. The first turn is a warm-up.

    sayso takes a turn's rows in bulk. The peers have no faster way on a CPU, and are timed on its first `peer_rows`.
    """

    title: str
    turns: list[list[dict]]
    examples: dict = field(default_factory=dict)
    fitted: bool = False
    peer_rows: int = 1


def workloads(data, split):
    news, messages, intents = (read_rows(data, name, split) for name in ("ag_news", "nlupp_banking", "banking77"))
    long_states = [joined(rows) for rows in turns(messages[100:], MESSAGES_IN_A_LONG_STATE, 3)]
    return {
        "choice": Workload("One choice of 4, a news item", turns(news, 1, 17)),
        "nouls": Workload("Eight nouls, a short message", turns(messages, 1, 7)),
        "long": Workload("Eight nouls, a 700-token state", turns([messages[99], *long_states], 1, 4)),
        "options": Workload("77 options", turns(intents, 1, 11)),
        "examples": Workload("16 examples", turns(news[20:], 1, 11), balanced_examples(data, "ag_news", 16)),
        "bulk": Workload("One choice of 4, in bulk", [news[39:40], *turns(news[40:], 16, 3)], peer_rows=2),
        "fitted": Workload("77 options, fitted, in bulk", turns(intents[20:], 80, 6), fitted=True),
    }


def turns(rows, size, count):
    return [rows[start : start + size] for start in range(0, size * count, size)]


def joined(rows):
    labels = {key: any(row["labels"][key] for row in rows) for key in rows[0]["labels"]}
    return rows[0] | {"state": " ".join(row["state"] for row in rows), "labels": labels}
