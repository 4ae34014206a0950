"""Servers that fail, models that misbehave, callers' mistakes, and keys."""

import asyncio
import json
import logging
import math
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback

import anthropic
import openai
import pytest

from sayso import (
    AsyncSystemOneClient,
    DeadlineError,
    InvalidQuestionError,
    InvalidRequestError,
    MalformedAnswerError,
    ProviderError,
    ReasoningConfig,
    RefusalError,
    SystemOneClient,
    TruncatedAnswerError,
)
from tests.support import stub_servers as stubs
from tests.support.samples import QUESTIONS, TEAM, TICKET, URGENT
from tests.support.stub_servers import Reject

ONE = {"urgent": URGENT}
FIVE = {f"q{number}": {"type": "noul", "instructions": f"Is it number {number}?"} for number in range(5)}
KEY = "sk-test-0123456789abcdefghij"


def failing(status, body, only="", **headers):
    def intercept(received):
        if only in json.dumps(received.body):
            raise Reject(status, body, headers)

    return intercept


def held(gate, only=""):
    def intercept(received):
        if only in json.dumps(received.body):
            gate.wait()

    return intercept


def chat_reply(content=None, finish_reason="stop", logprobs=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"choices": [choice]}


@pytest.fixture
def gate():
    """An event for a stub to wait on, which is set at the end at the latest."""
    event = threading.Event()
    yield event
    event.set()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_finished_answers_survive_a_failed_question(serving):
    stub = serving(intercept=failing(500, {"error": {"message": "it broke"}}, only="number 3"))
    with pytest.raises(ProviderError, match=r"question 'q3': .* answered 500: it broke") as raised:
        stub.client().system_one(TICKET, FIVE)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert {key: answer.noul for key, answer in error.answers.items()} == pytest.approx(
            dict.fromkeys(["q0", "q1", "q2", "q4"], 2 / 3)
        )
        assert (list(error.failures), error.status_code) == (["q3"], 500)
    assert len(stub.calls) == 4 + 3  # The SDK tried twice more.


def test_the_sdk_retries_a_rate_limit(serving):
    def once(_):
        stub.intercept = lambda _: None
        raise Reject(429, {"error": {"message": "slow down"}})

    stub = serving(intercept=once)
    assert stub.client().system_one(TICKET, ONE).nouls["urgent"].noul == pytest.approx(2 / 3)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("sayso.models.remote.connection._FIRST_RETRY_SECONDS", 0)


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 429, "message": "slow down"}},
        {"error": {"code": "429", "message": "slow down"}},
        {"error": {"code": 503, "message": "no provider"}},
        {"error": "slow down", "status": 429},
        {"choices": [{"finish_reason": "error", "message": {"content": "A"}, "error": {"code": 429}}]},
        {"status": "failed", "error": {"code": "rate_limit_exceeded"}},
        {"type": "error", "error": {"type": "overloaded_error"}},
    ],
)
def test_a_passing_fault_inside_a_200_is_retried(serving, body):
    faults = [body, body]
    stub = serving(intercept=lambda _: faults.pop() if faults else None)
    assert stub.client().system_one(TICKET, ONE).nouls["urgent"].noul == pytest.approx(2 / 3)
    assert len(stub.calls) == 3


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize(("status", "max_retries", "calls"), [(429, 4, 5), (429, 0, 1), (402, 4, 1)])
def test_those_retries_end_where_the_sdks_own_would(serving, status, max_retries, calls):
    stub = serving(intercept=lambda _: {"error": {"code": status, "message": "no"}})
    provider = openai.OpenAI(base_url=stub.url, api_key="k", max_retries=max_retries)
    with SystemOneClient(provider) as client, pytest.raises(ProviderError) as raised:
        client.system_one(TICKET, ONE)
    assert (raised.value.status_code, len(stub.calls)) == (status, calls)


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"error": {"code": 502, "message": "upstream died"}}, "answered 502: upstream died"),
        ({"error": "Unexpected endpoint"}, "answered 200: Unexpected endpoint"),
        ({"object": "error", "message": "no memory", "code": 500}, "answered 500: no memory"),
        ("<html>Log in</html>", "answered 200: <html>Log in"),
        ({"choices": []}, "unexpected shape"),
        ({"choices": [{"message": {"content": 5}}]}, "unexpected shape"),
        (chat_reply("A"), "no log-probabilities"),
        (chat_reply("A", logprobs={"content": [{"token": "A", "logprob": 3.0}]}), "above 0"),
        (chat_reply("A", logprobs={"content": [{"token": "A", "logprob": float("nan")}]}), "not a number"),
        (chat_reply("A", logprobs={"content": [{"token": None, "logprob": -1}]}), "unexpected shape"),
    ],
)
def test_a_fault_inside_a_200_is_an_error(serving, body, message):
    with pytest.raises(ProviderError, match=message):
        serving(intercept=lambda _: body).client().system_one(TICKET, ONE)


