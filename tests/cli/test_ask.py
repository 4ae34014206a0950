import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sayso import SystemOneResponse
from tests.support.models import probabilities, same_answers
from tests.support.samples import QUESTIONS, TICKET, TRANSCRIPT, URGENT


def response_of(result):
    status, stdout, stderr = result
    assert (status, stderr) == (0, "")
    return SystemOneResponse.model_validate_json(stdout)


def test_every_way_to_ask_gives_the_answers_of_python(sayso, client, tmp_path):
    request = json.dumps({"state": TICKET, "questions": QUESTIONS, "model": "ignored"})
    (tmp_path / "request.json").write_text(request)
    (tmp_path / "questions.json").write_text(json.dumps(QUESTIONS))
    (tmp_path / "wrapped.yaml").write_text(json.dumps({"questions": QUESTIONS}))
    for arguments, stdin in [
        (["--request", "request.json"], ""),
        (["--request", "-"], request),
        ([], request),
        ([TICKET, "--questions", "questions.json"], ""),
        ([TICKET, "--questions", "wrapped.yaml"], ""),
        (["--questions", "questions.json"], f"\ufeff{TICKET}\r\n"),
    ]:
        response = response_of(sayso("ask", "--json", *arguments, stdin=stdin.encode()))
        assert probabilities(response) == same_answers(client.system_one(TICKET, QUESTIONS))


def test_a_request_may_hold_messages_and_examples(sayso, client):
    request = {"messages": TRANSCRIPT, "questions": {"q": URGENT}, "examples": [{"state": "Fire", "answer": True}]}
    response = response_of(sayso("ask", "--json", stdin=json.dumps(request).encode()))
    assert probabilities(response) == same_answers(client.system_one(**request))


def test_quick_flags(sayso):
    flags = [
        "--noul",
        "A?",
        "--noul",
        "B?",
        "--choice",
        "C?",
        "--options",
        "x, y",
        "--score",
        "D?",
        "--levels",
        "lo,hi",
    ]
    answers = response_of(sayso("ask", TICKET, "--json", *flags)).answers
    assert list(answers) == ["choice", "score", "noul", "noul_2"]
    assert list(answers["choice"].probabilities) == ["x", "y"]


def test_people_get_bars_and_their_text_stays_text(sayso):
    status, stdout, _ = sayso(
        "ask", TICKET, "--choice", "?", "--options", "[red]a[/b],\x1b[2Jb:smile:", "--diagnostics"
    )
    assert status == 0
    assert all(part in stdout for part in ["█", "%", "[red]a[/b]", "\\x1b[2Jb:smile:", TICKET, "label mass"])
    assert "\x1b" not in stdout


YAML = """\
reply:
  type: choice
  criteria: {yes: Agrees, no: Café, 007: null, 1: 12:30}
  examples:
    - {state: 2024-01-01, answer: no}
sure:
  type: noul
  criteria: {true: Certain, False: Unsure}
  examples:
    - {state: Of course, answer: yes, probabilities: {true: 0.9}}
    - {state: Hmm, answer: false}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_mean_what_was_typed_however_they_were_saved(sayso, tmp_path, encoding):
    (tmp_path / "q.yaml").write_text(YAML, encoding, newline="\r\n")
    response = response_of(sayso("ask", "x", "-q", "q.yaml", "--json", "--diagnostics"))
    assert list(response.answers["reply"].probabilities) == ["yes", "no", "007", "1"]
    assert all(part in response.diagnostics["reply"][0].prompt for part in ["Café", "12:30", "2024-01-01"])
    request = json.dumps({"state": "😀", "questions": {"q": URGENT}}, indent="\t").encode(encoding)
    assert "😀" in response_of(sayso("ask", "--json", "--diagnostics", stdin=request)).diagnostics["q"][0].prompt


@pytest.mark.parametrize(
    ("arguments", "file", "message"),
    [
        (["x"], b"", "no questions"),
        (["--noul", "A?"], b"", "no text"),
        (["x", "--choice", "A?"], b"", "got 1 --choice and 0 --options"),
        (["x", "--choice", "A?", "--options", "a b"], b"", "--options: got 'a b'"),
        (["x", "--request", "q.json"], b"{}", "got both --request and a text"),
        (["x", "--noul", "A?", "-q", "q.json"], b"{}", "got both --questions and question flags"),
        (["x", "-q", "absent.json"], b"", "cannot read absent.json"),
        (["x", "-q", "q.json"], b'{"a": 1,}', "q.json: line 1, column "),
        (["x", "-q", "q.json"], b'{"a": 1, "a": 2}', "the key 'a' appears twice"),
        (["x", "-q", "q.json"], b"[" * 100_000, "nested too deeply"),
        (["x", "-q", "q.yaml"], b"a: 1\na: 2", "the key 'a' appears twice"),
        (["x", "-q", "q.yaml"], b"a:\n  b: c: d", "q.yaml: line 2, column "),
        (["x", "-q", "q.yaml"], "a: é".encode("cp1252"), "Save it as UTF-8"),
        (["--request", "q.yaml"], b"state: My order #4471", "at ' #4471': this would be dropped as a comment"),
        (["x", "-q", "q.yaml"], b"a: {type: bool}", "questions.a.type: got 'bool'"),
        (["--request", "q.yaml"], b"questions: {a: {type: noul}}", "state: missing"),
        (["--request", "q.yaml"], b"just a text", "the request is 'just a text'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_gets_one_line_before_any_model_is_loaded(sayso, tmp_path, arguments, file, message):
    for name in ("q.json", "q.yaml"):
        (tmp_path / name).write_bytes(file)
    status, stdout, stderr = sayso("ask", *arguments, "--model", str(tmp_path))
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


class EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "reachable"), [("org/mistyped", True), ("org/mistyped", False), ("./no/folder", True)]
)
def test_a_mistyped_model_gets_one_line(name, reachable):
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        if reachable:
            threading.Thread(target=hub.serve_forever, daemon=True).start()
        else:
            hub.server_close()
        finished = subprocess.run(
            [sys.executable, "-m", "sayso", "ask", "x", "--noul", "A?", "--model", name],
            env=os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"},
            capture_output=True,
            text=True,
        )
        if reachable:
            hub.shutdown()
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1)
    assert f"cannot load the model {name!r}" in finished.stderr
    assert "check the spelling" in finished.stderr.lower()


def test_help_loads_no_heavy_library():
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sayso", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "ask" in finished.stdout
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "huggingface_hub", "numpy", "sklearn", "matplotlib"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_full_disk_under_the_output_gets_one_line(words_fit, flags):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "sayso", "ask", "Late", "--fitted", words_fit, *flags]
        finished = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (finished.returncode, finished.stderr.count("\n"), "No space left" in finished.stderr) == (2, 1, True)


def test_an_even_chance_is_a_yes_here_as_everywhere(sayso, serving):
    stub = serving(next_tokens={"": {"A": 0.4, "B": 0.4}})
    assert "noul: yes" in sayso("ask", "Late", "--noul", "Urgent?", "--base-url", stub.url)[1]
