"""Hybrid models on the packed path, against transformers' own recurrent layers."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from sayso import SystemOneClient
from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import StepAbandonedError
from sayso.models.local.pytorch.architectures import HYBRID_MODEL_TYPES, can_pack
from sayso.models.local.pytorch.recurrent.step import RecurrentStep
from tests.models.local.test_architectures import RECURRENT, runner
from tests.support.models import assert_matches_plain_pass, probabilities
from tests.support.samples import QUESTIONS, TICKET

# No two sizes are alike, and Qwen's values take one strip of a state and a part of another.
SHAPES = {
    "granitemoehybrid": {"mamba_n_groups": 2, "mamba_proj_bias": True, "num_local_experts": 0},
    "lfm2": {"conv_bias": True},
    "qwen3_5_text": {"linear_value_head_dim": 40},
}
STATES = [TICKET, "Late", TICKET + " Thanks."]


@pytest.fixture(scope="module", params=sorted(HYBRID_MODEL_TYPES))
def hybrid(request, make_tiny):
    """New weights would forget within a few tokens, and so hide a wrong state. Their norms would all be alike."""
    config = RECURRENT[request.param] | SHAPES[request.param]
    recurrent, attention = config["layer_types"]
    layers = {"num_hidden_layers": 4, "layer_types": [recurrent, attention, attention, recurrent]}
    # The padding token's embedding is zero. In a prompt, a norm would scale its rounding error up to a whole row.
    model = make_tiny(request.param, **config | layers, pad_token_id=None)
    file = Path(model) / "model.safetensors"
    weights = load_file(file)
    for name, weight in weights.items():
        if name.endswith("A_log"):
            weight = torch.linspace(-6, 0, len(weight)).to(weight.dtype)
        # Qwen3.5's checkpoints have these two in float32.
        weight = weight.float() if name.endswith(("linear_attn.A_log", "linear_attn.norm.weight")) else weight
        weights[name] = weight + 0.2 * torch.randn_like(weight) if weight.dim() == 1 else weight
    save_file(weights, file)
    return model


def test_branches_match_the_plain_pass_cold_and_from_the_cache(hybrid):
    with SystemOneClient(model=hybrid, device="cpu", step_tokens=90) as client:
        assert runner(client).packs
        assert runner(client)._decoder.get_input_embeddings().weight.dtype == torch.bfloat16
        responses = [client.system_one(state, QUESTIONS, diagnostics=True) for state in STATES]
    for response in responses:
        assert_matches_plain_pass(hybrid, response)
    assert responses[-1].usage.cached_tokens > 10


def test_rounding_moves_answers_little_and_int8_is_the_same_in_any_company(hybrid):
    with SystemOneClient(model=hybrid, precision="int8", step_tokens=53, cache_bytes=0) as client:
        assert "CpuLinear" not in str(runner(client)._decoder)
        alone = client.system_one(TICKET, QUESTIONS, diagnostics=True)
        *_, in_company = client.system_one_many(STATES[::-1], QUESTIONS)
    assert probabilities(in_company) == pytest.approx(probabilities(alone), abs=1e-5)
    with SystemOneClient(model=hybrid, device="cpu", precision="bfloat16") as client:
        halved = client.system_one(TICKET, QUESTIONS, diagnostics=True)
    for response in (alone, halved):
        assert_matches_plain_pass(hybrid, response, 0.05)


def test_an_abandoned_step_stops_at_a_recurrent_layer():
    step = RecurrentStep([Node((5, 6))], abandoned=lambda: True)
    with pytest.raises(StepAbandonedError):
        step.convolve(0, torch.ones(2, 8), torch.ones(3, 8), torch.ones(8), has_silu=False)


def test_a_hybrid_is_packed_only_where_the_kernels_fit():
    assert can_pack(AutoConfig.for_model("qwen3_5"), "cpu")
    assert not can_pack(AutoConfig.for_model("qwen3_5"), "cuda")
    assert not can_pack(AutoConfig.for_model("qwen3_5_text", hidden_act="gelu"), "cpu")
    assert not can_pack(AutoConfig.for_model("qwen3_next"), "cpu")