@pytest.mark.parametrize(
    "answer", [None, {"noul": None}, {"noul": 1.5}, {"noul": True}, {"type": "refusal"}, {"probabilities": {}}]
)
def test_passthrough_never_makes_a_fault_a_zero(serving, answer):
    team = {"probabilities": {"billing": 1, "technical": 0}}
    stub = serving(stubs.SystemOne, answers={"team": team} | ({"urgent": answer} if answer else {}))
    client = stub.client(api="systemone")
    with pytest.raises(ProviderError, match="question 'urgent'") as raised:
        client.system_one(TICKET, {"team": TEAM, **ONE})
    assert list(raised.value.answers) == ["team"]
    stub.answers = {}
    with pytest.raises(ProviderError, match=r"question 'team' \(and 2 more\): .* no answer"):
        client.system_one(TICKET, QUESTIONS)


def test_a_malformed_answer_gets_one_more_try(serving):
    stub = serving(writes=["Quite urgent, I would say.", '{"noul": 0.8}'])
    client = stub.client(method="structured")
    assert client.system_one(TICKET, ONE).nouls["urgent"].noul == 0.8
    first, second = (call["messages"][-1]["content"] for call in stub.calls)
    assert second.startswith(first + "\n\nYour last reply could not be used.")
    stub.writes = ["No idea."]
    with pytest.raises(MalformedAnswerError, match=r"question 'urgent': .*'No idea\.'.* second try"):
        client.system_one(TICKET, ONE)
    assert len(stub.calls) == 4


def test_a_list_with_no_label_gets_one_more_try(serving):
    stub = serving(next_tokens={"": {"Well": 0.9}})
    with pytest.raises(MalformedAnswerError, match="'Well', with no label"):
        stub.client().system_one(TICKET, ONE)
    assert ["could not be used" in json.dumps(call) for call in stub.calls] == [False, True]


@pytest.mark.parametrize("top_token", ["<think>", "Well"])
@pytest.mark.parametrize("method", ["logprobs", "grammar"])
@pytest.mark.parametrize("kind", [stubs.Stub, stubs.VLLM, stubs.SGLang])
def test_labels_with_next_to_no_probability_are_no_answer(serving, kind, method, top_token):
    stub = serving(kind)
    client = stub.client(method=method)
    assert client.system_one(TICKET, ONE).nouls
    faint = {"A": math.exp(-19), "B": math.exp(-22)}
    stub.next_tokens = {"": {top_token: 1.0, **faint, **{f" {label}": chance for label, chance in faint.items()}}}
    with pytest.raises(MalformedAnswerError, match="with no label"):
        client.system_one(TICKET, ONE)


@pytest.mark.parametrize("opener", ["<think>", "[THINK]", "<|channel|>", "<seed:think>"])
def test_a_model_that_opens_by_thinking_is_not_read_by_its_labels(serving, opener):
    stub = serving(next_tokens={"": {opener: 1.0, "A": math.exp(-19)}}, writes=['{"noul": 0.2}'])
    assert stub.client().system_one(TICKET, ONE).method == "structured"


