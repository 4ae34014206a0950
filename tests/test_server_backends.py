"""The server over clients other than the plain local one."""

import numpy as np
import pytest

from sayso import AsyncSystemOneClient, SystemOneClient, SystemOneResponse
from sayso.fitting.fitted import Fitted, RecordedSettings
from sayso.fitting.folder import write_folder
from sayso.fitting.heads import Head, Term
from sayso.fitting.sources import WordSource
from sayso.questions import parse_questions
from sayso.settings import DEFAULT_EMBEDDER
from tests.models import probabilities, same_answers
from tests.samples import TEAM, TICKET, URGENT
from tests.servers import serve_command, serving, wait_for


@pytest.fixture(scope="module")
def fitted(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit") / "tickets.fit"
    settings = RecordedSettings(
        model=tiny,
        revision=None,
        digest=None,
        precision="auto",
        prompt="auto",
        calibrate=True,
        embedder=DEFAULT_EMBEDDER,
    )
    term = Term(WordSource(), np.arange(2**18), np.random.default_rng(0).normal(size=(2**18, 2)))
    head = Head((term,), np.zeros(2), thresholds=(0.5, 0.5))
    write_folder(folder, Fitted("tickets.fit", settings, parse_questions({"team": TEAM}), {"team": head}, {}), "")
    return str(folder)


def test_a_fitted_folder_gives_the_same_answers_at_every_door(fitted, sayso):
    expected = SystemOneClient(fitted=fitted).system_one(TICKET)
    accepted = expected.answers["team"].accepted
    assert accepted is not None
    _, printed, _ = sayso("ask", TICKET, "--fitted", fitted, "--json")
    choices = [{"value": key, "description": about} for key, about in TEAM["criteria"].items()]
    question = {"type": "choice", "name": "team", "instructions": TEAM["instructions"], "choices": choices}
    with serve_command("--fitted", fitted, "--fitted-only") as (_, http):
        wait_for(lambda: http.get("/health").status_code == 200)
        responses = [
            http.ask({"state": TICKET}),
            http.ask({"state": TICKET, "questions": {"team": TEAM}}, "/v1/classifier"),
        ]
        (decision,) = http.post("/v1/decisions", json={"input": TICKET, "questions": [question]}).json()["answers"]
        stale = http.post(
            "/v1/systemone", json={"state": TICKET, "questions": {"team": TEAM | {"criteria": {"billing": "Payments"}}}}
        )
        assert http.get("/v1/models").json()["x_fitted_questions"] == ["team"]
    for response in [*responses, SystemOneResponse.model_validate_json(printed)]:
        assert probabilities(response) == same_answers(expected)
        assert (response.model, response.answers["team"].accepted) == ("tickets.fit", accepted)
    assert {("team", each["value"]): each["probability"] for each in decision["probabilities"]} == same_answers(
        expected
    )
    assert decision["x_accepted"] == accepted
    assert stale.status_code == 422
    assert "the option 'technical' was removed" in stale.text


def test_beside_a_fit_the_language_model_is_loaded_at_the_start_or_never(fitted, client, monkeypatch):
    body = {"state": TICKET, "questions": {"team": TEAM, "urgent": URGENT}}
    with serving(AsyncSystemOneClient(fitted=fitted, device="cpu")) as http:
        monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", None)
        expected = client.system_one(TICKET, {"urgent": URGENT}).nouls["urgent"].noul
        assert http.ask(body).nouls["urgent"].noul == pytest.approx(expected, abs=1e-4)
    with serving(AsyncSystemOneClient(fitted=fitted), fitted_only=True) as http:
        (detail,) = http.post("/v1/systemone", json=body).json()["detail"]
        assert (detail["loc"], "--fitted-only" in detail["msg"]) == (["body", "questions", "urgent"], True)
        assert list(http.ask({"state": TICKET}).answers) == ["team"]


def test_fitted_only_needs_a_folder(sayso):
    status, _, errors = sayso("serve", "--port", "0", "--fitted-only")
    assert (status, "Add --fitted FOLDER" in errors) == (2, True)
