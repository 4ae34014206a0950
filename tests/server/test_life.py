"""Starting, sharing the engine between callers, and stopping."""

import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import AsyncSystemOneClient, ModelLoadError
from sayso.server.running import Server
from tests.support.models import probabilities, same_answers
from tests.support.samples import QUESTIONS, URGENT
from tests.support.servers import (
    REQUEST,
    Http,
    accepts,
    running,
    sayso_server,
    scheduler_of,
    serve_command,
    shared_client,
    status_on,
    stepped,
    wait_for,
)


@pytest.fixture(scope="module")
def http(tiny):
    with sayso_server(tiny) as http:
        yield http


def long_request(opening):
    return {"state": opening + " and so on" * 600, "questions": {"q": URGENT}}


def test_concurrent_requests_share_steps(http, tiny, client):
    states = [f"Shared step {number}" for number in range(9)]
    with stepped(tiny) as steps, ThreadPoolExecutor(9) as pool:
        asked = [pool.submit(http.ask, {"state": state, "questions": {"q": URGENT}}) for state in states]
        engine = shared_client(tiny).model.runtime.engine
        wait_for(lambda: steps.tokens and len(engine.scheduler.jobs) + engine._inbox.qsize() == 9)
        assert http.get("/health").status_code == 200
        steps.allow()
    assert len(steps.tokens) <= 2
    for state, response in zip(states, asked, strict=True):
        assert probabilities(response.result()) == same_answers(client.system_one(state, {"q": URGENT}))


def test_a_short_request_overtakes_a_long_one(http, tiny):
    with ThreadPoolExecutor(2) as pool, stepped(tiny) as steps:
        long = pool.submit(http.ask, long_request("Overtaken"))
        wait_for(lambda: steps.tokens)
        short = pool.submit(http.ask, {"state": "Overtaking", "questions": {"q": URGENT}})
        wait_for(shared_client(tiny).model.runtime.engine._inbox.qsize)
        steps.allow(3)
        assert short.result().answers
        assert not long.done()
    assert long.result().usage.input_tokens > 1800


def test_a_caller_who_leaves_costs_no_more_and_a_retry_finds_the_finished_part(http, tiny, client):
    body = long_request("Abandoned")
    with stepped(tiny) as steps:
        connection, _ = http.start_request(body)
        steps.allow(2)
        wait_for(lambda: len(steps.tokens) == 3)
        connection.close()
        wait_for(lambda: http.metric("sayso_requests_total", status="499") == 1)
        steps.allow()
        wait_for(lambda: not scheduler_of(tiny).jobs)
        assert len(steps.tokens) == 3
    retried = http.ask(body)
    assert sum(steps.tokens[:2]) <= retried.usage.cached_tokens < retried.usage.input_tokens / 2
    assert probabilities(retried) == same_answers(client.system_one(**body))


def test_ready_only_after_a_warm_up_that_leaves_nothing_for_a_request_to_load(tiny, monkeypatch):
    may_load = threading.Event()

    def open_client():
        may_load.wait(120)
        return AsyncSystemOneClient(model=tiny, device="cpu")

    with running(Server(open_client, port=0)) as (http, _):
        health, early = http.get("/health"), http.post("/v1/systemone", json=REQUEST)
        may_load.set()
        assert (health.status_code, health.json()) == (503, {"status": "loading"})
        assert (early.status_code, early.headers["retry-after"]) == (503, "1")
        wait_for(lambda: http.get("/health").status_code == 200)
        assert http.get("/health").json() == {"status": "ready", "model": tiny}
        monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", None)
        many = {"type": "choice", "criteria": {f"topic {number}": None for number in range(40)}}
        assert http.ask(REQUEST | {"questions": QUESTIONS | {"many": many}}).choices["many"]


def test_a_server_whose_model_does_not_load_gives_its_port_back(tmp_path):
    server = Server(lambda: AsyncSystemOneClient(model=tmp_path), port=0)
    with pytest.raises(ModelLoadError):
        server.run()
    assert not accepts(Http(server.url))


def test_sigterm_finishes_the_request_in_flight(tiny):
    with serve_command("--model", tiny, "--max-questions", "3", "--max-json-depth", "5") as (process, http):
        wait_for(lambda: http.get("/health").status_code == 200)
        assert (
            "the limit is 3"
            in http.post("/v1/systemone", json=REQUEST | {"questions": QUESTIONS | {"more": URGENT}}).text
        )
        assert http.post("/v1/systemone", json=REQUEST | {"state": [[[[[]]]]]}).status_code == 413
        malformed = {"Content-Type": "multipart/form-data; boundary=b"}
        assert http.post("/v1/systemone", content=b"SECRET", headers=malformed).status_code == 422
        connection, rest = http.start_request(withheld=1)
        wait_for(lambda: http.metric("sayso_queue_requests") == 1)
        process.terminate()
        wait_for(lambda: not accepts(http))
        connection.sendall(rest)
        assert status_on(connection) == 200
        assert process.wait(60) == 0
        announcement, *lines = process.stderr.read().splitlines()
    assert announcement.endswith(f"serving {tiny} at {http.url}")
    assert [re.fullmatch(r"\S+ req_\w+ /v1/systemone (\d+) \d+ ms", line)[1] for line in lines] == [
        "422",
        "413",
        "422",
        "200",
    ]


def test_ctrl_c_while_loading_stops_without_serving(tiny):
    with serve_command("--model", tiny) as (process, http):
        assert http.get("/health").status_code == 503
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_model_that_does_not_load_gives_one_line(tmp_path):
    with serve_command("--model", str(tmp_path)) as (process, _):
        (line,) = process.stderr.read().splitlines()
        assert process.wait(60) == 1
    assert line.startswith(f"sayso: cannot load the model '{tmp_path}'")


def test_a_busy_port_gives_one_line_before_any_model_is_loaded(sayso):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, errors = sayso("serve", "--port", str(port), "--model", "not a model")
    assert status == 2
    assert (
        errors
        == f"sayso: cannot listen on 127.0.0.1:{port}: address already in use. Choose another --port or --host.\n"
    )


def test_help_loads_none_of_the_servers_libraries():
    arguments = [sys.executable, "-X", "importtime", "-m", "sayso", "serve", "--help"]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "--max-queue" in finished.stdout
    assert "typer" in imported
    assert not imported & {"fastapi", "starlette", "uvicorn", "prometheus_client"}
