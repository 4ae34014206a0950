"""The limit on a request's total work, and work whose caller has left."""

import asyncio
import threading
from unittest.mock import patch

import pytest

from sayso import AsyncSystemOneClient, InvalidRequestError, SystemOneClient, fit
from sayso.core import question_set, questions
from sayso.lm.prompts import formats
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import Keywords
from tests.support.servers import sayso_server, shared_client, wait_for
from tests.support.tickets import QUESTIONS, tickets


def nouls(count, instructions="Is it late?"):
    return {f"q{number}": {"type": "noul", "instructions": f"{number}. {instructions}"} for number in range(count)}


def choices(count, options):
    return {
        f"q{number}": {"type": "choice", "criteria": {f"topic {number} {each}": None for each in range(options)}}
        for number in range(count)
    }


def examples(count, state="It is late", answer="A"):
    return [{"state": state, "answer": answer}] * count


TOO_MUCH = {
    "many examples": {"questions": nouls(400), "examples": examples(40_000)},
    "one large example": {"questions": nouls(400), "examples": examples(1, "word " * 100_000)},
    "a question that each example repeats": {"questions": nouls(1, "word " * 20_000), "examples": examples(1000)},
    "many options": {"questions": choices(400, 255)},
    "a large state": {"questions": nouls(400), "state": "word " * 100_000},
    "many turns": {"questions": nouls(400), "state": [{"role": "user", "content": "a"}] * 5000},
}
USUAL = {
    "a long document": {"questions": nouls(400), "state": "word " * 20_000},
    "examples for every question": {"questions": nouls(400), "examples": examples(64, "word " * 60)},
    "a few long lists": {"questions": choices(40, 255)},
    "many short lists": {"questions": choices(400, 50)},
    "an example for every option": {"questions": choices(1, 255), "examples": examples(1000, answer="AA")},
}


@pytest.fixture(scope="module")
def http(tiny):
    with sayso_server(tiny) as http:
        yield http


@pytest.mark.parametrize("body", TOO_MUCH.values(), ids=TOO_MUCH)
def test_too_much_work_is_refused_before_any_of_it(http, tiny, body):
    with patch.object(shared_client(tiny).model, "prepare") as prepare:
        response = http.post("/v1/systemone", json={"state": "Late"} | body)
    assert (response.status_code, prepare.called) == (422, False)
    assert "the limit is 50,000,000" in response.text


def test_examples_are_counted_before_they_are_checked_against_each_question():
    with patch.object(question_set, "demonstrations") as check, pytest.raises(InvalidRequestError, match="too much"):
        SystemOneClient(model=Keywords({}), examples=examples(1000)).system_one("Late", nouls(400))
    assert not check.called


@pytest.mark.parametrize("body", USUAL.values(), ids=USUAL)
def test_a_large_request_of_a_usual_kind_is_answered(body):
    response = SystemOneClient(model=Keywords({})).system_one(**{"state": "Late"} | body)
    assert response.answers.keys() == body["questions"].keys()


def test_the_limit_can_be_set_and_ends_only_the_state_that_passes_it():
    client = SystemOneClient(model=Keywords({}), max_request_chars=10_000)
    failed, answered = client.system_one_many(["word " * 1000, "Late"], nouls(2), return_errors=True)
    assert "raise max_request_chars" in str(failed)
    assert len(answered.answers) == 2


def test_prompt_v1_counts_every_question_in_every_prompt():
    long_questions = nouls(400, "word " * 100)
    assert SystemOneClient(model=Keywords({})).system_one("Late", long_questions).answers
    with pytest.raises(InvalidRequestError, match="too much work"):
        SystemOneClient(model=Keywords({}), prompt="v1").system_one("Late", long_questions)


class Held:
    """Stands in for a function. Its first call waits to be released, and all its calls are counted."""

    def __init__(self, function):
        self.calls = 0
        self.release = threading.Event()
        self._function = function

    def __call__(self, *args, **kwargs):
        self.calls += 1
        assert self.release.wait(120)
        return self._function(*args, **kwargs)


def embedder_pass(model):
    return shared_client(model).model.runtime.embedder.get(), "_token_states"


@pytest.mark.parametrize(
    ("find_step", "body"),
    [
        (embedder_pass, {"questions": choices(20, 255)}),
        (lambda _: (formats, "render"), {"questions": nouls(50)}),
        (lambda _: (questions, "parse_state"), {"questions": nouls(5), "examples": examples(50)}),
        (lambda _: (questions, "refuse_misspelt_ids"), {"questions": nouls(5), "examples": {"a": [], "b": []}}),
    ],
    ids=["embedding", "rendering", "checking examples", "checking ids"],
)
def test_abandoned_work_keeps_its_place_and_stops_after_the_step_it_is_in(tiny, find_step, body):
    client, started = shared_client(tiny), []
    start = client.start

    def start_and_note(*args):
        started.append(start(*args))
        return started[-1]

    with sayso_server(tiny, max_queue=1) as http, patch.object(client, "start", start_and_note):
        owner, name = find_step(tiny)
        with patch.object(owner, name, held := Held(getattr(owner, name))):
            try:
                connection, _ = http.start_request({"state": "Late"} | body)
                wait_for(lambda: held.calls and started)
                connection.close()
                wait_for(started[0].outcome.cancelled)
                assert http.post("/v1/systemone", json={"state": "Late", "questions": nouls(1)}).status_code == 429
            finally:
                held.release.set()
            wait_for(lambda: http.metric("sayso_requests_total", status="499") == 1)
        assert (held.calls, http.metric("sayso_queue_requests")) == (1, 0)


def test_a_fits_embedder_stops_when_its_caller_has_left(tmp_path):
    fit(tickets(60), QUESTIONS, tmp_path / "fit", features=["embedder"], embedder=SMALL_EMBEDDER)

    async def abandon(client, held):
        call = client.start("word " * 3000, None, None, None, client.new_trace(False))
        await asyncio.to_thread(wait_for, lambda: held.calls)
        call.outcome.cancel()
        held.release.set()
        await client.system_one("Late")

    async def scenario():
        async with AsyncSystemOneClient(fitted=tmp_path / "fit", device="cpu") as client:
            (embedder,) = client.model._encoders.get()._encoders.values()
            with patch.object(embedder, "_token_states", held := Held(embedder._token_states)):
                await abandon(client, held)
            return held.calls

    assert asyncio.run(scenario()) == 2