RESPONSE_REFUSAL = {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "I cannot"}]}]}
RESPONSE_CUT = {"output": [], "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
MESSAGE = {"content": [{"type": "text", "text": '{"no'}], "usage": {"input_tokens": 1, "output_tokens": 1}}


@pytest.mark.parametrize(
    ("api", "body", "error"),
    [
        (None, chat_reply(refusal="I cannot"), RefusalError),
        (None, chat_reply(finish_reason="content_filter"), RefusalError),
        (None, chat_reply('{"noul": 0.', "length"), TruncatedAnswerError),
        (None, chat_reply('<think>Perhaps {"noul": 0}, but', "length"), TruncatedAnswerError),
        ("responses", RESPONSE_REFUSAL, RefusalError),
        ("responses", RESPONSE_CUT, TruncatedAnswerError),
        ("messages", MESSAGE | {"stop_reason": "refusal"}, RefusalError),
        ("messages", MESSAGE | {"stop_reason": "max_tokens"}, TruncatedAnswerError),
    ],
)
def test_refusals_and_truncation_are_named_and_not_retried(serving, api, body, error):
    stub = serving(stubs.Anthropic, intercept=lambda _: body)
    with pytest.raises(error, match="question 'urgent'"):
        stub.client(api=api, method="structured").system_one(TICKET, ONE)
    assert len(stub.calls) == 1


def test_a_filtered_prompt_is_a_refusal(serving):
    stub = serving(intercept=failing(400, {"error": {"code": "content_filter", "message": "Filtered"}}))
    with pytest.raises(RefusalError, match="stopped the prompt: Filtered"):
        stub.client().system_one(TICKET, ONE)


def test_a_prompt_that_is_too_long_is_the_callers_mistake_and_changes_nothing(serving):
    message = "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens."
    client = serving(intercept=failing(400, {"error": {"message": message}}, only="long")).client()
    failed, answered = client.system_one_many(["long", "short"], ONE, return_errors=True)
    assert isinstance(failed, InvalidRequestError)
    assert str(failed).startswith("states[0].questions.urgent: the prompt is too long: This model's")
    assert answered.method == "logprobs"


@pytest.mark.parametrize("sync_sdk", [False, True])
def test_concurrency_is_bounded_across_questions_and_states(serving, gate, sync_sdk):
    stub = serving(intercept=held(gate))
    where = {"client": openai.OpenAI(base_url=stub.url, api_key="k")} if sync_sdk else {"base_url": stub.url}
    with SystemOneClient(max_concurrency=7, **where) as client:
        answers = []
        caller = threading.Thread(target=lambda: answers.extend(client.system_one_many(["a", "b", "c", "d"], FIVE)))
        caller.start()
        until(lambda: len(stub.calls) >= 7)
        time.sleep(0.2)
        assert len(stub.calls) == 7
        gate.set()
        caller.join()
    assert (len(answers), len(stub.calls)) == (4, 20)


@pytest.mark.parametrize("sync_sdk", [False, True])
def test_a_deadline_keeps_the_answers_that_came_in_time(serving, gate, sync_sdk):
    stub = serving(intercept=held(gate, only="number 1"))
    where = {"client": openai.OpenAI(base_url=stub.url, api_key="k")} if sync_sdk else {"base_url": stub.url}
    with (
        SystemOneClient(deadline=2, **where) as client,
        pytest.raises(DeadlineError, match=r"'q1'.* 2 seconds") as raised,
    ):
        client.system_one(TICKET, FIVE)
    assert list(raised.value.answers) == ["q0", "q2", "q3", "q4"]


def test_cancelling_sends_no_more_calls_and_closing_fails_the_rest(serving, gate):
    stub = serving(intercept=held(gate))

    async def run():
        client = AsyncSystemOneClient(base_url=stub.url, max_concurrency=1)
        cancelled = asyncio.create_task(client.system_one("first", FIVE))
        await asyncio.to_thread(until, lambda: stub.calls)
        cancelled.cancel()
        waiting = asyncio.create_task(client.system_one("second", FIVE))
        await asyncio.to_thread(until, lambda: len(stub.calls) == 2)
        await client.aclose()
        for call in (waiting, client.system_one("third", FIVE)):
            with pytest.raises(InvalidRequestError, match="closed"):
                await call

    asyncio.run(run())
    assert [call["messages"][-1]["content"].split()[-1] for call in stub.calls] == ["first", "second"]


def test_a_server_that_is_down_is_tried_again_later(serving):
    class Loading(stubs.Stub):
        ready = False

        def v1_chat_completions(self, body):
            if not self.ready and body.get("logprobs"):
                raise Reject(503, {"error": {"message": "Loading model"}})
            return super().v1_chat_completions(body)

    stub = serving(Loading)
    client = stub.client()
    with pytest.raises(ProviderError, match="503: Loading model"):
        client.system_one(TICKET, ONE)
    stub.ready = True
    assert client.system_one(TICKET, ONE).method == "logprobs"


def test_no_server(sayso):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        status, _, error = sayso("ask", "Late", "--noul", "Urgent?", "--base-url", url)
    assert (status, error.count("\n")) == (1, 1)
    assert error.startswith(f"sayso: cannot reach {url}/v1")


def test_the_model_must_be_named_unless_the_server_has_one(serving):
    stub = serving(models=["small", "large"])
    with pytest.raises(InvalidRequestError, match=r"model: missing, .* lists 2\. Use one of 'small', 'large'"):
        stub.client().system_one(TICKET, ONE)
    assert stub.client(model="large").system_one(TICKET, ONE).model == stub.calls[0]["model"] == "large"


def test_a_faulty_example_fails_before_any_call(serving):
    stub = serving()
    with pytest.raises(InvalidQuestionError, match="question 'team': example 0: answer 'nope'"):
        stub.client().system_one(TICKET, {"team": TEAM}, examples=[{"state": "x", "answer": "nope"}])
    assert stub.received == []


URL = "http://127.0.0.1:9/v1"  # Never called: each of these is refused first.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "logprob"}, "method: got 'logprob'"),
        ({"method": "structured"}, "method: 'structured' is only for a model behind an API: .* logits"),
        ({"method": "discrete"}, "method: 'discrete' is only"),
        ({"deadline": 5}, "deadline: this is for a model behind an API"),
        ({"reasoning": ReasoningConfig(mode="native")}, "reasoning: native reasoning"),
        ({"reasoning": {"mod": "two_step"}}, "reasoning.mod: unknown field. Did you mean 'mode'"),
        ({"reasoning": {}, "prompt": "v1"}, "prompt: 'v1' .* no place for reasoning"),
        ({"client": "org/model"}, "client: got a str. .* model="),
        ({"client": object(), "base_url": URL}, "base_url: given together with a client"),
        ({"base_url": "http://127.0.0.999/v1"}, "base_url: Invalid IPv4"),
        ({"base_url": "localhost:8080"}, "base_url: not an HTTP URL"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1:9"}, "base_url: it has a password"),
        ({"base_url": URL, "api": "systemone", "method": "discrete"}, "method: with api 'systemone'"),
        ({"base_url": URL, "api": "responses", "method": "grammar"}, "method: 'grammar' needs"),
        ({"base_url": URL, "extra_body": {"stream": True}}, "extra_body: sayso sets 'stream'"),
        ({"base_url": URL, "max_concurrency": 0}, "max_concurrency: got 0"),
        ({"client": openai.OpenAI(base_url=URL, api_key="k"), "api": "messages"}, "api: .* an Anthropic client"),
        ({"client": openai.AsyncOpenAI(base_url=URL, api_key="k")}, "client: .* AsyncSystemOneClient"),
    ],
)
def test_mistakes_in_the_options(options, message):
    with pytest.raises(InvalidRequestError, match=message) as raised:
        SystemOneClient(**options)
    assert KEY not in str(raised.value)


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(InvalidRequestError, match=r"pip install '\.\[remote\]'"):
        SystemOneClient(base_url=URL, api="messages")


