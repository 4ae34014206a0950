"""The server over clients other than the plain local one."""

import json
import threading

import openai
import pytest

from sayso import AsyncSystemOneClient, ProviderError, SystemOneClient, SystemOneResponse, fit, label
from sayso.server.running import Server
from tests.support.labelling import read_csv, write_states
from tests.support.models import probabilities, same_answers
from tests.support.samples import QUESTIONS, TEAM, TICKET, URGENT
from tests.support.servers import DECISION, KEY, REQUEST, free_port, sayso_server, serve_command, wait_for
from tests.support.stub_servers import Reject


@pytest.fixture(scope="module")
def fitted(tiny, tmp_path_factory):
    texts = {"billing": "Charged twice for order", "technical": "The app crashes on screen"}
    rows = [{"state": f"{text} {n}", "labels": {"team": team}} for n in range(150) for team, text in texts.items()]
    work = tmp_path_factory.mktemp("fit")
    fit(rows, {"team": TEAM}, work / "tickets.fit", max_error=0.2, features=["words"], store=work / "store", model=tiny)
    return str(work / "tickets.fit")


def test_a_fitted_folder_gives_the_same_answers_at_every_interface(fitted, sayso):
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


def test_a_passthrough_client_keeps_what_the_server_accepted(fitted, tmp_path):
    accepted = SystemOneClient(fitted=fitted).system_one(TICKET).answers["team"].accepted
    with (
        sayso_server(AsyncSystemOneClient(fitted=fitted), fitted_only=True) as http,
        SystemOneClient(base_url=http.url, api="systemone") as client,
    ):
        label(write_states(tmp_path / "in.csv", [TICKET]), {"team": TEAM}, tmp_path / "out.csv", client=client)
        assert client.system_one(TICKET, {"team": TEAM}).answers["team"].accepted is accepted
    assert read_csv(tmp_path / "out.csv")[0]["team_accepted"].lower() == str(accepted).lower()


def test_beside_a_fit_the_language_model_is_loaded_at_the_start_or_never(fitted, client, monkeypatch):
    body = {"state": TICKET, "questions": {"team": TEAM, "urgent": URGENT}}
    with sayso_server(AsyncSystemOneClient(fitted=fitted, device="cpu")) as http:
        monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", None)
        expected = client.system_one(TICKET, {"urgent": URGENT}).nouls["urgent"].noul
        assert http.ask(body).nouls["urgent"].noul == pytest.approx(expected, abs=1e-4)
    with sayso_server(AsyncSystemOneClient(fitted=fitted), fitted_only=True) as http:
        (detail,) = http.post("/v1/systemone", json=body).json()["detail"]
        assert (detail["loc"], "--fitted-only" in detail["msg"]) == (["body", "questions", "urgent"], True)
        assert list(http.ask({"state": TICKET}).answers) == ["team"]


def test_fitted_only_needs_a_folder(sayso):
    status, _, errors = sayso("serve", "--port", "0", "--fitted-only")
    assert (status, "Add --fitted FOLDER" in errors) == (2, True)


def test_the_command_serves_a_model_behind_an_api_and_keeps_the_keys_apart(serving, monkeypatch):
    stub = serving(writes=["It is about money."] * 5)
    monkeypatch.setenv("SAYSO_SERVER_KEY", KEY)
    monkeypatch.setenv("SAYSO_REMOTE_API_KEY", "upstream-key")
    with serve_command("--base-url", stub.url, "--method", "logprobs", "--reasoning", "two_step") as (_, http):
        http.headers["Authorization"] = f"Bearer {KEY}"
        wait_for(lambda: http.get("/health").status_code == 200)
        response = http.ask({"state": TICKET, "questions": {"team": TEAM}})
        decision = http.post("/v1/decisions", json=DECISION).json()
    assert (response.model, response.method, response.reasoning) == ("toy", "logprobs", {"team": "It is about money."})
    assert response.choices["team"].probabilities == pytest.approx({"billing": 2 / 3, "technical": 1 / 3})
    assert decision["answers"][0]["x_reasoning"] == "It is about money."
    assert decision["usage"]["output_tokens_details"]["reasoning_tokens"] > 0
    sent = json.dumps([dict(each.headers) for each in stub.received])
    assert ("upstream-key" in sent, KEY in sent) == (True, False)


def test_one_sayso_passes_questions_and_examples_through_to_another(tiny, client):
    questions = QUESTIONS | {"urgent": URGENT | {"examples": [{"state": "No rush", "answer": False}]}}
    with sayso_server(tiny) as inner, sayso_server(AsyncSystemOneClient(base_url=inner.url, api="systemone")) as outer:
        response = outer.ask({"state": TICKET, "questions": questions})
    assert probabilities(response) == same_answers(client.system_one(TICKET, questions))


def test_faults_behind_the_server_get_a_gateways_statuses(serving):
    stub, released = serving(), threading.Event()

    def answering(status):
        def reject(_):
            raise Reject(status, {"error": {"message": "No."}})

        return reject

    sdk = openai.AsyncOpenAI(base_url=stub.url, api_key="upstream-key", max_retries=0)
    with sayso_server(AsyncSystemOneClient(sdk)) as http:
        for upstream, status in {401: 502, 500: 502, 429: 429}.items():
            stub.intercept = answering(upstream)
            assert http.post("/v1/systemone", json=REQUEST).status_code == status
    stub.intercept = lambda received: (TICKET in json.dumps(received.body) and released.wait(120)) or None
    with sayso_server(AsyncSystemOneClient(base_url=stub.url, deadline=2)) as http:
        assert http.post("/v1/systemone", json=REQUEST).status_code == 504
        released.set()


def test_a_declined_question_is_a_refusal_among_the_decisions(serving):
    declined = {"choices": [{"index": 0, "message": {"role": "assistant", "refusal": "No."}, "finish_reason": "stop"}]}
    stub = serving(intercept=lambda received: declined if "Poison?" in json.dumps(received.body) else None)
    questions = [{"type": "predicate", "instructions": text, "name": text} for text in ("Poison?", "Urgent?")]
    with sayso_server(AsyncSystemOneClient(base_url=stub.url)) as http:
        response = http.post("/v1/decisions", json=DECISION | {"questions": questions}).json()
        assert http.post("/v1/systemone", json=REQUEST | {"state": "Poison?"}).status_code == 502
    refusal, answer = response["answers"]
    assert refusal == {"type": "refusal", "name": "Poison?"}
    assert response["usage"]["input_tokens"] > 0
    assert answer["probability"] == pytest.approx(2 / 3)


def test_an_api_that_cannot_be_reached_stops_the_start():
    sdk = openai.OpenAI(base_url=f"http://127.0.0.1:{free_port()}/v1", api_key="none", max_retries=0)
    with pytest.raises(ProviderError):
        Server(lambda: AsyncSystemOneClient(sdk), port=0).run()
