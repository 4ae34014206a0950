import asyncio
import gc
import itertools
import json
import os
import pkgutil
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
import torch
from safetensors.torch import load_file, save_file

import sayso
from sayso import (
    AsyncSystemOneClient,
    BackendError,
    InvalidQuestionError,
    InvalidRequestError,
    ModelLoadError,
    PromptTooLongError,
    SystemOneClient,
    SystemOneResponse,
)
from sayso.config import Options, Settings
from sayso.models.local.pytorch.devices import pick_device, pick_precision
from tests.support.keywords import Keywords
from tests.support.models import probabilities, same_answers
from tests.support.samples import QUESTIONS, TICKET, URGENT
from tests.support.stub_servers import Reject, Stub

STATES = [f"Order {number} is late" for number in range(80)]


class Blocking:
    """The async client behind the sync one's interface, so that both take the same tests."""

    def __init__(self, client):
        self._client = client

    def system_one(self, *args, **kwargs):
        return asyncio.run(self._client.system_one(*args, **kwargs))

    def system_one_many(self, *args, **kwargs):
        responses = self._client.system_one_many(*args, **kwargs)

        async def take():
            return await anext(responses, None)

        with asyncio.Runner() as runner:
            while response := runner.run(take()):
                yield response


@pytest.fixture(params=["sync", "async"])
def either(request, tiny):
    return SystemOneClient(model=tiny) if request.param == "sync" else Blocking(AsyncSystemOneClient(model=tiny))


def test_the_response_has_the_wire_shape(either, tiny):
    response = either.system_one(TICKET, QUESTIONS)
    wire = json.loads(response.model_dump_json())
    assert wire.keys() == {"model", "answers", "usage"}
    assert wire["model"] == tiny
    assert wire["usage"] == {"input_tokens": response.usage.input_tokens, "output_tokens": 0, "x_cached_tokens": 0}
    assert {key: set(answer) for key, answer in wire["answers"].items()} == {
        "team": {"type", "choice", "confidence", "probabilities"},
        "anger": {"type", "score", "confidence", "legend", "probabilities"},
        "urgent": {"type", "noul"},
    }
    assert wire["answers"]["anger"]["legend"] == {"0": "Very calm", "1": "Annoyed", "2": "Very angry"}
    assert [list(view) for view in (response.choices, response.scores, response.nouls)] == [[key] for key in QUESTIONS]


def test_a_response_with_diagnostics_survives_json(client):
    response = client.system_one(TICKET, QUESTIONS, diagnostics=True)
    assert "x_diagnostics" in json.loads(response.model_dump_json())
    assert SystemOneResponse.model_validate_json(response.model_dump_json()) == response


def test_usage_counts_shared_tokens_once_and_reports_the_cache(either):
    questions = {"a": URGENT, "b": {"type": "noul", "instructions": "Is it late?"}}
    response = either.system_one(TICKET, questions, diagnostics=True)
    prompts = [reading.token_ids for (reading,) in response.diagnostics.values()]
    nodes = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    assert (response.usage.input_tokens, response.usage.cached_tokens) == (len(nodes), 0)
    assert either.system_one(TICKET, questions).usage.cached_tokens == len(nodes)


def test_many_equals_one_at_a_time(either, client):
    for state, response in zip(STATES, either.system_one_many(STATES, QUESTIONS), strict=True):
        assert probabilities(response) == same_answers(client.system_one(state, QUESTIONS))


def test_many_is_lazy(either):
    counter = itertools.count()
    responses = either.system_one_many((f"state {number}" for number in counter), {"q": URGENT})
    assert len(list(itertools.islice(responses, 3))) == 3
    assert next(counter) <= 3 + 256


def test_a_bad_state_raises_in_its_turn_or_is_returned(either):
    states = ["fine", None, "word " * 3000, "fine too"]
    responses = either.system_one_many(states, {"q": URGENT})
    assert next(responses).nouls
    with pytest.raises(InvalidRequestError, match=r"^states\[1\]"):
        next(responses)
    kinds = [type(each) for each in either.system_one_many(states, {"q": URGENT}, return_errors=True)]
    assert kinds == [SystemOneResponse, InvalidRequestError, PromptTooLongError, SystemOneResponse]


