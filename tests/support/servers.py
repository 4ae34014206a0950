"""Real servers on loopback, for the tests of the HTTP interface."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from sayso import AsyncSystemOneClient, SystemOneResponse
from sayso.server.access import KEY_VARIABLE
from sayso.server.limits import Limits
from sayso.server.running import Server
from tests.support.samples import QUESTIONS, TICKET

KEY = "key-for-tests"
REQUEST = {"model": "jev-latest", "state": TICKET, "questions": QUESTIONS}
DECISION = {"model": "gpt-6-luna", "input": TICKET, "questions": [{"type": "predicate", "instructions": "Urgent?"}]}
ROUTES = {"/v1/systemone": REQUEST, "/v1/classifier": REQUEST, "/v1/decisions": DECISION}


class _KeptOpen(AsyncSystemOneClient):
    async def aclose(self):
        """The next server gets it too, which saves loading the model and the embedder again."""


@cache
def shared_client(model):
    return _KeptOpen(model=model, device="cpu")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Http(httpx2.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=120, trust_env=False)
        self.url = url

    def ask(self, body=REQUEST, route="/v1/systemone"):
        response = self.post(route, json=body)
        assert response.status_code == 200, response.text
        return SystemOneResponse.model_validate_json(response.content)

    def metric(self, name, **labels):
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def connect(self):
        return socket.create_connection((self.base_url.host, self.base_url.port), timeout=120)

    def start_request(self, body=REQUEST, withheld=0):
        """A connection on which all but the last `withheld` bytes of a request have been sent, and those bytes."""
        data = json.dumps(body).encode()
        whole = b"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
        connection = self.connect()
        connection.sendall(whole[: len(whole) - withheld])
        return connection, whole[len(whole) - withheld :]


def status_on(connection):
    with connection, connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


@contextmanager
def running(server):
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with Http(server.url) as http:
            yield http, thread
    finally:
        server.stop()
        thread.join()


@contextmanager
def sayso_server(client, key=None, allowed_hosts=(), fitted_only=False, **limits):
    """Yields an HTTP client for a ready server. `client` may also be the name of a model."""
    client = shared_client(client) if isinstance(client, str) else client
    environment = {name: value for name, value in (os.environ | {KEY_VARIABLE: key}).items() if value is not None}
    with patch.dict(os.environ, environment, clear=True):
        server = Server(
            lambda: client, port=0, allowed_hosts=allowed_hosts, fitted_only=fitted_only, limits=Limits(**limits)
        )
    with running(server) as (http, thread):
        wait_for(lambda: server.handler.ready or not thread.is_alive())
        yield http


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def accepts(http):
    try:
        http.connect().close()
    except ConnectionError:
        return False
    return True


@contextmanager
def serve_command(*flags, open_files=None):
    """`sayso serve` in a process of its own, once it listens."""
    port = free_port()
    arguments = [sys.executable, "-m", "sayso", "serve", "--port", str(port), "--device", "cpu", *flags]
    if open_files:
        arguments = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh", *arguments]
    with (
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process,
        Http(f"http://127.0.0.1:{port}") as http,
    ):
        try:
            wait_for(lambda: accepts(http) or process.poll() is not None)
            yield process, http
        finally:
            process.kill()


class Steps:
    """Holds the engine before each step until that step is allowed, so that tests need no clock."""

    def __init__(self):
        self.tokens = []
        self._allowed = threading.Semaphore(0)

    def allow(self, count=1000):
        self._allowed.release(count)

    def wait(self, nodes):
        self.tokens.append(sum(len(node.tokens) for node in nodes))
        assert self._allowed.acquire(timeout=120)


def scheduler_of(model):
    return shared_client(model).model.runtime.engine.scheduler


@contextmanager
def stepped(model):
    steps, runner = Steps(), scheduler_of(model).runner
    run = runner.run

    def held(nodes, abandoned):
        steps.wait(nodes)
        return run(nodes, abandoned)

    with patch.object(runner, "run", held):
        try:
            yield steps
        finally:
            steps.allow()
