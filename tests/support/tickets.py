"""Seeded, made-up tickets with labels, for fitting."""

import random

_MATTERS = {
    "billing": ["I was charged twice", "my invoice is wrong", "please refund my payment", "the price on my bill rose"],
    "technical": ["the app crashes", "I cannot log in", "the page shows an error", "the update broke the export"],
    "shipping": ["my parcel is late", "the courier lost the box", "the delivery went astray", "tracking is stuck"],
}
_MOODS = ["Thanks, no rush.", "This is annoying.", "I am absolutely furious!"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]

TEAM = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(_MATTERS)}
MOOD = {"type": "score", "instructions": "How upset?", "criteria": ["Calm", "Annoyed", "Furious"]}
MONEY = {"type": "noul", "instructions": "Is it about money?"}
QUESTIONS = {"team": TEAM, "mood": MOOD, "money": MONEY}


def tickets(count, seed=0):
    draw, rows = random.Random(seed), []
    for number in draw.sample(range(100_000), count):
        team, mood = draw.choice(list(_MATTERS)), draw.randrange(len(_MOODS))
        state = f"Since {draw.choice(_DAYS)} {draw.choice(_MATTERS[team])}, case {number}. {_MOODS[mood]}"
        rows.append({"state": state, "labels": {"team": team, "mood": mood, "money": team == "billing"}})
    return rows
