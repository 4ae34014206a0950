"""Who may ask, how much they may send, and what reaches the log."""

import gc
import gzip
import json
import logging
import socket
import tracemalloc
from compression import zstd
from unittest.mock import patch

import pytest

from sayso import InvalidRequestError
from sayso.server.access import KEY_VARIABLE, Access
from sayso.server.bodies import parse_body
from sayso.server.errors import HttpError
from sayso.server.limits import Limits
from sayso.server.running import Server
from tests.support.samples import URGENT
from tests.support.servers import KEY, REQUEST, ROUTES, sayso_server, scheduler_of, status_on, wait_for

COMPRESSORS = {"gzip": gzip.compress, "zstd": zstd.compress}
SMALL = {"max_body_bytes": 20_000, "max_expanded_bytes": 40_000, "max_json_depth": 8, "max_json_values": 2000}


@pytest.fixture(scope="module")
def http(tiny):
    with sayso_server(tiny, allowed_hosts=["Sayso.test"], **SMALL) as http:
        yield http


@pytest.fixture(scope="module")
def keyed(tiny):
    with sayso_server(tiny, key=f"older-key, {KEY}") as http:
        yield http


def padded(size):
    return json.dumps(REQUEST).encode().ljust(size)


def assert_too_large(response, flag):
    assert response.status_code == 413
    assert flag in response.json()["detail"]["message"]


@pytest.mark.parametrize("route", [*ROUTES, "/v1/models", "/metrics"])
def test_a_key_guards_every_route_that_tells_anything(keyed, route):
    def status(*authorization):
        headers = [(b"Authorization", value.encode()) for value in authorization]
        return keyed.request(
            "POST" if route in ROUTES else "GET", route, json=ROUTES.get(route), headers=headers
        ).status_code

    assert status(f"Bearer {KEY}") == status("bearer older-key") == 200
    wrong = ["Bearer", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", f"Basic {KEY}", KEY, "Bearer ключ"]
    assert {status(), *map(status, wrong)} == {401}


def test_health_and_the_pages_need_no_key(keyed):
    assert keyed.get("/health").json() == {"status": "ready"}
    assert keyed.head("/health").status_code == 200
    assert {keyed.get(path).status_code for path in ("/", "/playground/main.js", "/docs", "/openapi.json")} == {200}


@pytest.mark.parametrize("value", ["", " ", "one,", "two words"])
def test_a_key_that_failed_to_arrive_does_not_leave_the_server_open(monkeypatch, value):
    monkeypatch.setenv(KEY_VARIABLE, value)
    with pytest.raises(InvalidRequestError, match=f"{KEY_VARIABLE} holds a key that is empty"):
        Server(None, port=0)


@pytest.mark.parametrize(("key", "allow_keyless"), [(KEY, False), (None, True), (None, False)])
def test_listening_beyond_loopback_needs_a_key_or_the_flag(monkeypatch, key, allow_keyless):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    if key:
        monkeypatch.setenv(KEY_VARIABLE, key)
    # The test itself stays on loopback.
    with socket.create_server(("127.0.0.1", 0)) as local, patch("socket.create_server", return_value=local) as listen:
        if key or allow_keyless:
            Server(None, host="0.0.0.0", port=0, allow_keyless=allow_keyless)
            assert listen.call_args.args == (("0.0.0.0", 0),)
        else:
            with pytest.raises(InvalidRequestError, match=f"Set {KEY_VARIABLE}, or add --allow-keyless"):
                Server(None, host="0.0.0.0", port=0)
            listen.assert_not_called()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "sayso.test", "Origin": "https://sayso.test"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.test:8000", "Origin": "http://other.test:8000"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
    ],
)
def test_a_keyless_server_answers_no_other_site(http, headers, status):
    response = http.post("/v1/systemone", json=REQUEST, headers=headers)
    assert response.status_code == http.get("/v1/models", headers=headers).status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_on_a_network_programs_may_use_any_name_but_pages_may_not():
    access = Access([], [], loopback_only=False)
    access.check_origin({"host": "classifier:8000"})
    with pytest.raises(HttpError, match="--allow-host"):
        access.check_origin({"host": "other.test", "origin": "http://other.test"})


def test_no_file_outside_the_playground_is_served(http):
    assert {http.get(f"/playground/{up}app.py").status_code for up in ("%2e%2e/", "..%2f")} == {404}


def test_the_size_of_a_body(http):
    assert http.post("/v1/systemone", content=padded(20_000)).status_code == 200
    assert_too_large(http.post("/v1/systemone", content=padded(20_001)), "--max-body-bytes")
    assert_too_large(http.post("/v1/systemone", content=iter([padded(15_000), b" " * 15_000])), "--max-body-bytes")


def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(http):
    connection, _ = http.start_request(REQUEST | {"state": "a" * 30_000}, withheld=30_000)
    assert status_on(connection) == 413


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_compressed_bodies(http, encoding):
    def post(body):
        return http.post("/v1/systemone", content=body, headers={"Content-Encoding": encoding})

    compress = COMPRESSORS[encoding]
    assert (
        post(compress(padded(40_000))).json()["answers"] == http.post("/v1/systemone", json=REQUEST).json()["answers"]
    )
    assert_too_large(post(compress(padded(40_001))), "--max-expanded-bytes")
    for broken in (padded(0), compress(padded(0))[:-3], compress(padded(0)) + b"more", b""):
        assert f"not one {encoding} stream" in post(broken).json()["detail"][0]["msg"]

    bomb = compress(b" " * 15_000_000)
    tracemalloc.start()
    assert_too_large(post(bomb), "--max-expanded-bytes")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3_000_000


