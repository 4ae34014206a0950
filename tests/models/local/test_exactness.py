"""Real models of two families against a plain, uncached pass over the same token ids."""

from random import Random

import pytest

from sayso import SystemOneClient
from tests.support.models import (
    GRANITE,
    SMOL,
    assert_answers_follow_readings,
    assert_matches_plain_pass,
    probabilities,
    same_answers,
)
from tests.support.samples import QUESTIONS, TICKET, URGENT, random_questions, random_state, random_text


def check_random_request(model, client, random, with_examples):
    questions, context = random_questions(random, with_examples), random_state(random)

    def ask():
        response = client.system_one(questions=questions, diagnostics=True, **context)
        assert_matches_plain_pass(model, response)
        if client.settings.prompt != "v1":
            assert_answers_follow_readings(response)
        return response

    cold = ask()
    warm = ask()
    assert cold.usage.cached_tokens < warm.usage.cached_tokens == warm.usage.input_tokens

    trie = client.model.runtime.engine.scheduler.trie
    limit, trie.max_bytes = trie.max_bytes, 0
    client.system_one(questions=questions, **context)
    trie.max_bytes = limit
    # The same prefix with another ending comes first, so that this one resumes from the middle of a cached run.
    other = client.system_one(random_text(random, 6), dict([*questions.items()][:1]))
    assert other.usage.cached_tokens == 0
    assert 0 < ask().usage.cached_tokens < cold.usage.input_tokens


@pytest.mark.parametrize("prompt", ["state_first", "state_last", pytest.param("v1", marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", [SMOL, pytest.param(GRANITE, marks=pytest.mark.slow)])
def test_real_models_cold_warm_after_eviction_and_in_company(model, prompt):
    random = Random(f"{model} {prompt}")
    with SystemOneClient(model=model, prompt=prompt, device="cpu", precision="float32") as client:
        assert client.model.runtime.engine.scheduler.runner.packs
        for _ in range(1 if prompt == "v1" else 2):
            check_random_request(model, client, random, with_examples=prompt != "v1")
        states = [random_text(random, 10) for _ in range(3)]
        for response in client.system_one_many(states, {"q": URGENT}, diagnostics=True):
            assert_matches_plain_pass(model, response)


@pytest.mark.parametrize("seed", range(12))
def test_many_more_requests_on_a_tiny_model(tiny, seed):
    random = Random(seed)
    prompt = ["state_first", "state_last", "v1"][seed % 3]
    with SystemOneClient(model=tiny, prompt=prompt, device="cpu", step_tokens=random.choice([7, 50, 600])) as client:
        for _ in range(4):
            check_random_request(tiny, client, random, with_examples=prompt != "v1")


def test_a_row_alone_and_among_fifteen_others():
    states = [random_text(Random(seed), 12) for seed in range(16)]
    with SystemOneClient(model=SMOL, device="cpu", cache_bytes=0) as client:
        alone = client.system_one(states[7], QUESTIONS)
        assert probabilities(list(client.system_one_many(states, QUESTIONS))[7]) == same_answers(alone)


def test_a_short_and_a_long_question_on_one_state(smol):
    questions = {"short": URGENT, "long": {"type": "noul", "instructions": "Is it really so very urgent? " * 28}}
    assert_matches_plain_pass(SMOL, smol.system_one(TICKET, questions, diagnostics=True))
