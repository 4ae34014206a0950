"""Requests that several test files use, and a seeded source of random ones."""

TICKET = "Charged twice for order #4471. Please fix this today."
TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "Payments", "technical": None}}
ANGER = {"type": "score", "instructions": "How upset?", "criteria": ["Very calm", "Annoyed", "Very angry"]}
URGENT = {"type": "noul", "instructions": "Is it urgent?"}
QUESTIONS = {"team": TEAM, "anger": ANGER, "urgent": URGENT}

TRANSCRIPT = [
    {"role": "system", "content": "You tidy folders."},
    {"role": "user", "content": "Clear the cache."},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"command": "rm -r photos"}'}}
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "812 files removed"},
]

_WORDS = ["card", "refund", "late", "the", "parcel", "broken", "thanks", "Très", "請求", "42", "\n", "<|im_end|>"]
_KEYS = ["card", "card_lost", "card_late", "refund", "Refund", "other", "very good", "very bad", "返金"]


def random_text(random, most_words):
    return " ".join(random.choices(_WORDS, k=random.randint(1, most_words)))


def random_state(random):
    text = random_text(random, 14)
    return random.choice(
        [{"state": text}, {"state": {"text": text}}, {"messages": [{"role": "user", "content": text}]}]
    )


def random_questions(random, with_examples):
    questions = {}
    for kind in random.sample(["choice", "score", "noul"], k=random.randint(1, 3)):
        keys = random.sample(_KEYS, k=random.randint(2, 4))
        criteria, answer = {"choice": (dict.fromkeys(keys), keys[1]), "score": (keys, 1), "noul": (None, True)}[kind]
        questions[kind] = {"type": kind, "instructions": random_text(random, 5), "criteria": criteria}
        if with_examples and random.random() < 0.4:
            questions[kind]["examples"] = [{"state": random_text(random, 4), "answer": answer}]
    return questions
