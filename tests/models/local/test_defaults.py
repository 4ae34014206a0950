"""Real models, default settings, and questions whose answers are beyond doubt."""

import pytest

from sayso import Choice, Noul, Score, SystemOneClient
from sayso.config import DEFAULT_MODEL
from sayso.lm.heads import read_readout
from sayso.lm.prompts.learned import LEARNED_WORDING_VERSION
from sayso.models.local.measured import MEASURED_MODELS
from sayso.models.local.readout_files import SHIPPED_READOUTS
from tests.support.models import GRANITE, probabilities

TICKET = "I was charged twice for my order. Please refund the second payment."
PLAIN_QUESTIONS = {
    "refund": Noul(instructions="Does the writer ask for a refund?"),
    "weather": Noul(instructions="Is it about the weather?"),
    "team": Choice(instructions="Which team?", criteria={"technical": "Bugs", "billing": "Payments", "other": None}),
}


def test_each_shipped_readout_is_for_its_weights_and_this_wording():
    shipped = {model.readout: digest for digest, model in MEASURED_MODELS.items() if model.readout}
    assert shipped.keys() == {path.name for path in SHIPPED_READOUTS.iterdir()}
    for name, digest in shipped.items():
        card = read_readout(SHIPPED_READOUTS / name).card
        assert (card.weights, card.wording) == (digest, LEARNED_WORDING_VERSION)
        assert not {"ag_news", "sst5"} & {*card.tasks}


def test_the_small_model_has_a_learned_readout_unless_it_is_switched_off():
    with SystemOneClient(model=GRANITE, precision="float32") as client:
        answers = client.system_one(TICKET, PLAIN_QUESTIONS).answers
    assert answers["weather"].noul < 0.5 < answers["refund"].noul
    assert answers["team"].choice == "billing"
    with SystemOneClient(model=GRANITE, precision="float32", calibrate=False) as client:
        (reading,) = client.system_one(TICKET, {"q": Noul()}, diagnostics=True).diagnostics["q"]
    assert reading.logits.keys() == {"true", "false"}


@pytest.mark.slow
@pytest.mark.parametrize("model", [DEFAULT_MODEL, GRANITE])
def test_a_shipped_readout_holds_in_every_precision(model, default_model):
    def answers_in(precision):
        with SystemOneClient(model=model, precision=precision, device="cpu") as client:
            return probabilities(client.system_one(TICKET, PLAIN_QUESTIONS))

    exact = answers_in("float32")
    for precision in "int8", "bfloat16", "float16":
        assert answers_in(precision) == pytest.approx(exact, abs=0.08), precision


@pytest.mark.slow
def test_the_default_model_finds_the_right_option_in_a_long_list(default_model):
    options = dict.fromkeys([*(f"invoice {number}" for number in range(4090, 4120)), "other"])
    states = {"Delete invoice 4103": "invoice 4103", "احذف الفاتورة 4117": "invoice 4117", "Nice weather!": "other"}
    with SystemOneClient() as client:
        responses = client.system_one_many(list(states), {"q": Choice(instructions="Which invoice?", criteria=options)})
        assert [response.answers["q"].choice for response in responses] == list(states.values())


@pytest.mark.slow
def test_the_default_model_gets_plain_cases_right(default_model):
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
    assert response.diagnostics["order"][0].logits.keys() == {"true"}
    assert answers["order"].noul > 0.75
    assert answers["weather"].noul < 0.25
    assert answers["team"].choice == "billing"
    assert sad.answers["mood"].score < 0.5 < 1.5 < glad.answers["mood"].score
