"""What every kind of model promises, and that a new kind needs nothing more."""

import pickle
from contextlib import closing

import pytest

from sayso import AsyncSystemOneClient, InvalidRequestError, SystemOneClient, evaluate, fit, label
from sayso.client import LazyClient
from sayso.core.model import Trace
from sayso.core.questions import outcomes
from sayso.models.fitted.folder import read_folder
from sayso.models.fitted.heads import READOUT
from sayso.util import tasks
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import read_csv, write_states
from tests.support.servers import sayso_server
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets

ROWS = tickets(24, seed=4)
STATES = [row["state"] for row in ROWS[:5]]


@pytest.fixture(scope="module")
def upstream(tiny):
    with sayso_server(tiny) as http:
        yield http.url


@pytest.fixture(scope="module")
def mixed_fit(tiny, client, tmp_path_factory):
    """It has a head on the language model's answers, and two questions with no head."""
    place = tmp_path_factory.mktemp("mixed")
    # Random weights know nothing of the true labels, and a head would give their answers no weight.
    ranked = sorted(ROWS, key=lambda row: client.system_one(row["state"], {"q": MONEY}).nouls["q"].noul)
    rows = [row | {"labels": {"money": rank >= len(ROWS) / 2}} for rank, row in enumerate(ranked)]
    fit(rows, QUESTIONS, place / "mixed.fit", model=tiny, features=["readout"], store=place / "store")
    assert read_folder(place / "mixed.fit").heads["money"].inputs == [READOUT]
    return place / "mixed.fit"


@pytest.fixture(params=["local", "remote", "passthrough", "fitted", "fitted on a model", "rules"])
def options(request, tiny, serving, words_fit):
    return {
        "local": lambda: {"model": tiny},
        "remote": lambda: {"base_url": serving().url},
        "passthrough": lambda: {"base_url": request.getfixturevalue("upstream"), "api": "systemone"},
        "fitted": lambda: {"fitted": words_fit},
        "fitted on a model": lambda: {"fitted": request.getfixturevalue("mixed_fit")},
        "rules": lambda: {"model": Keywords(TICKET_KEYWORDS)},
    }[request.param]()


@pytest.fixture
def asked(options):
    with LazyClient(**options) as client:
        yield client.question_set(QUESTIONS)


def decide(model, questions, states):
    decider = tasks.run(model.prepare(questions))
    futures = [tasks.start(decider.decide(state, Trace())) for state in states]
    return [{key: each.probabilities for key, each in tasks.wait(future).items()} for future in futures]


def close_to(rows):
    return [{key: pytest.approx(shares, abs=1e-4) for key, shares in row.items()} for row in rows]


def test_every_question_gets_a_probability_for_each_outcome(asked):
    (decisions,) = decide(asked.model, asked.checked, [asked.check_state(STATES[0])])
    assert decisions.keys() == QUESTIONS.keys()
    for key, shares in decisions.items():
        assert len(shares) == len(outcomes(asked.questions[key]))
        assert (min(shares) >= 0, sum(shares)) == (True, pytest.approx(1))
    assert asked.model.name
    assert asked.model.concurrency >= 1


def test_an_answer_is_the_same_alone_and_in_company(asked):
    states = list(map(asked.check_state, STATES))
    together = decide(asked.model, asked.checked, states)
    assert decide(asked.model, asked.checked, states[2:3]) == close_to(together[2:3])
    alone = decide(asked.model, {"team": asked.checked["team"]}, states)
    assert alone == close_to({"team": row["team"]} for row in together)


def test_a_pickled_copy_is_the_same_model(asked):
    states = [asked.check_state(STATES[1])]
    expected = decide(asked.model, asked.checked, states)
    with closing(pickle.loads(pickle.dumps(asked.model))) as copy:
        assert tasks.run(copy.identity()) == tasks.run(asked.model.identity())
        assert tasks.run(copy.question_keys(asked.checked)) == tasks.run(asked.model.question_keys(asked.checked))
        assert decide(copy, asked.checked, states) == close_to(expected)


def test_a_key_follows_its_question(options):
    with LazyClient(**options) as client:

        def key_of(question):
            return tasks.run(client.model.question_keys(client.question_set({"team": question}).checked))["team"]

        reordered = TEAM | {"criteria": dict(reversed(TEAM["criteria"].items()))}
        assert key_of(TEAM) == key_of(TEAM) != key_of(reordered)


def test_it_can_be_loaded_and_closed_twice(asked):
    asked.model.load()
    asked.model.load()
    states = [asked.check_state(STATES[0])]
    assert decide(asked.model, asked.checked, states)
    asked.model.close()
    asked.model.close()
    if not isinstance(asked.model, Keywords):  # It holds nothing.
        with pytest.raises(InvalidRequestError, match="closed"):
            decide(asked.model, asked.checked, states)


def test_a_rule_based_model_works_through_every_interface(tmp_path):
    model, questions = Keywords(TICKET_KEYWORDS), {"team": TEAM, "money": MONEY}
    teams = [row["labels"]["team"] for row in ROWS]
    states = [row["state"] for row in ROWS]
    with SystemOneClient(model=model) as client:
        assert [each.answers["team"].choice for each in client.system_one_many(states, questions)] == teams
        evaluation = evaluate(ROWS, questions, client=client)
    assert (evaluation.model, evaluation.overall.accuracy) == ("keywords", 1)
    label(write_states(tmp_path / "in.csv", states), questions, tmp_path / "out.csv", model=model)
    assert [(row["team"], row["answered_by"]) for row in read_csv(tmp_path / "out.csv")] == [
        (team, "keywords") for team in teams
    ]
    with sayso_server(AsyncSystemOneClient(model=model)) as http:
        response = http.ask({"state": states[0], "questions": questions})
    assert (response.model, response.answers["team"].choice) == ("keywords", teams[0])


def test_a_fit_can_stand_on_a_rule_based_model(tmp_path):
    folder = tmp_path / "rules.fit"
    fit(ROWS, {"team": TEAM}, folder, model=Keywords(TICKET_KEYWORDS), features=["readout"])
    assert evaluate(tickets(12, seed=7), fitted=folder, model=Keywords(TICKET_KEYWORDS)).overall.accuracy == 1
    with pytest.raises(InvalidRequestError, match="'weights' changed"):
        SystemOneClient(fitted=folder, model=Keywords({})).system_one(STATES[0])


def test_a_fitted_heads_reads_share_a_round_with_the_other_questions(mixed_fit, monkeypatch):
    with SystemOneClient(fitted=mixed_fit) as client:
        engine, rounds = client.model.base.runtime.engine, []
        submit = engine.submit
        monkeypatch.setattr(engine, "submit", lambda *arguments: rounds.append(arguments[0]) or submit(*arguments))
        response = client.system_one(STATES[0], diagnostics=True)
    first_round = {branch.tokens for branch in rounds[0]}
    assert all(tuple(readings[0].token_ids) in first_round for readings in response.diagnostics.values())
    assert response.diagnostics.keys() == QUESTIONS.keys()