def test_extra_body_wins(serving):
    stub, shared = serving(), {"require_parameters": True}
    stub.client(extra_body={"temperature": 0.5, "provider": shared, "again": shared}).system_one(TICKET, ONE)
    assert stub.calls[0].items() >= {"temperature": 0.5, "provider": shared}.items()


@pytest.mark.parametrize(
    "intercept",
    [
        failing(401, {"error": {"message": f"Incorrect API key provided: {KEY}"}}),
        failing(400, f"{'.' * 290}{KEY}"),
        lambda _: {"error": KEY},
        lambda _: chat_reply(f"{'.' * 15}{KEY}{'.' * 100}"),
        lambda _: chat_reply(refusal=KEY),
    ],
)
def test_a_key_that_the_server_echoes_is_shown_nowhere(serving, monkeypatch, caplog, intercept):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SAYSO_REMOTE_API_KEY", KEY)
    stub = serving(intercept=intercept)
    with pytest.raises((ProviderError, MalformedAnswerError, RefusalError)) as raised:
        stub.client(method="structured").system_one(TICKET, ONE)
    assert stub.received[-1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY[:8] not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not isinstance(raised.value.__context__, openai.APIError)


def test_a_key_that_no_header_can_hold_is_not_shown(serving):
    provider = openai.OpenAI(base_url=serving().url, api_key=f"{KEY}\n", max_retries=0)
    with SystemOneClient(provider) as client, pytest.raises(ProviderError) as raised:
        client.system_one(TICKET, ONE)
    assert KEY[:8] not in str(raised.value)


def test_a_key_is_not_in_diagnostics_or_traces(serving):
    stub = serving(writes=[f"The key is {KEY}."])
    with SystemOneClient(openai.OpenAI(base_url=stub.url, api_key=KEY), reasoning={}) as client:
        dump = client.system_one(TICKET, ONE, diagnostics=True).model_dump_json()
    assert (KEY in dump, "The key is [key]." in dump) == (False, True)


@pytest.fixture
def provider_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "SAYSO_API_KEY"):
        monkeypatch.setenv(name, f"{KEY}-{name}")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"X-Gateway: {KEY}\nauthorization: Bearer {KEY}")