def test_an_unknown_encoding(http):
    assert http.post("/v1/systemone", json=REQUEST, headers={"Content-Encoding": "br"}).status_code == 415


def test_the_depth_and_the_number_of_values_of_the_json(http):
    def post(state):
        return http.post("/v1/systemone", content=f'{{"state": {state}, "questions": {{"q": {{"type": "noul"}}}}}}')

    assert post("[" * 7 + "]" * 7).status_code == 200
    assert post(json.dumps('\\"[{' * 20 + "\\")).status_code == 200
    assert_too_large(post("[" * 8 + "]" * 8), "--max-json-depth")
    assert_too_large(post(json.dumps([0] * 2000)), "--max-json-values")


def test_json_far_too_deep_for_python_is_refused_like_any_other():
    with pytest.raises(HttpError, match="depth, 100,000,"):
        parse_body(b"[" * 100_000, "application/json", Limits())


def test_the_number_of_questions(http):
    response = http.post("/v1/systemone", json=REQUEST | {"questions": {str(n): {"type": "noul"} for n in range(401)}})
    assert response.status_code == 422
    assert "got 401 questions; the limit is 400" in response.text


def test_a_prompt_one_token_too_long_gets_both_counts(http):
    def body(words):
        return {"state": "a" + " a" * words, "questions": {"q": URGENT}}

    room = 2048 - http.ask(body(0)).usage.input_tokens
    assert http.ask(body(room)).usage.input_tokens == 2048
    response = http.post("/v1/systemone", json=body(room + 1))
    detail = response.json()["detail"]
    assert (response.status_code, detail["error_type"]) == (400, "max_tokens_exceeded")
    assert (detail["x_tokens"], detail["x_limit"]) == (2049, 2048)
    assert "2049 tokens, but the limit is 2048" in http.post("/v1/classifier", json=body(room + 1)).text


def test_a_refused_body_is_freed_without_waiting_for_the_garbage_collector(tiny):
    body = REQUEST | {"state": "a" * 1_000_000, "questions": {"q": "no question"}}
    with sayso_server(tiny) as http:
        gc.disable()
        tracemalloc.start()
        try:
            assert {status_on(http.start_request(body)[0]) for _ in range(10)} == {422}
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert kept < 8_000_000


def test_a_stalled_upload_gives_up_its_place(tiny):
    with sayso_server(tiny, max_upload_seconds=0.2, max_queue=1) as http:
        connection, _ = http.start_request(withheld=1)
        assert status_on(connection) == 408
        assert http.ask().answers


@pytest.mark.parametrize(
    ("limit", "flag"), [({"max_queue": 2}, "--max-queue."), ({"max_queue_bytes": 2500}, "-bytes.")]
)
def test_a_full_queue_says_when_to_retry_and_then_recovers(tiny, limit, flag):
    large = REQUEST | {"padding": " " * 700}
    with sayso_server(tiny, **limit) as http:
        held = [http.start_request(large, withheld=1) for _ in range(2)]
        wait_for(lambda: http.metric("sayso_queue_bytes") > 2000)
        for route, body in ROUTES.items():
            response = http.post(route, json=large | body)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
            assert flag in response.text
        assert http.get("/health").status_code == 200
        (finishing, rest), (leaving, _) = held
        leaving.close()
        finishing.sendall(rest)
        assert status_on(finishing) == 200
        wait_for(lambda: http.metric("sayso_queue_requests") == http.metric("sayso_queue_bytes") == 0)
        assert http.ask(REQUEST | {"padding": " " * 5000}).answers


def test_states_and_keys_stay_out_of_the_log_and_the_metrics(keyed, tiny, client, caplog):
    secret, authorised = "card 4111-SECRET", {"Authorization": f"Bearer {KEY}"}
    body = REQUEST | {"state": secret}
    with caplog.at_level(logging.INFO, "sayso.server"):
        with patch.object(scheduler_of(tiny).runner, "run", side_effect=RuntimeError(f"no room for {secret}")):
            fault = keyed.post("/v1/systemone", json=body, headers=authorised)
        with patch("sayso.server.handler.split_by_images", side_effect=KeyError(secret)):
            bug = keyed.post("/v1/systemone", json=body, headers=authorised)
        answered = keyed.post(f"/v1/systemone?key={KEY}", json=body, headers=authorised)
        keyed.post("/v1/systemone", json=body | {"questions": secret}, headers=authorised)
        keyed.post("/v1/systemone", json=body, headers={"Authorization": "Bearer SECRET"})
        keyed.get(f"/{secret}")
    assert (fault.status_code, fault.json()["detail"]["error_type"]) == (500, "backend_error")
    assert (bug.status_code, bug.json()["detail"]["error_type"]) == (500, "internal_error")
    assert answered.json()["answers"]["urgent"]["noul"] == pytest.approx(
        client.system_one(secret, {"q": URGENT}).nouls["q"].noul, abs=1e-4
    )
    assert f"{fault.headers['x-request-id']} failed with RuntimeError" in caplog.text
    assert f"{answered.headers['x-request-id']} /v1/systemone 200" in caplog.text
    recorded = caplog.text + keyed.get("/metrics", headers=authorised).text + bug.text
    assert "SECRET" not in recorded
    assert KEY not in recorded