def test_many_checks_its_arguments_at_the_call(client):
    with pytest.raises(InvalidRequestError, match="Give a list of states"):
        client.system_one_many("one text", QUESTIONS)
    with pytest.raises(InvalidQuestionError):
        client.system_one_many(STATES, {"q": "Is it?"})


def test_threads_get_the_answers_they_would_get_alone(tiny, client):
    with SystemOneClient(model=tiny, cache_bytes=50_000, step_tokens=64) as shared, ThreadPoolExecutor(16) as pool:
        for state, response in zip(STATES, pool.map(lambda x: shared.system_one(x, QUESTIONS), STATES), strict=True):
            assert probabilities(response) == same_answers(client.system_one(state, QUESTIONS))


def test_cancelling_an_async_call_stops_its_work_and_spares_the_rest(tiny, client):
    async def scenario():
        async with AsyncSystemOneClient(model=tiny, step_tokens=32) as shared:
            runner, entered, gate = shared.model.runtime.engine.scheduler.runner, threading.Event(), threading.Event()
            run = runner.run
            runner.run = lambda *args: (entered.set(), gate.wait(30), run(*args))[-1]
            doomed = asyncio.create_task(shared.system_one("word " * 1500, QUESTIONS))
            await asyncio.to_thread(entered.wait, 30)
            other = asyncio.create_task(shared.system_one(TICKET, QUESTIONS))
            doomed.cancel()
            await asyncio.wait([doomed])
            gate.set()
            return await other, await shared.system_one("word " * 1500, QUESTIONS)

    other, retried = asyncio.run(scenario())
    assert probabilities(other) == same_answers(client.system_one(TICKET, QUESTIONS))
    assert retried.usage.input_tokens - retried.usage.cached_tokens > 1400


def test_async_states(tiny):
    async def states():
        for state in STATES[:3]:
            yield state

    async def collect():
        async with aclosing(AsyncSystemOneClient(model=tiny).system_one_many(states(), QUESTIONS)) as responses:
            return [response async for response in responses]

    assert len(asyncio.run(collect())) == 3


def test_a_finished_answer_does_not_wait_for_the_next_state(tiny):
    async def converse():
        queue, closed = asyncio.Queue(), []

        async def states():
            try:
                while True:
                    yield await queue.get()
            finally:
                closed.append(True)

        async with AsyncSystemOneClient(model=tiny) as client:
            async with aclosing(client.system_one_many(states(), QUESTIONS)) as responses:
                for state in STATES[:3]:
                    queue.put_nowait(state)
                    assert (await asyncio.wait_for(anext(responses), 60)).answers.keys() == QUESTIONS.keys()
            assert (closed, asyncio.all_tasks()) == ([True], {asyncio.current_task()})

    asyncio.run(converse())


def test_an_error_in_the_source_of_states_reaches_the_caller():
    async def states():
        yield "Late"
        raise OSError("the queue is gone")

    async def collect():
        return [each async for each in AsyncSystemOneClient(model=Keywords({})).system_one_many(states(), QUESTIONS)]

    with pytest.raises(OSError, match="the queue is gone"):
        asyncio.run(collect())


@pytest.mark.parametrize("kind", [SystemOneClient, AsyncSystemOneClient])
@pytest.mark.parametrize(
    "failing",
    [
        "sayso.models.fitted.folder.read_folder",
        "sayso.models.encoders.batching.open_encoder",
        "sayso.models.fitted.model.FittedModel.load",
    ],
)
def test_a_fitted_client_that_fails_to_open_leaves_no_thread(words_fit, serving, monkeypatch, kind, failing):
    step = pkgutil.resolve_name(failing)

    def fail_after(*args):
        step(*args)
        raise ModelLoadError("it is damaged")

    monkeypatch.setattr(failing, fail_after)
    url, before = serving().url, set(threading.enumerate())
    with pytest.raises(ModelLoadError) as raised:  # Its traceback keeps the client from being collected.
        kind(fitted=words_fit, base_url=url)
    assert (str(raised.value), set(threading.enumerate()) - before) == ("it is damaged", set())


