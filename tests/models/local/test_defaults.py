"""Real models, default settings, and questions whose answers are beyond doubt."""

import pytest

from sayso import Choice, Noul, Score, SystemOneClient

pytestmark = pytest.mark.slow


def test_the_default_model_gets_plain_cases_right(monkeypatch):
    monkeypatch.delenv("SAYSO_MODEL", raising=False)
    questions = {
        "order": Noul(instructions="Mentions an order number?"),
        "weather": Noul(instructions="About the weather?"),
        "team": Choice(instructions="Which team?", criteria={"technical": "Bugs", "billing": "Payments"}),
    }
    mood = {"mood": Score(instructions="How does the writer feel?", criteria=["Unhappy", "Neutral", "Happy"])}
    with SystemOneClient() as client:
        response = client.system_one("Charged twice for order #4471", questions, diagnostics=True)
        sad, glad = client.system_one_many(["Awful. Never again.", "I love it, thank you!"], mood)
    answers = response.answers
    assert response.diagnostics["team"][0].label_mass > 0.5
    assert answers["order"].noul > 0.9
    assert answers["weather"].noul < 0.1
    assert answers["team"].choice == "billing"
    assert sad.answers["mood"].score < 0.5 < 1.5 < glad.answers["mood"].score
