"""Other people's clients and test suites, against a running server. Each is given its loopback URL."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import openai
import pytest
import typesafe_sdk as typesafe

from tests.support.models import SMOL, probabilities, same_answers
from tests.support.samples import QUESTIONS, TICKET, URGENT
from tests.support.servers import KEY, sayso_server

TOOLS = Path(sys.executable).parent
LONG_TICKET = TICKET * 25  # The SDK compresses bodies of a kilobyte or more.


@pytest.fixture(scope="module")
def url(tiny):
    with sayso_server(tiny, key=KEY) as http:
        yield http.url


@pytest.mark.parametrize("key", [None, KEY], ids=["keyless", "with a key"])
@pytest.mark.slow
def test_jevcompat_passes_every_must_and_should(key, tmp_path):
    report = tmp_path / "report.json"
    with sayso_server(SMOL, key=key) as http:
        flags = ["--json", report, *(["--key-env", "KEY"] if key else [])]
        finished = subprocess.run([TOOLS / "jevcompat", "test", http.url, *flags], env=os.environ | {"KEY": KEY})
    results = {result["id"]: result["status"] for result in json.loads(report.read_bytes())["results"]}
    not_applicable = ["auth.ignored-when-off"] if key else ["auth.bearer", "auth.missing", "auth.invalid"]
    assert {name: status for name, status in results.items() if status != "pass"} == dict.fromkeys(
        not_applicable, "skip"
    )
    assert (finished.returncode, len(results)) == (0, 48)


def test_typesafes_sdk_with_compression(url, client, tiny):
    with typesafe.TypeSafeClient(base_url=url, api_key=KEY, compression="zstd") as sdk:
        response = sdk.system_one(LONG_TICKET, QUESTIONS)
        assert [model.name for model in sdk.models.list().models] == [tiny, "jev-latest"]
    assert response.raw_http_response.request.headers["content-encoding"] == "zstd"
    assert probabilities(response) == same_answers(client.system_one(LONG_TICKET, QUESTIONS))
    assert response.request_id.startswith("req_")
    assert (response.model, response.scores["anger"].legend[2]) == (tiny, "Very angry")


def test_typesafes_async_sdk_with_compression(url, client):
    async def ask(states):
        async with typesafe.AsyncTypeSafeClient(base_url=url, api_key=KEY, compression="zstd") as sdk:
            return await asyncio.gather(*(sdk.system_one(state, QUESTIONS) for state in states))

    states = [{"ticket": LONG_TICKET, "number": number} for number in range(3)]
    for state, response in zip(states, asyncio.run(ask(states)), strict=True):
        assert response.raw_http_response.request.headers["content-encoding"] == "zstd"
        assert probabilities(response) == same_answers(client.system_one(state, QUESTIONS))


@pytest.mark.parametrize(
    ("key", "state", "question", "error", "words"),
    [
        ("wrong", TICKET, URGENT, typesafe.TypeSafeAuthenticationError, "wrong API key"),
        (
            KEY,
            TICKET,
            typesafe.Box(instructions="Where?"),
            typesafe.TypeSafeUnprocessableEntityError,
            "q.type: got 'box'",
        ),
        (KEY, TICKET * 200, URGENT, typesafe.TypeSafeBadRequestError, "the limit is 2048"),
    ],
    ids=["key", "box", "too long"],
)
def test_typesafes_sdk_raises_its_own_errors_with_our_words(url, key, state, question, error, words):
    with typesafe.TypeSafeClient(base_url=url, api_key=key) as sdk, pytest.raises(error, match=words):
        sdk.system_one(state, {"q": question})


def test_openais_sdk(url, client, tiny):
    choices = [{"value": "billing", "description": "Payments"}, {"value": "technical"}]
    levels = [{"label": label} for label in QUESTIONS["anger"]["criteria"]]
    questions = [
        {"type": "choice", "name": "team", "instructions": "Which team?", "choices": choices},
        {"type": "score", "instructions": "How upset?", "levels": levels},
        {"type": "predicate", "instructions": "Is it urgent?"},
    ]
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, _strict_response_validation=True) as sdk:
        decision = sdk.decisions.create(model="gpt-6-luna", input=TICKET, questions=questions, safety_identifier="u1")
        assert [model.id for model in sdk.models.list()] == [tiny]
        with pytest.raises(openai.UnprocessableEntityError, match="missing") as refused:
            sdk.decisions.create(model="gpt-6-luna", input=TICKET, questions=[{"type": "score"}])
        with pytest.raises(openai.AuthenticationError, match="wrong API key"):
            sdk.with_options(api_key="wrong").decisions.create(model="gpt-6-luna", input=TICKET, questions=questions)
    expected = client.system_one(TICKET, QUESTIONS)
    team, anger, urgent = decision.answers
    assert (team.name, team.choice, anger.name) == ("team", expected.choices["team"].choice, None)
    assert anger.score == pytest.approx(expected.scores["anger"].score, abs=1e-4)
    assert urgent.probability == pytest.approx(expected.nouls["urgent"].noul, abs=1e-4)
    assert decision.usage.total_tokens == expected.usage.input_tokens
    assert decision._request_id.startswith("req_")
    assert refused.value.param == "questions[0].levels"


def test_schemathesis_finds_no_server_error(tiny, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    flags = ["--checks", checks, "--seed", "1", "--max-examples", "25", "--phases", "examples,fuzzing"]
    with sayso_server(tiny) as http:
        finished = subprocess.run([TOOLS / "schemathesis", "run", f"{http.url}/openapi.json", *flags], cwd=tmp_path)
        for route in ("/v1/systemone", "/v1/classifier", "/v1/decisions"):
            assert http.metric("sayso_requests_total", route=route, status="200") > 0
            assert http.metric("sayso_requests_total", route=route, status="422") > 0
        assert http.metric("sayso_requests_total", status="500") == 0
    assert finished.returncode == 0