@pytest.mark.parametrize("closing", [True, False])
def test_a_closed_or_dropped_client_frees_its_model(tiny, closing):
    client = SystemOneClient(model=tiny)
    client.system_one(TICKET, QUESTIONS)
    runner = weakref.ref(client.model.runtime.engine.scheduler.runner)
    if closing:
        client.close()
    else:
        del client
    gc.collect()
    assert runner() is None


def test_the_jev_confidence_changes_no_probability(tiny, client):
    usual = client.system_one(TICKET, QUESTIONS)
    jev = SystemOneClient(model=tiny, confidence="jev").system_one(TICKET, QUESTIONS)
    assert probabilities(jev) == same_answers(usual)
    assert jev.answers["team"].confidence == pytest.approx(2 * usual.answers["team"].confidence - 1, abs=1e-3)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"prompt": "v2"}, "prompt: got 'v2'.*'v1'"),
        ({"device": "tpu"}, "device: got 'tpu'"),
        ({"device": "cuda:99"}, "device: got 'cuda:99'"),
        ({"cache_bytes": -1}, "cache_bytes: got -1"),
        ({"promt": "v1"}, "promt: unknown field. Did you mean 'prompt'"),
    ],
)
def test_a_bad_option_is_named(tiny, option, message):
    with pytest.raises(InvalidRequestError, match=message):
        SystemOneClient(model=tiny, **option)


def test_every_setting_is_a_typed_option():
    assert Options.__annotations__.keys() == {*Settings.model_fields, "client"}


@pytest.mark.parametrize(
    ("gpus", "capability", "mps", "expected"),
    [
        (1, 9, False, ("cuda", "bfloat16")),
        (1, 7, False, ("cuda", "bfloat16")),
        (1, 6, False, ("cuda", "float32")),
        (0, 0, True, ("mps", "bfloat16")),
        (0, 0, False, ("cpu", "float32")),
    ],
)
def test_the_device_and_precision_follow_the_hardware(monkeypatch, gpus, capability, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    device = pick_device("auto")
    assert (device.type, pick_precision(device, suits=lambda _: False)) == expected


def test_damaged_models_are_refused_and_never_answer(make_tiny):
    def damaged(change):
        folder = make_tiny()
        weights = load_file(f"{folder}/model.safetensors")
        save_file(change({name: tensor.clone() for name, tensor in weights.items()}), f"{folder}/model.safetensors")
        return folder

    with pytest.raises(ModelLoadError, match=r"lack the weights.*lm_head"):
        SystemOneClient(model=damaged(lambda weights: {k: v for k, v in weights.items() if "lm_head" not in k}))
    with pytest.raises(ModelLoadError, match="no chat template"):
        SystemOneClient(model=make_tiny(template=""))
    client = SystemOneClient(model=damaged(lambda weights: {k: v * torch.nan for k, v in weights.items()}))
    with pytest.raises(BackendError, match="not all numbers"):
        client.system_one(TICKET, QUESTIONS)


@pytest.mark.parametrize(
    ("status", "headers"),
    [(401, {}), (401, {"x-error-message": "Invalid credentials in Authorization header"}), (403, {})],
)
def test_a_hub_that_refuses_access_gets_advice_to_log_in(serving, tmp_path, status, headers):
    class Hub(Stub):
        def unknown_route(self):
            raise Reject(status, {"error": "refused"}, headers)

    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": serving(Hub).root, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", "sayso", "ask", "Late", "--noul", "Urgent?", "--model", "team/private"]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1)
    assert "hf auth login" in finished.stderr


def test_a_program_exits_with_work_in_flight(tiny):
    program = (
        f"import sayso; client = sayso.SystemOneClient(model={tiny!r}, step_tokens=1)\n"
        f"rest = client.system_one_many(['x'] + [str(n) * 900 for n in range(99)], {{'q': {URGENT}}}); next(rest)"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (finished.returncode, finished.stderr) == (0, b"")


def test_the_public_names():
    promised = {"SystemOneClient", "AsyncSystemOneClient", "Choice", "Score", "Noul", "Example", "SaysoError"}
    assert promised <= {name for name in sayso.__all__ if getattr(sayso, name)} == set(sayso.__all__)
    assert not issubclass(BackendError, InvalidRequestError)
