"""Callers who open a connection, and then keep the server waiting."""

import socket
from contextlib import ExitStack, suppress

import pytest

from sayso import AsyncSystemOneClient
from sayso.server import connections
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.servers import sayso_server, serve_command, status_on, wait_for

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def keyword_server(**limits):
    return sayso_server(AsyncSystemOneClient(model=Keywords(TICKET_KEYWORDS)), **limits)


def read_until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while more := connection.recv(2**16):
            received += more
    return received


def is_closed_after_sending(connection, data):
    try:
        connection.sendall(data)
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("sent", [b"", HEALTH[:9], HEALTH[:-2], HEALTH + HEALTH[:9]])
def test_a_request_that_never_comes_times_out(sent):
    with keyword_server(max_upload_seconds=0.2) as http, http.connect() as connection:
        connection.settimeout(connections.KEEP_ALIVE_SECONDS / 2)
        connection.sendall(sent)
        assert read_until_closed(connection).count(b"200 OK") == sent.count(HEALTH)


@pytest.mark.parametrize(
    "opening",
    [HEALTH[:-2] + b"X-Slow: ", b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n"],
    ids=["headers", "a refused body"],
)
def test_a_byte_now_and_then_does_not_keep_a_connection(opening):
    with keyword_server(max_upload_seconds=0.2) as http, http.connect() as connection:
        connection.sendall(opening)
        wait_for(lambda: is_closed_after_sending(connection, b"x"), seconds=60)


def test_a_caller_who_reads_nothing_times_out():
    with keyword_server(max_upload_seconds=0.2) as http, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((http.base_url.host, http.base_url.port))
        connection.sendall(HEALTH.replace(b"/health", b"/openapi.json") * 1000)
        wait_for(lambda: is_closed_after_sending(connection, b"\n"), seconds=60)


def test_a_connection_between_requests_outlasts_one_that_never_asked():
    with keyword_server(max_upload_seconds=1) as http, http.connect() as kept:
        kept.sendall(HEALTH)
        received = b""
        while not received.endswith(b"}"):
            received += kept.recv(4096)
        with http.connect() as silent:
            assert read_until_closed(silent) == b""
        kept.sendall(HEALTH)
        assert status_on(kept) == 200


def test_idle_connections_make_way_for_callers_and_never_use_up_the_files(words_fit):
    flags = ["--fitted", str(words_fit), "--fitted-only", "--max-upload-seconds", "600"]
    with serve_command(*flags, open_files=256) as (process, http), ExitStack() as stack:
        wait_for(lambda: http.get("/health").status_code == 200)
        asking, rest = http.start_request({"state": "I was charged twice"}, withheld=1)
        wait_for(lambda: http.metric("sayso_queue_requests") == 1)
        idle = [stack.enter_context(http.connect()) for _ in range(600)]
        latest = http.connect()
        latest.sendall(HEALTH)
        assert status_on(latest) == 200
        assert read_until_closed(idle[0]) == b""
        asking.sendall(rest)
        assert status_on(asking) == 200
        process.terminate()
        assert process.wait(60) == 0
        assert len(process.stderr.read().splitlines()) == 2
