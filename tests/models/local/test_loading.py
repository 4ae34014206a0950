"""A model that cannot be run rightly is refused, and a device that cannot be used is not."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import modeling_utils

from sayso import BackendError, InvalidRequestError, ModelLoadError, SystemOneClient
from sayso.models.local.pytorch import devices
from sayso.models.local.pytorch.embedder import Embedder
from tests.support.models import SMOL, plain_logits, tokenizer_of
from tests.support.samples import QUESTIONS, TICKET, URGENT

LAYER = "model.layers.0.mlp.down_proj"


def change_weights(folder, change):
    file = Path(folder) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(weights | change(weights), file)
    return folder


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv", "lora_A.weight"])
def test_weights_that_would_be_dropped_are_refused(make_tiny, name):
    with pytest.raises(ModelLoadError, match=f"{LAYER}.{name}.*cannot apply"):
        SystemOneClient(model=change_weights(make_tiny(), lambda _: {f"{LAYER}.{name}": torch.ones(1)}))


def test_an_unused_head_does_no_harm(make_tiny, client):
    model = change_weights(make_tiny(), lambda _: {"value_head.weight": torch.ones(1)})
    with SystemOneClient(model=model, device="cpu") as other:
        assert other.system_one(TICKET, {"q": URGENT}).answers["q"].noul == pytest.approx(
            client.system_one(TICKET, {"q": URGENT}).answers["q"].noul, abs=1e-4
        )


def test_an_adapter_beside_the_weights_is_refused(make_tiny):
    (Path(model := make_tiny()) / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ModelLoadError, match=r"LoRA adapter.*Merge"):
        SystemOneClient(model=model)


def test_a_model_that_would_write_something_else_gives_no_answer(make_tiny, client, tiny):
    prompt = client.system_one(TICKET, {"q": URGENT}, diagnostics=True).diagnostics["q"][0].token_ids
    favourite = int(plain_logits(tiny, tuple(prompt)).argmax())
    assert tokenizer_of(SMOL).decode(favourite).strip().lower() not in ("yes", "no")

    def louder(weights):
        weights["lm_head.weight"][favourite] *= 10
        return {}

    with SystemOneClient(model=change_weights(make_tiny(), louder)) as stubborn:
        for _ in range(2):
            with pytest.raises(BackendError, match="next to no probability"):
                stubborn.system_one(TICKET, {"q": URGENT})


def test_a_gpu_that_torch_cannot_use_is_passed_over(monkeypatch, tiny, caplog):
    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available")

    with monkeypatch.context() as broken:
        broken.setattr(torch.cuda, "device_count", lambda: 1)
        broken.setattr(torch, "ones", no_kernel)
        assert devices.pick_device("auto").type == "cpu"
        with pytest.raises(InvalidRequestError, match=r"no kernel image.*or use 'cpu'"):
            devices.pick_device("cuda")
    assert "Using the CPU" in caplog.text


def test_threads_take_turns_where_there_is_an_apple_gpu(monkeypatch, tiny):
    inside, most = [], []

    def enter(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            inside.append(module)
            time.sleep(0.01)
            most.append(len(inside))
            inside.pop()

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    long_list = {"q": {"type": "choice", "instructions": "?", "criteria": {f"topic {n}": None for n in range(30)}}}
    with (
        SystemOneClient(model=tiny, device="cpu") as client,
        torch.nn.modules.module.register_module_forward_pre_hook(enter),
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(lambda n: client.system_one(f"{TICKET} {n}", long_list if n % 2 else QUESTIONS), range(12)))
    assert max(most) == 1


def test_in_16_bits_no_threshold_decides_how_often_a_choice_is_read(tiny):
    question = {"q": {"type": "choice", "instructions": "Which team?", "criteria": ["billing", "technical", "sales"]}}

    def times_read(precision):
        with SystemOneClient(model=tiny, device="cpu", precision=precision) as client:
            responses = client.system_one_many([f"{TICKET} {n}" for n in range(12)], question, diagnostics=True)
            return {len(response.diagnostics["q"]) for response in responses}

    assert 1 in times_read("float32")
    assert times_read("bfloat16") == {2}


def test_no_kernels_are_fetched_from_the_hub(monkeypatch, tiny):
    kernelized = []
    monkeypatch.setattr(modeling_utils, "kernelize", lambda model, **_: kernelized.append(model))
    SystemOneClient(model=tiny, device="cpu").close()
    Embedder(tiny, torch.device("cpu"), 100, as_published=False)
    assert not kernelized