@pytest.mark.usefixtures("provider_keys")
@pytest.mark.parametrize(
    "where",
    [
        lambda stub: {"base_url": stub.url},
        lambda stub: {"base_url": stub.url, "api": "messages"},
        lambda stub: {"client": openai.OpenAI(base_url=stub.url)},
        lambda stub: {"client": anthropic.Anthropic(base_url=stub.root)},
    ],
)
def test_a_providers_key_goes_to_no_other_url(serving, where):
    stub = serving(stubs.Anthropic, writes=['{"noul": 1}'])
    with SystemOneClient(**where(stub)) as client:
        client.system_one(TICKET, ONE)
        stub.intercept = failing(401, {"error": "who are you?"})
        with pytest.raises(ProviderError, match=r"\$SAYSO_REMOTE_API_KEY|kept back \$\w+_API_KEY"):
            client.system_one(TICKET, ONE)
    assert KEY not in str([each.headers for each in stub.received])


def test_a_providers_key_goes_to_the_url_that_the_environment_pairs_it_with(serving, monkeypatch):
    stub = serving()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", stub.url)
    stub.client().system_one(TICKET, ONE)
    with SystemOneClient(openai.OpenAI(base_url=stub.url)) as client:
        client.system_one(TICKET, ONE)
    assert {each.headers["authorization"] for each in stub.received} == {f"Bearer {KEY}"}


def test_an_admin_key_is_never_sent(serving, monkeypatch):
    stub = serving()
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    with SystemOneClient(openai.OpenAI(base_url=stub.url)) as client, pytest.raises(ProviderError, match="api_key"):
        client.system_one(TICKET, ONE)
    assert stub.received == []


def test_a_redirect_is_not_followed(serving):
    elsewhere = serving()
    stub = serving(intercept=failing(307, "", location=f"{elsewhere.url}/chat/completions"))
    with pytest.raises(ProviderError, match="answered 307"):
        stub.client().system_one(TICKET, ONE)
    assert elsewhere.received == []


def test_a_remote_model_needs_no_torch(serving):
    script = (
        f"import sys, sayso; sayso.SystemOneClient(base_url={serving().url!r}).system_one('Late', {ONE});"
        "assert not {'torch', 'transformers', 'anthropic'} & set(sys.modules)"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
