"""The models that tests run, and the plain transformers pass that every optimisation is held to."""

import math
from functools import lru_cache

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from sayso.models.checkpoints import model_folder

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
WINDOW = 12

TINY_SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "pad_token_id": 2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    # Large enough that attending to a wrong token moves the logits far past the tolerance.
    "initializer_range": 0.2,
}


@lru_cache
def tokenizer_of(name):
    return AutoTokenizer.from_pretrained(model_folder(name))


def save_tiny_model(folder, model_type="llama", *, template=None, stored=torch.bfloat16, tokenizer=None, **config):
    """Random weights from the real config class, with a real tokenizer."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **TINY_SHAPE | config))
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    model.to(stored).save_pretrained(folder)
    (tokenizer or tokenizer_of(SMOL)).save_pretrained(folder)
    if template is not None:
        (folder / "chat_template.jinja").write_text(template)
    return str(folder)


@lru_cache(maxsize=2)
def plain_model(name):
    # Only the eager implementation honours soft caps and attention sinks.
    return AutoModelForCausalLM.from_pretrained(model_folder(name), dtype=torch.float32, attn_implementation="eager")


@lru_cache(maxsize=256)
@torch.inference_mode()
def plain_logits(name, token_ids):
    output = plain_model(name)(input_ids=torch.tensor([token_ids]), use_cache=False, logits_to_keep=1)
    return output.logits[0, -1].double()


def plain_probabilities(name, reading):
    """The chance of each label when the model may only write labels."""
    paths = [tuple(path) for spellings in reading.label_token_ids.values() for path in spellings]

    def chance(path):
        product = 1.0
        for depth in range(len(path) + 1):
            prefix = path[:depth]
            allowed = list({other[depth] for other in paths if other[:depth] == prefix and len(other) > depth})
            if not allowed or (len(allowed) == 1 and prefix not in paths):
                continue
            shares = plain_logits(name, (*reading.token_ids, *prefix)).softmax(dim=0)
            going_on = shares[allowed].sum().item()
            if depth == len(path):
                product *= 1 - going_on
            else:
                product *= shares[path[depth]].item() / (1 if prefix in paths else going_on)
        return product

    return {key: sum(chance(tuple(path)) for path in paths) for key, paths in reading.label_token_ids.items()}


def assert_matches_plain_pass(name, response, tolerance=1e-4):
    """`response` was asked for with diagnostics."""
    assert response.diagnostics
    for readings in response.diagnostics.values():
        for reading in readings:
            total = sum(map(math.exp, reading.logits.values()))
            shares = {key: math.exp(logit) / total for key, logit in reading.logits.items()}
            assert shares == pytest.approx(plain_probabilities(name, reading), abs=tolerance)
            first_tokens = list({path[0] for paths in reading.label_token_ids.values() for path in paths})
            mass = plain_logits(name, tuple(reading.token_ids)).softmax(dim=0)[first_tokens].sum().item()
            assert reading.label_mass == pytest.approx(mass, rel=20 * tolerance)


def assert_answers_follow_readings(response):
    """For a model with no calibration: one reading gives its softmax, and two give a blend of theirs."""
    for key, readings in response.diagnostics.items():
        answer = response.answers[key]
        got = {"true": answer.noul, "false": 1 - answer.noul} if answer.type == "noul" else answer.probabilities
        first, *others = got
        for other in others:
            leads = [reading.logits[str(first)] - reading.logits[str(other)] for reading in readings]
            assert min(leads) - 1e-6 <= math.log(got[first] / got[other]) <= max(leads) + 1e-6


def probabilities(response):
    """Every probability of a response in one flat dict, for comparing with `pytest.approx`."""
    flat = {(key, "yes"): answer.noul for key, answer in response.nouls.items()}
    for key, answer in (response.choices | response.scores).items():
        flat |= {(key, outcome): probability for outcome, probability in answer.probabilities.items()}
    return flat


def same_answers(response):
    return pytest.approx(probabilities(response), abs=1e-4)
