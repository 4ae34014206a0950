import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pandas as pd
import polars as pl
import pytest

from sayso import InvalidRequestError, ProviderError, SystemOneClient, evaluate, label, label_frame
from sayso.data.tables.formats import open_table
from tests.support.labelling import STATES, computed, noul_reply, read_csv, write_states
from tests.support.models import save_tiny_model
from tests.support.servers import wait_for
from tests.support.stub_servers import Reject
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets


def asked(stub):
    return [state for body in stub.calls for state in STATES[:100] if state in str(body)]


@pytest.fixture
def data(tmp_path):
    return write_states(tmp_path / "in.csv", STATES[:6])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


def test_each_row_gets_the_answers_that_the_client_gives(tiny, client, data, out):
    result = label(data, QUESTIONS, out, model=tiny, probabilities=True)
    rows = read_csv(out)
    assert [(row["id"], row["state"]) for row in rows] == [(f"00{n}", STATES[n]) for n in range(6)]
    for row, response in zip(rows, client.system_one_many(STATES[:6], QUESTIONS), strict=True):
        team, mood, money = response.answers.values()
        level = mood.legend[max(mood.probabilities, key=mood.probabilities.get)]
        assert [row[key] for key in QUESTIONS] == [team.choice, level, str(money.noul > 0.5).lower()]
        numbers = {"team_confidence": team.confidence, "team_p_shipping": team.probabilities["shipping"]}
        numbers |= {"mood_score": mood.score, "mood_p_Calm": mood.probabilities[0], "money_p_true": money.noul}
        assert {name: float(row[name]) for name in numbers} == pytest.approx(numbers, abs=2e-4)
        assert (row["answered_by"], row["error"]) == (tiny, "")
    assert sum(result.questions["team"].answers.values()) == result.answered == 6


@pytest.mark.parametrize("suffix", ["tsv", "xlsx", "jsonl", "parquet"])
def test_every_format_goes_in_and_comes_out(words_fit, data, tmp_path, suffix):
    label(data, None, first := tmp_path / f"first.{suffix}", fitted=words_fit)
    again = label(first, None, second := tmp_path / f"second.{suffix}", fitted=words_fit, limit=5)
    with open_table(second) as table:
        rows = [dict(zip(table.columns, row.cells, strict=True)) for row in table.rows()][:5]
    expected = [(f"00{n}", *[row["labels"]["team"]] * 2) for n, row in enumerate(tickets(3000, seed=1)[:5])]
    assert [(row["id"], row["team"], row["sayso_team"]) for row in rows] == expected
    assert (again.rows, computed(again), again.questions["team"].column) == (5, 0, "sayso_team")


def test_questions_that_clash_with_each_other_get_columns_of_their_own(serving, data, out):
    label(data, {"error": MONEY, "a": MONEY, "a_confidence": MONEY}, out, base_url=serving().url, limit=1)
    header = out.read_text().splitlines()[0].split(",")
    assert len(set(header)) == len(header) == 10


def test_estimated_probabilities_are_marked(serving, data, out):
    stub = serving(next_tokens={"": {"A": 0.6, "B": 0.3}})
    label(data, {"team": TEAM, "money": MONEY}, out, base_url=stub.url, probabilities=True)
    assert {(row["team_estimated"], row.get("money_estimated")) for row in read_csv(out)} == {("shipping", None)}
    evaluation = evaluate(tickets(2), {"team": TEAM}, base_url=stub.url)
    assert [each.missing_labels for each in evaluation.predictions] == [["shipping"]] * 2


def test_repeats_are_computed_once_and_empty_states_counted(serving, tmp_path, out):
    stub = serving()
    data = write_states(tmp_path / "in.csv", [STATES[0], "", STATES[1], f" {STATES[0]}\n", " "] * 40)
    result = label(data, {"team": TEAM}, out, base_url=stub.url)
    assert sorted(asked(stub)) == sorted(STATES[:2])
    assert (result.rows, result.answered, result.blank, result.distinct_states) == (200, 120, 80, 2)
    assert [bool(row["team"]) for row in read_csv(out)] == [True, False, True, True, False] * 40
    assert "'team' gave the answer 'billing' on every row" in result.notes[0]


def test_a_checkpoint_serves_only_its_own_states_questions_and_model(tmp_path, data, out):
    model = save_tiny_model(tmp_path / "model")

    def run(question=MONEY, limit=2, **options):
        return computed(label(data, {"q": question}, out, model=model, limit=limit, **options))

    assert [run(), run(), run(limit=3), run(fresh=True), run(limit=3)] == [2, 0, 1, 2, 0]
    assert run(MONEY | {"instructions": "Is it late?"}) == run(examples=[{"state": "x", "answer": True}]) == 2
    write_states(data, [STATES[0], "another text"])
    assert run() == 1
    save_tiny_model(tmp_path / "model", initializer_range=0.1)
    assert run() == 2


