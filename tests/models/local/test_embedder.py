"""An embedder is used as its makers say."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from sayso import ModelLoadError
from sayso.config import DEFAULT_EMBEDDER
from sayso.models.checkpoints import model_folder
from sayso.models.local.pytorch.cpu import has_int8_kernel
from sayso.models.local.pytorch.embedder import Embedder
from sayso.models.local.pytorch.pooling import published_pooling
from sayso.training.sources import SMALL_EMBEDDER

# Of like length, so that they share a batch, and one is padded.
TEXTS = ["My parcel has not come, and it was due last week.", "I was charged twice for the same order."]
WIDTH = 384
CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not has_int8_kernel(), reason="this CPU has no int8 kernel")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(model_folder(SMALL_EMBEDDER), tmp_path / "embedder", ignore=shutil.ignore_patterns("?_*"))


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def vectors(folder, texts=TEXTS, **options):
    embedder = Embedder(str(folder), CPU, 4096, **options)
    return torch.stack([torch.from_numpy(each) for each in embedder.compute(list(map(embedder.prepare, texts)))])


@torch.inference_mode()
def plain(folder, pool, prefix=""):
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    states = [model(**tokenizer(prefix + text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    return normalize(torch.stack(list(map(pool, states))))


def mean(states):
    return states.mean(dim=0)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(dim=0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_it_pools_as_published_unless_a_fit_says_otherwise(copy, config, pool):
    write(copy / "1_Pooling" / "config.json", config)
    torch.testing.assert_close(vectors(copy), plain(copy, pool), atol=1e-4, rtol=0)
    torch.testing.assert_close(vectors(copy, as_published=False), plain(copy, mean), atol=1e-4, rtol=0)


def test_a_dense_layer_is_applied(copy):
    write(copy / "modules.json", [{"path": "1_Pooling", "type": "a.Pooling"}, {"path": "2_Dense", "type": "a.Dense"}])
    write(copy / "1_Pooling" / "config.json", {"pooling_mode_mean_tokens": True})
    shape = {"in_features": WIDTH, "out_features": 8, "bias": False}
    write(copy / "2_Dense" / "config.json", shape | {"activation_function": "torch.nn.modules.activation.Tanh"})
    weight = torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(0)) / 10
    save_file({"linear.weight": weight}, copy / "2_Dense" / "model.safetensors")
    expected = plain(copy, lambda states: (weight @ mean(states)).tanh())
    torch.testing.assert_close(vectors(copy), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "prefix"),
    [
        ({"prompts": {"topic": "classify: "}, "default_prompt_name": "topic"}, "classify: "),
        ({"prompts": {"query": "query: ", "passage": "passage: "}}, "query: "),
        ({"prompts": {"query": "search for: ", "document": ""}}, ""),
    ],
)
def test_every_window_has_the_prefix(copy, settings, prefix):
    write(copy / "config_sentence_transformers.json", settings)
    torch.testing.assert_close(vectors(copy), plain(copy, mean, prefix), atol=1e-4, rtol=0)
    windows = Embedder(str(copy), CPU, 4096).prepare(TEXTS[0] * 60).ids
    decode = AutoTokenizer.from_pretrained(copy).decode
    assert len(windows) > 2
    assert all(decode(window).replace(" :", ":").startswith(f"[CLS] {prefix}".strip()) for window in windows)


def test_what_cannot_be_followed_is_refused(copy):
    (copy / "config.json").write_text((copy / "config.json").read_text() + "\n")
    with pytest.raises(ModelLoadError, match=r"lacks 1_Pooling/config\.json"):
        vectors(copy)
    write(copy / "1_Pooling" / "config.json", {"pooling_mode_weightedmean_tokens": True})
    with pytest.raises(ModelLoadError, match="cannot pool as its 1_Pooling"):
        vectors(copy)


@pytest.mark.slow
def test_the_pooling_of_a_hub_model_is_downloaded():
    name = "intfloat/e5-small-v2"
    assert published_pooling(name, None).document_prefix == "passage: "
    torch.testing.assert_close(vectors(name), plain(model_folder(name), mean, "query: "), atol=1e-4, rtol=0)


def in_int8(folder):
    embedder = Embedder(str(folder), CPU, 4096)
    embedder.round_to_int8()
    return lambda texts: torch.tensor(np.stack(embedder.compute(list(map(embedder.prepare, texts)))))


@needs_int8
@pytest.mark.parametrize("name", [SMALL_EMBEDDER, pytest.param(DEFAULT_EMBEDDER, marks=pytest.mark.slow)])
def test_in_int8_a_vector_stays_close_to_float32_and_depends_on_no_other_text(name):
    texts = [*TEXTS, *TEXTS, "", "Dog bites man.", "Man bites dog.", "Wo bleibt mein Paket? " * 80]
    compute = in_int8(name)
    rounded = compute(texts)
    cosines = (rounded * vectors(name, texts)).sum(dim=1)
    assert 0.997 < cosines.min() < 0.99999
    torch.testing.assert_close(torch.cat([compute([text]) for text in texts]), rounded, atol=1e-6, rtol=0)
    assert torch.equal(in_int8(name)(texts), rounded)


@needs_int8
def test_a_model_that_int8_would_spoil_stays_in_float32(copy):
    weights = load_file(copy / "model.safetensors")
    # The second half of this layer undoes the first, until rounding breaks the balance.
    up, down = "encoder.layer.0.intermediate.dense", "encoder.layer.0.output.dense.weight"
    for name in f"{up}.weight", f"{up}.bias":
        weights[name] = torch.cat([weights[name].chunk(2)[0]] * 2)
    half = weights[down].chunk(2, dim=1)[0]
    weights[down] = torch.cat([301 * half, -300 * half], dim=1)
    save_file(weights, copy / "model.safetensors")
    assert torch.equal(in_int8(copy)(TEXTS), vectors(copy))
