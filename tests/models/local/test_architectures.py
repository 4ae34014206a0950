"""Tiny random-weight models from the real config classes, on prompts far longer than their windows."""

import pytest
import torch

from sayso import SystemOneClient
from sayso.models.local.pytorch import architectures
from sayso.models.local.pytorch.architectures import PACKED_MODEL_TYPES
from tests.support.models import WINDOW, assert_matches_plain_pass, probabilities
from tests.support.samples import QUESTIONS, TICKET

MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
SWITCHED_ON = {"use_sliding_window": True}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SCALED = {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.5}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16, "shared_intermediate_size": 32}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}

PACKED = {
    "gemma": {},
    "gemma2": MIXED | {"attn_logit_softcapping": 0.2, "final_logit_softcapping": 2.0},
    "gemma3_text": MIXED | {"final_logit_softcapping": 2.0},
    "gpt_oss": MIXED | EXPERTS,
    "granite": SCALED,
    "granitemoe": SCALED | EXPERTS,
    "granitemoehybrid": SCALED | EXPERTS | MAMBA | {"layer_types": ["attention"] * 2},
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": WINDOW},
    "mixtral": EXPERTS | {"sliding_window": WINDOW},
    "olmo2": {},
    "phi3": {"sliding_window": WINDOW},
    "qwen2": MIXED | SWITCHED_ON,
    "qwen3": MIXED | SWITCHED_ON,
    "qwen3_moe": QWEN_EXPERTS | SWITCHED_ON | {"sliding_window": WINDOW},
    "smollm3": MIXED | SWITCHED_ON | {"no_rope_layers": [0, 1]},
}
RECURRENT = {
    "granitemoehybrid": SCALED | EXPERTS | MAMBA | {"layer_types": ["mamba", "attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": DELTA_NET,
}
UNLISTED = {
    "cohere": {"logit_scale": 0.5},
    "gpt2": {},
    "llama4_text": EXPERTS | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 32},
    "phimoe": EXPERTS | {"sliding_window": WINDOW},
    "qwen2_moe": QWEN_EXPERTS | MIXED | SWITCHED_ON | {"shared_expert_intermediate_size": 16},
}


def runner(client):
    return client.model.runtime.engine.scheduler.runner


def check_against_plain_pass(model, client):
    """Returns the last response, whose state starts like those before it."""
    for response in client.system_one_many([TICKET, "Late parcel"], QUESTIONS, diagnostics=True):
        assert_matches_plain_pass(model, response)
    for ending in [" Thanks.", " Now!"]:
        response = client.system_one(TICKET + ending, QUESTIONS, diagnostics=True)
        assert_matches_plain_pass(model, response)
    return response


@pytest.mark.parametrize("model_type", sorted(PACKED_MODEL_TYPES))
def test_every_listed_architecture_packs_exactly_and_is_close_in_int8(make_tiny, model_type):
    model = make_tiny(model_type, **PACKED[model_type])
    with SystemOneClient(model=model, device="cpu", step_tokens=45) as client:
        assert runner(client).packs
        assert check_against_plain_pass(model, client).usage.cached_tokens > 2 * WINDOW
        exact = probabilities(client.system_one(TICKET, QUESTIONS))
    with SystemOneClient(model=model, precision="int8", step_tokens=45) as client:
        rounded = probabilities(client.system_one(TICKET, QUESTIONS))
    assert 0 < max(abs(rounded[key] - exact[key]) for key in exact) < 0.05


@pytest.mark.parametrize(("model_type", "config"), [*RECURRENT.items(), *UNLISTED.items()], ids=lambda x: str(x)[:16])
def test_the_snapshot_path_is_exact_and_reuses_prefixes(make_tiny, monkeypatch, model_type, config):
    monkeypatch.setattr(architectures, "HYBRID_MODEL_TYPES", ())  # As on a GPU.
    model = make_tiny(model_type, **config)
    with SystemOneClient(model=model, device="cpu", step_tokens=20) as client:
        assert not runner(client).packs
        assert check_against_plain_pass(model, client).usage.cached_tokens > WINDOW


def test_a_model_that_cannot_resume_is_not_cached(make_tiny, monkeypatch):
    from transformers import GPT2Model

    forward = GPT2Model.forward
    monkeypatch.setattr(GPT2Model, "forward", lambda *args, **kwargs: forward(*args, **kwargs | {"cache": None}))
    model = make_tiny("gpt2")
    assert check_against_plain_pass(model, SystemOneClient(model=model, device="cpu")).usage.cached_tokens == 0


@pytest.mark.parametrize(("model_type", "packs"), [("qwen3_5_text", True), ("lfm2", False)])
def test_a_recurrent_model_computes_a_long_state_once(make_tiny, monkeypatch, model_type, packs):
    monkeypatch.setattr(architectures, "can_pack", lambda *_: packs)
    client = SystemOneClient(model=make_tiny(model_type, **RECURRENT[model_type]), device="cpu")
    fed, run = [], runner(client).run
    runner(client).run = lambda nodes, stop: fed.append(sum(len(node.tokens) for node in nodes)) or run(nodes, stop)
    questions = {str(number): {"type": "noul", "instructions": f"{number} items?"} for number in range(10)}
    usage = client.system_one("word " * 300, questions).usage
    assert sum(fed) == usage.input_tokens - usage.cached_tokens < 500
    assert len(fed) == 2 if packs else len(fed) > len(questions)
    fed.clear()
    usage = client.system_one("word " * 300, {"new": {"type": "noul", "instructions": "Late?"}}).usage
    assert sum(fed) == usage.input_tokens - usage.cached_tokens < 20


@pytest.mark.parametrize("model_type", ["phi3", "cohere"])
def test_longrope_runs_uncached_past_its_switch_point(make_tiny, model_type):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 10000.0}
    switch = {"original_max_position_embeddings": 128}
    model = make_tiny(model_type, rope_parameters=rope | switch, **switch)
    with SystemOneClient(model=model, device="cpu") as client:
        states = [TICKET, TICKET * 20, TICKET + " Thanks.", TICKET * 20 + " Thanks."]
        responses = list(client.system_one_many(states, QUESTIONS, diagnostics=True))
    for response in responses:
        assert_matches_plain_pass(model, response)
    assert [response.usage.cached_tokens > 0 for response in responses[2:]] == [True, False]
    if model_type in PACKED_MODEL_TYPES:
        with SystemOneClient(model=model, precision="int8") as client:
            for rounded, exact in zip(client.system_one_many(states, QUESTIONS), responses, strict=True):
                assert probabilities(rounded) == pytest.approx(probabilities(exact), abs=0.05)


@pytest.mark.parametrize("stored", [torch.float32, torch.float16])
def test_weights_of_any_stored_type_give_float32_results(make_tiny, stored):
    model = make_tiny(stored=stored)
    check_against_plain_pass(model, SystemOneClient(model=model, device="cpu"))


def test_bfloat16_is_close_but_not_the_default(tiny, client):
    half = probabilities(SystemOneClient(model=tiny, device="cpu", precision="bfloat16").system_one(TICKET, QUESTIONS))
    full = probabilities(client.system_one(TICKET, QUESTIONS))
    assert half == pytest.approx(full, abs=0.05)
    assert half != pytest.approx(full, abs=1e-5)