def test_an_overlong_row_fails_alone(sayso, tmp_path):
    write_states(tmp_path / "in.csv", ["word " * 3000, "short"])
    status, stdout, _ = sayso("label", "in.csv", "--noul", "Urgent?", "-o", "out.csv")
    long, short = read_csv(tmp_path / "out.csv")
    assert (status, long["noul"], short["error"], bool(short["noul"])) == (3, "", "", True)
    assert "the limit is 2048" in long["error"]
    assert "in.csv line 2: " in stdout
    assert "1 failed" in stdout


def test_questions_that_fit_no_row_stop_the_job(tiny, data, out):
    with pytest.raises(InvalidRequestError, match="the limit is 2048"):
        label(data, {"q": MONEY | {"instructions": "word " * 3000}}, out, model=tiny)
    assert not out.exists()


@pytest.mark.parametrize("status", [401, 500])
def test_a_backend_that_goes_down_stops_the_job_resumably(serving, tmp_path, out, status):
    stub, data = serving(), write_states(tmp_path / "in.csv", STATES[:60])

    def fail_later(_):
        if len(stub.calls) > 30:
            raise Reject(status, {"error": {"message": "down"}}, {"x-should-retry": "false"})

    stub.intercept = fail_later
    job = {"data": data, "questions": {"team": TEAM}, "output": out, "base_url": stub.url}
    with pytest.raises(ProviderError, match="down"):
        label(**job)
    assert not out.exists()
    calls = len(stub.received)
    so_far = label(**job, partial=True)
    assert (so_far.failed, so_far.answered + so_far.pending, len(stub.received)) == (0, 60, calls)
    assert 10 < so_far.answered <= 30
    assert [row["error"] for row in read_csv(out)].count("not answered yet") == so_far.pending
    stub.intercept = lambda _: None
    assert computed(label(**job)) == so_far.pending


def test_a_text_that_a_server_refuses_fails_alone_and_is_tried_again(serving, data, out):
    def refuse_one(received):
        if STATES[3] in str(received.body):
            raise Reject(400, {"error": {"message": "filtered"}})

    stub = serving(intercept=refuse_one)
    assert label(data, {"team": TEAM}, out, base_url=stub.url).failed == 1
    assert ["filtered" in row["error"] for row in read_csv(out)] == [n == 3 for n in range(6)]
    stub.intercept = lambda _: None
    again = label(data, {"team": TEAM}, out, base_url=stub.url)
    assert (again.failed, computed(again)) == (0, 1)


def test_a_slow_row_does_not_keep_finished_ones_from_the_checkpoint(serving, tmp_path, out):
    gate, data = threading.Event(), write_states(tmp_path / "in.csv", STATES[:40])
    stub = serving(intercept=lambda received: (STATES[0] not in str(received.body) or gate.wait(60)) and None)
    job, seen = {"data": data, "questions": {"team": TEAM}, "output": out, "base_url": stub.url}, []

    def export_meanwhile(_, done, total):
        if done == 39:
            seen.append(label(**job, partial=True).answered)
            gate.set()

    assert (label(**job, on_progress=export_meanwhile).answered, seen) == (40, [39])


def kept(store):
    try:
        with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM results").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def test_a_job_killed_three_times_gives_what_an_uninterrupted_one_does(serving, tmp_path, out):
    """The server's pace, and not this machine's, keeps the job from finishing before it is killed."""
    states, draw, store = STATES[:120], random.Random(0), tmp_path / "store"
    data = write_states(tmp_path / "in.csv", [*states[:50], "bad row", *states[50:]])
    stub, allowance = serving(), threading.Semaphore(0)

    def answer(received):
        if "bad row" in (text := str(received.body["messages"])):
            raise Reject(400, {"error": {"message": "This exceeds the maximum context length."}})
        allowance.acquire(timeout=60)
        return noul_reply(next((index for index, state in enumerate(states) if state in text), 0) / 15)

    stub.intercept = answer
    command = [sys.executable, "-m", "sayso", "label", data, "--noul", MONEY["instructions"], "-o", out]
    for ending in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        allowance, before = threading.Semaphore(more := draw.randint(5, 30)), kept(store)
        with subprocess.Popen([*command, "--base-url", stub.url, "--store", store], stderr=subprocess.PIPE) as job:
            wait_for(lambda: kept(store) >= before + more or job.poll())  # noqa: B023
            time.sleep(draw.random() / 10)
            job.send_signal(ending)
            allowance.release(1000)
            assert (b"the same command carries on" in job.stderr.read()) == (ending == signal.SIGINT)
        assert job.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[ending]
        assert not out.exists()
    finished = kept(store)
    resumed = label(data, {"noul": MONEY}, out, base_url=stub.url, store=store)
    whole = label(data, {"noul": MONEY}, tmp_path / "whole.csv", base_url=stub.url)
    assert out.read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert (computed(whole), resumed.failed) == (121, 1)
    assert computed(resumed) <= 121 - finished + 2 < 110


