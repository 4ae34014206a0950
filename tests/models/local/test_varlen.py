"""The layout of a step for a CUDA card, checked on the CPU with plain attention in the place of the card's kernel."""

from itertools import pairwise
from random import Random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from sayso import SystemOneClient
from sayso.models.local.pytorch import architectures, loading
from sayso.models.local.pytorch.cuda import varlen
from tests.models.local.test_architectures import PACKED
from tests.support.models import assert_matches_plain_pass
from tests.support.samples import random_questions, random_text


def chain_by_chain(queries, keys_values, call, scaling=None, sliding_window=None, **_):
    outputs = []
    for rows, slots in zip(pairwise(call.query_boundaries), pairwise(call.key_boundaries), strict=True):
        query, (key, value) = queries[slice(*rows)].transpose(0, 1), keys_values[slice(*slots)].permute(1, 2, 0, 3)
        key_at = torch.arange(key.shape[1])
        distance = key_at[-query.shape[1] :, None] - key_at
        visible = (distance >= 0) & (distance < (sliding_window or len(key_at)))
        outputs.append(scaled_dot_product_attention(query, key, value, visible, scale=scaling, enable_gqa=True))
    return torch.cat(outputs, dim=1).transpose(0, 1)


@pytest.mark.parametrize("step_tokens", [7, 600])
def test_each_chain_is_given_the_keys_of_its_own_path(make_tiny, monkeypatch, step_tokens):
    monkeypatch.setattr(loading, "has_flash_attention", lambda *_: True)
    monkeypatch.setattr(architectures, "can_capture", lambda _: False)
    monkeypatch.setattr(varlen, "_flash_attention", chain_by_chain)
    monkeypatch.setattr(varlen, "_MOST_KEYS_IN_A_CALL", 300)
    model, random = make_tiny("qwen3", **PACKED["qwen3"]), Random(0)
    with SystemOneClient(model=model, device="cpu", step_tokens=step_tokens) as client:
        for _ in range(3):
            states, questions = [random_text(random, 10) for _ in range(3)], random_questions(random, False)
            for response in client.system_one_many(states, questions, diagnostics=True):
                assert_matches_plain_pass(model, response)
