"""Evaluation, fitting and the commands, with a model behind an API."""

import json
import math
import random
import re

import openai
import pytest

from sayso import InvalidRequestError, RefusalError, SystemOneClient, evaluate, fit
from sayso.training.sources import SMALL_EMBEDDER
from tests.support import stub_servers as stubs
from tests.support.samples import URGENT

ONE = {"urgent": URGENT}
ROWS = [{"state": f"row {number}", "labels": {"urgent": number < 3}} for number in range(4)]


def test_eval_resumes_until_the_server_has_another_model(serving):
    stub = serving()
    first, again = (evaluate(ROWS, ONE, base_url=stub.url, max_concurrency=count) for count in (1, 2))
    assert (first.model, first.overall.accuracy, again.resumed_rows, len(stub.calls)) == ("toy", 0.75, 4, 4)
    assert evaluate(ROWS, ONE, client=openai.OpenAI(base_url=serving().url, api_key="k")).resumed_rows == 0
    stub.models = ["another"]
    assert evaluate(ROWS, ONE, base_url=stub.url).resumed_rows == 0


def test_commands_take_a_base_url(serving, sayso, tmp_path):
    stub = serving(writes=["It is late."], most_listed=1)
    remote = ["--base-url", stub.url, "--max-concurrency", "2", "--deadline", "60", "--extra-body", '{"seed": 1}']
    status, shown, _ = sayso("ask", "Late", "--noul", "Urgent?", "--reasoning", "two_step", "--diagnostics", *remote)
    assert status == 0
    assert all(text in shown for text in ("reply: It is late.", "left them out: false", "toy, logprobs"))
    assert stub.calls[0]["seed"] == 1
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(row | {"questions": ONE}) for row in ROWS))
    stub.writes = ['{"noul": false}']
    status, shown, _ = sayso("eval", "rows.jsonl", "--method", "discrete", "--json", *remote)
    assert (status, json.loads(shown)["overall"]["accuracy"]) == (0, 0.25)


def test_eval_goes_on_past_a_row_that_the_model_refuses(serving):
    refusal = {"choices": [{"message": {"refusal": "No"}}]}
    stub = serving(intercept=lambda received: refusal if "row 3" in json.dumps(received.body) else None)
    result = evaluate(ROWS, ONE, base_url=stub.url)
    assert (result.rows, result.overall.accuracy, result.title) == (3, 1, "toy (logprobs)")
    assert re.match(r"1 of 4 rows got no usable answer.*: question 'urgent': the model refused", result.notes[0])
    with pytest.raises(RefusalError):
        evaluate(ROWS[3:], ONE, base_url=stub.url)


def secret(state):
    """A label that no word or embedding gives away."""
    return random.Random(state).random() < 0.5


CASES = [{"state": f"case {number}", "labels": {"urgent": secret(f"case {number}")}} for number in range(120)]


class Knowing(stubs.Stub):
    """It ranks the cases perfectly, but leans so far that it always says yes."""

    def positions(self, body, count):
        yes = 0.99 if secret(body["messages"][-1]["content"].rpartition("Text: ")[2]) else 0.7
        listed = [{"token": "A", "logprob": math.log(yes)}, {"token": "B", "logprob": math.log(1 - yes)}]
        return [listed[0] | {"top_logprobs": listed}]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cases.fit"


def test_fit_calibrates_the_servers_readout(serving, sayso, folder, tmp_path):
    stub = serving(Knowing)
    (tmp_path / "cases.jsonl").write_text("\n".join(json.dumps(row | {"questions": ONE}) for row in CASES[:80]))
    command = ["fit", "cases.jsonl", "-o", str(folder), "--embedder", SMALL_EMBEDDER, "--base-url", stub.url, "--json"]
    status, shown, _ = sayso(*command)
    result = json.loads(shown)["questions"]["urgent"]
    names = {name for candidate in result["candidates"] for name in candidate["name"].split(" + ")}
    assert (status, "readout" in result["chosen"]) == (0, True)
    assert names == {"no fit", "words", "all-MiniLM-L6-v2", "readout"}
    assert evaluate(CASES[80:], ONE, base_url=stub.url).overall.accuracy < 0.7
    assert evaluate(CASES[80:], fitted=folder, base_url=stub.url).overall.accuracy == 1
    assert "127.0.0.1" not in "".join((folder / name).read_text() for name in ("fit.json", "report.html"))


def test_a_fit_on_a_servers_answers_refuses_any_change(serving, folder):
    stub = serving(Knowing, writes=["Hm."])
    fit(CASES[:40], ONE, folder, features=["readout"], base_url=stub.url, api="chat_completions")
    moved = serving(Knowing)
    assert moved.client(fitted=folder).system_one("case 1").method == "logprobs"
    changes = [
        (None, {}, "cases.fit was fitted on the answers of 'toy' behind an API"),
        (stub, {"model": "other"}, "model: got 'other'"),
        (stub, {"reasoning": {}}, "reasoning: got"),
        (stub, {"method": "discrete"}, "'method' changed from 'logprobs' to 'discrete'"),
        (stub, {"extra_body": {"seed": 1}}, "'extra_body' changed"),
        (serving(Knowing, models=["other"]), {}, "'weights' changed from 'toy' to 'other'"),
        (serving(stubs.Ollama), {}, "'has_prefill' changed"),
    ]
    for server, options, message in changes:
        with pytest.raises(InvalidRequestError, match=message):
            (server.client if server else SystemOneClient)(fitted=folder, **options).system_one("case 1")


def test_a_fit_keeps_its_method_and_reasoning(serving, folder):
    stub = serving(writes=['{"noul": 0.5}'])
    fit(CASES[:40], ONE, folder, features=["readout"], base_url=stub.url, method="structured", reasoning={})
    response = stub.client(fitted=folder).system_one("case 1")
    assert (response.method, list(response.reasoning)) == ("structured", ["urgent"])


def test_heads_that_ask_no_model_work_with_a_server_and_without(serving, folder):
    stub = serving()
    for where in ({"base_url": stub.url}, {}):
        fit(CASES[:40], ONE, folder, features=["words"], **where)
        with SystemOneClient(fitted=folder) as client:
            alone = client.system_one("case 1").nouls["urgent"].noul
        nouls = stub.client(fitted=folder).system_one("case 1", ONE | {"other": URGENT}).nouls
        assert (nouls["urgent"].noul, nouls["other"].noul) == pytest.approx((alone, 2 / 3))
    assert len(stub.calls) == 2


def test_a_fit_on_the_local_readout_refuses_a_server(serving, folder, tiny):
    fit(CASES[:40], ONE, folder, features=["readout"], model=tiny)
    with pytest.raises(InvalidRequestError, match=r"in this process\. Give no base URL"):
        serving().client(fitted=folder)