def test_a_full_disk_stops_the_job_resumably(words_fit, tmp_path, out):
    data = write_states(tmp_path / "in.csv", STATES)
    first = label(data, None, tmp_path / "first.csv", fitted=words_fit, limit=100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(InvalidRequestError, match=r"cannot keep results .* Make room"):
            label(data, None, out, fitted=words_fit)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not out.exists()
    assert 0 < computed(label(data, None, out, fitted=words_fit)) <= len(STATES) - first.rows
    assert [row["team"] for row in read_csv(out)] == [row["labels"]["team"] for row in tickets(3000, seed=1)]


def test_a_pipe_carries_only_the_table(sayso, words_fit):
    piped = f"Body;n\n{STATES[0]};1\n".encode("utf-16")
    status, stdout, stderr = sayso("label", "-", "--state", "body", "--fitted", str(words_fit), stdin=piped)
    assert (status, [len(line.split(";")) for line in stdout.splitlines()]) == (0, [11, 11])
    assert "Wrote 1 row" in stderr
    piped = json.dumps({"messages": [{"role": "user", "content": "my parcel is late"}]}).encode()
    assert json.loads(sayso("label", "-", "--fitted", str(words_fit), stdin=piped)[1])["team"] == "shipping"


def test_the_command_takes_quick_flags_and_gives_json(sayso, data):
    flags = ["--choice", "Which?", "--options", "=a,=b", "--state", "state", "--state", "ID", "--limit", "2"]
    status, stdout, stderr = sayso("label", "in.csv", *flags, "-o", "out.csv", "--json")
    assert (status, json.loads(stdout)["answered"], "labelling: 2/2" in stderr) == (0, 2, True)
    assert {row["choice"] for row in read_csv(data.with_name("out.csv"))} <= {"'=a", "'=b"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o ./in.csv", "would overwrite in.csv"),
        ("-o link.csv", "would overwrite in.csv"),
        ("-o q.json --format csv", "would overwrite q.json"),
        ("-o out.csv --store in.csv", "would overwrite in.csv"),
        ("-o out.csv --review out.csv", "would overwrite out.csv"),
        ("-o out.doc", "End it in .csv"),
        ("-o absent/out.csv", "folder that exists"),
        ("--state text", "Its columns are 'id', 'state'"),
        ("--sheet May", "not a workbook"),
        ("--json", "Add -o FILE"),
        ("--noul Urgent?", "Give only one"),
        ("--sample 100", "--sample needs --agreement"),
        ("--agreement 95", "agreement: got 95"),
        ("--ray local", "HOST:PORT"),
        ("--ray-gpus 1", "--ray-gpus needs --ray"),
        ("--partial --fresh", "only writes what is finished"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_loaded(sayso, data, flags, message):
    data.with_name("q.json").write_text(json.dumps(QUESTIONS))
    os.link(data, data.with_name("link.csv"))
    before = data.read_bytes()
    status, _, stderr = sayso("label", "in.csv", "-q", "q.json", "--model", "./absent", *flags.split())
    assert (status, stderr.count("\n"), data.read_bytes()) == (2, 1, before)
    assert message in stderr


def test_a_frame_comes_back_as_the_same_kind(words_fit):
    columns = {"Text": [STATES[0], None, STATES[1]], "team": [1, 2, 3]}
    with SystemOneClient(fitted=words_fit) as client:
        first, last = (each.answers["team"].choice for each in client.system_one_many(STATES[:2]))
    before = pd.DataFrame(columns, index=[7, 7, 5])
    after = label_frame(before, state="text", fitted=words_fit)
    assert after[["Text", "team"]].equals(before)
    assert (after["sayso_team"].tolist(), after["sayso_money"].dtype) == ([first, pd.NA, last], "boolean")
    after = label_frame(pl.DataFrame(columns), state="text", fitted=words_fit)
    assert after.select("Text", "team").equals(pl.DataFrame(columns))
    assert (after["sayso_team"].to_list(), after["sayso_money"].dtype) == ([first, None, last], pl.Boolean)
    assert label_frame(pd.DataFrame([[0, STATES[0]]]), state=1, fitted=words_fit)["team"].tolist() == [first]
    with pytest.warns(UserWarning, match="1 of 2 rows failed"):
        label_frame(pl.DataFrame({"text": ["a " * 50, "b"]}), fitted=words_fit, max_prompt_tokens=20)
    with pytest.raises(InvalidRequestError, match="pandas or polars"):
        label_frame(pl.LazyFrame(columns), fitted=words_fit)
