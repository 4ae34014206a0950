"""What `eval`, `fit` and `label` share: answers, a client, and the policy for a bad row."""

import json
import re

import pytest

from sayso import AsyncSystemOneClient, InvalidRequestError, ProviderError, SystemOneClient, evaluate, fit, label
from sayso.models.encoders.batching import EncoderThread
from sayso.models.local.reader import Runtime
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import computed, read_csv, write_states
from tests.support.stub_servers import Reject
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets

ROWS = tickets(20)
LONG = {"state": "word " * 3000, "labels": {"team": "billing"}}


def run_job(name, rows, questions, place, **options):
    if name == "eval":
        return evaluate(rows, questions, **options)
    if name == "fit":
        return fit(rows, questions, place / "out.fit", **{"features": ["readout"]} | options)
    data = write_states(place / "in.csv", [row["state"] for row in rows])
    return label(data, questions, place / "out.csv", **options)


@pytest.mark.parametrize("first", ["eval", "fit", "label"])
def test_an_answer_that_one_command_computed_serves_the_others(first, tmp_path):
    model = Keywords(TICKET_KEYWORDS)
    run_job(first, ROWS, QUESTIONS, tmp_path, model=model)
    assert len(model.asked) == len(ROWS) * len(QUESTIONS)
    for name in ("eval", "fit", "label"):
        run_job(name, ROWS, QUESTIONS, tmp_path, model=model)
    assert len(model.asked) == len(ROWS) * len(QUESTIONS)


def test_a_new_question_costs_only_itself(tmp_path):
    model = Keywords(TICKET_KEYWORDS)
    evaluate(ROWS, {"team": TEAM}, model=model)
    model.asked.clear()
    run_job("label", ROWS, {"money": MONEY, "renamed": TEAM}, tmp_path, model=model)
    assert [key for _, key in model.asked] == ["money"] * len(ROWS)
    assert [row["renamed"] for row in read_csv(tmp_path / "out.csv")] == [row["labels"]["team"] for row in ROWS]


def test_under_v1_an_answer_serves_only_the_same_questions(tiny):
    def resumed(questions):
        return evaluate(ROWS[:2], questions, model=tiny, prompt="v1").resumed_rows

    assert [resumed(QUESTIONS), resumed(QUESTIONS), resumed({"team": TEAM})] == [0, 2, 0]


def test_a_fits_other_questions_reuse_its_base_models_answers(words_fit, tmp_path):
    model, late = Keywords(TICKET_KEYWORDS), {"late": {"type": "noul", "instructions": "Is it late?"}}
    run_job("label", ROWS, late, tmp_path, model=model)
    assert computed(run_job("label", ROWS, late | {"team": TEAM}, tmp_path, fitted=words_fit, model=model)) == len(ROWS)
    assert len(model.asked) == len(ROWS)


def test_all_three_take_an_open_client_and_leave_it_open(client, tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "__init__", None)  # No second copy of the model.
    for name in ("eval", "fit", "label"):
        assert run_job(name, ROWS, QUESTIONS, tmp_path, client=client, store=tmp_path / name).rows == len(ROWS)
    assert client.system_one("Late", QUESTIONS).answers
    with pytest.raises(InvalidRequestError, match="prompt: given beside an open client"):
        evaluate(ROWS, QUESTIONS, client=client, prompt="v1")
    with pytest.raises(InvalidRequestError, match="Give a SystemOneClient"):
        evaluate(ROWS, QUESTIONS, client=AsyncSystemOneClient(model=Keywords({})))


def test_a_fit_keeps_the_examples_of_its_client(tiny, tmp_path):
    examples = {"money": [{"state": "A wrong invoice", "answer": True}]}
    with SystemOneClient(model=tiny, examples=examples) as client:
        run_job("fit", ROWS, {"money": MONEY}, tmp_path, client=client)
    assert (
        json.loads((tmp_path / "out.fit" / "fit.json").read_bytes())["questions"]["money"]["examples"]
        == examples["money"]
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("eval", {}), ("fit", {}), ("fit", {"features": ["words", "hidden"], "max_prompt_tokens": 500})],
)
def test_a_row_that_is_too_long_is_left_out_and_named(name, options, tiny, tmp_path):
    result = run_job(name, [*ROWS[:2], LONG, *ROWS[2:]], {"team": TEAM}, tmp_path, model=tiny, **options)
    assert result.rows == len(ROWS)
    assert re.match(r"1 of 21 rows got no usable answer.* row 3: .*the prompt has", result.notes[0])


def test_a_bad_row_is_named_by_its_line_when_no_other_is_left(tiny, tmp_path):
    (tmp_path / "rows.jsonl").write_text(f"\n\n{json.dumps(LONG)}\n")
    with pytest.raises(InvalidRequestError, match=r"^rows\.jsonl line 3: questions\.team: the prompt has"):
        evaluate(tmp_path / "rows.jsonl", QUESTIONS, model=tiny)


@pytest.mark.parametrize("name", ["eval", "fit", "label"])
def test_a_fault_of_the_server_stops_every_job(name, serving, tmp_path):
    def fail(_):
        raise Reject(500, {"error": {"message": "down"}}, {"x-should-retry": "false"})

    with pytest.raises(ProviderError, match="down"):
        run_job(name, ROWS, {"team": TEAM}, tmp_path, base_url=serving(intercept=fail).url)


def test_a_fit_frees_its_own_language_model_before_it_loads_an_encoder(tiny, tmp_path, monkeypatch):
    events, close, start = [], Runtime.close, EncoderThread.__init__
    monkeypatch.setattr(Runtime, "close", lambda self: events.append("freed") or close(self))
    monkeypatch.setattr(EncoderThread, "__init__", lambda *arguments: events.append("loaded") or start(*arguments))
    run_job("fit", ROWS, {"money": MONEY}, tmp_path, model=tiny, max_error=0.1, embedder=SMALL_EMBEDDER)
    assert events.index("freed") < events.index("loaded")


def test_a_store_that_cannot_be_used_gets_its_own_remedy(tmp_path):
    (tmp_path / "damaged").write_bytes(b"no database" * 100)
    for store, remedy in [("damaged", "Delete it"), ("damaged/inside", "folder that you may write in")]:
        with pytest.raises(InvalidRequestError, match=remedy):
            evaluate(ROWS, QUESTIONS, model=Keywords({}), store=tmp_path / store)
