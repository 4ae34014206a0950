"""Methods and two-step reasoning on a model in this process."""

import pytest
import torch

from sayso import ReasoningConfig, SystemOneClient
from tests.support.models import SMOL, plain_logits, plain_probabilities, probabilities, tokenizer_of
from tests.support.samples import QUESTIONS, TEAM, TICKET

TWO_STEP = ReasoningConfig(mode="two_step", budget_tokens=6)
EXAMPLES = [{"state": "Login fails", "answer": "technical"}]


def greedy(model, tokens, count):
    written = ()
    while len(written) < count:
        written += (int(torch.argmax(plain_logits(model, (*tokens, *written)))),)
    return written


@pytest.mark.parametrize("method", ["logprobs", "grammar"])
def test_the_label_methods_read_the_same_logits(client, tiny, method):
    with SystemOneClient(model=tiny, method=method) as named:
        response = named.system_one(TICKET, QUESTIONS)
    assert response.method == method
    assert probabilities(response) == pytest.approx(probabilities(client.system_one(TICKET, QUESTIONS)), abs=1e-4)


@pytest.mark.parametrize("model_type", ["llama", "stablelm"], ids=["packed", "snapshot"])
def test_the_analysis_is_what_a_plain_pass_writes(make_tiny, model_type):
    model = make_tiny(model_type)
    with SystemOneClient(model=model, reasoning=TWO_STEP) as client:
        response = client.system_one(TICKET, QUESTIONS, examples={"team": EXAMPLES}, diagnostics=True)
    for key, (analysis, verdict, *_) in response.diagnostics.items():
        assert analysis.reply == tokenizer_of(SMOL).decode(greedy(model, analysis.token_ids, 6))
        assert verdict.prompt.startswith(analysis.prompt + response.reasoning[key])
        shares = torch.tensor(list(verdict.logits.values())).softmax(dim=0).tolist()
        assert shares == pytest.approx(list(plain_probabilities(model, verdict).values()), abs=1e-4)
    assert "Login fails" in response.diagnostics["team"][0].prompt
    assert response.usage.reasoning_tokens == response.usage.output_tokens == 18


def test_a_snapshot_model_computes_each_written_token_once(make_tiny, monkeypatch):
    with SystemOneClient(model=make_tiny("stablelm"), reasoning=TWO_STEP) as client:
        runner, lengths = client.model.runtime.engine.scheduler.runner, []
        assert not runner.packs
        run = runner.run
        monkeypatch.setattr(runner, "run", lambda nodes, stop: lengths.append(len(nodes[0].tokens)) or run(nodes, stop))
        client.system_one(TICKET, {"team": TEAM})
    assert lengths.count(1) == 5


def test_the_analysis_ends_with_the_turn(tiny):
    with SystemOneClient(model=tiny, reasoning=TWO_STEP) as client:
        whole = client.system_one(TICKET, {"team": TEAM}, diagnostics=True).diagnostics["team"][0]
        encoder, written = client.model.runtime.encoder, greedy(tiny, whole.token_ids, 3)
        assert tokenizer_of(SMOL).eos_token_id in encoder.end_tokens
        encoder.end_tokens = {written[-1]}  # Random weights never write the real one.
        response = client.system_one(TICKET, {"team": TEAM})
    assert response.reasoning["team"] == tokenizer_of(SMOL).decode(written[:-1]).strip()
    assert response.usage.reasoning_tokens == 2
