"""int8 against float32, against itself in other company, and from its file."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random
from statistics import fmean

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from sayso import InvalidRequestError, SystemOneClient
from sayso.models.checkpoints import weights_digest
from sayso.models.local import measured, precision_trial
from sayso.models.local.pytorch import devices
from sayso.models.local.pytorch.cpu import new_scratch
from sayso.models.local.pytorch.int8 import conversion, storage
from sayso.models.local.pytorch.int8 import projection as kernels
from sayso.models.local.pytorch.int8.projection import Int8Projection, Int8SwiGlu
from sayso.models.local.pytorch.int8.rounding import round_weights
from tests.support.models import SMOL, probabilities, save_tiny_model
from tests.support.samples import QUESTIONS, TICKET, random_text

needs_onednn = pytest.mark.skipif(not kernels.has_int8_kernel(), reason="needs an x86 CPU with AVX2")
KERNELS = [
    pytest.param(kernels.convolution_product, marks=needs_onednn),
    pytest.param(kernels.matrix_product, marks=needs_onednn),
    lambda *operands: kernels.widened_product(*operands, new_scratch()),
]


def answer(model, precision="int8"):
    with SystemOneClient(model=model, precision=precision, device="cpu") as client:
        return probabilities(client.system_one(TICKET, QUESTIONS))


def rounded_at_random(outputs, inputs, careful=True):
    torch.manual_seed(outputs)
    weight, bias = torch.randn(outputs, inputs), torch.randn(outputs)
    rows = 3 * torch.randn(inputs) + torch.randn(inputs).exp() * torch.randn(1, 112, inputs)
    return weight, bias, rows, round_weights(weight, bias, rows[0, :100], careful)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", [(8, 32), (50, 48), (33, 20), (96, 512)])
def test_no_kernel_overflows_on_the_largest_inputs(kernel, shape):
    *_, rounded = rounded_at_random(*shape)
    rows = torch.randint(256, (1, 5, shape[1]), dtype=torch.uint8)
    rows[0, 0] = 255
    got = kernel(rounded.weights, torch.full((shape[0],), 0.5), torch.ones(shape[0]))(rows)
    assert torch.equal(got.double(), rows.double() @ rounded.weights.double().T / 2 + 1)


@needs_onednn
@pytest.mark.parametrize("shape", [(64, 64), (192, 128), (128, 320), (96, 128), (128, 100)])
def test_matrices_of_one_shape_each_keep_their_own_weights(shape):
    matrices = [torch.randint(-63, 64, shape, dtype=torch.int8) for _ in range(3)]
    products = [kernels.matrix_product(each, torch.ones(shape[0]), torch.zeros(shape[0])) for each in matrices]
    for count in 1, 16, 200:
        rows = torch.randint(256, (1, count, shape[1]), dtype=torch.uint8)
        for weights, product in zip(matrices, products, strict=True):
            assert torch.equal(product(rows).double(), rows.double() @ weights.double().T)


@pytest.mark.parametrize("shape", [(64, 96), (40, 2048), (24, 30)])
@pytest.mark.parametrize("careful", [False, True])
def test_a_projection_is_close_and_a_huge_row_affects_no_other(shape, careful):
    weight, bias, inputs, rounded = rounded_at_random(*shape, careful)
    projection = Int8Projection(rounded, new_scratch())
    got, exact = projection(inputs), inputs @ weight.T + bias
    assert (got - exact).norm() < 0.01 * exact.norm()
    inputs[0, 0] *= 1e6
    assert torch.equal(projection(inputs)[0, 1:], got[0, 1:])


@pytest.mark.parametrize("channels", [30, 96, 2048])
def test_a_fused_mlp_is_close_to_the_plain_one_and_keeps_a_nan_to_its_row(channels):
    torch.manual_seed(channels)
    norm, inputs = LlamaRMSNorm(64), 5 * torch.randn(1, 112, 64)
    up, down = torch.nn.Linear(64, 2 * channels), torch.nn.Linear(channels, 64)
    with torch.no_grad():
        norm.weight.uniform_(0.5, 30)  # So that the gates reach far into both tails.
        gates, values = up(norm(inputs)).chunk(2, dim=-1)
        gated = torch.nn.functional.silu(gates) * values
        mlp = Int8SwiGlu(
            Int8Projection(round_weights(up.weight, up.bias, norm(inputs)[0], True), new_scratch(), norm),
            Int8Projection(round_weights(down.weight, down.bias, gated[0], True), new_scratch()),
        )
        got, exact = mlp(inputs), down(gated)
    assert gates.min() < -30 < 30 < gates.max()
    assert (got - exact).norm() < 0.02 * exact.norm()
    inputs[0, 0, 5] = torch.nan
    assert mlp(inputs)[0, 0].isnan().all()
    assert torch.equal(mlp(inputs)[0, 1:], got[0, 1:])


def test_the_kernels_leave_torch_its_number_of_threads():
    program = """
import torch
from sayso.models.local.pytorch.int8.kernels import torchs_threads
with torchs_threads():
    print(torch.get_num_threads())
"""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"


def test_careful_rounding_loses_less_on_the_sample():
    def loss(careful):
        weight, bias, inputs, rounded = rounded_at_random(64, 1024, careful)
        return (Int8Projection(rounded, new_scratch())(inputs) - inputs @ weight.T - bias)[0, :100].norm()

    assert loss(careful=True) < 0.85 * loss(careful=False)


def test_a_real_model_is_close_to_float32_and_the_same_in_any_company(smol):
    states = [random_text(Random(seed), words) for seed, words in enumerate([3, 12, 25, 70, 8, 40])]
    with SystemOneClient(model=SMOL, precision="int8", cache_bytes=0) as client:
        alone = [probabilities(client.system_one(state, QUESTIONS)) for state in states]
    with SystemOneClient(model=SMOL, precision="int8", step_tokens=93) as client:
        client.system_one(states[3][:100], QUESTIONS)
        together = list(map(probabilities, client.system_one_many(states, QUESTIONS)))
    assert together == [pytest.approx(each, abs=1e-4) for each in alone]
    exact = map(probabilities, smol.system_one_many(states, QUESTIONS))
    shifts = [abs(one[key] - other[key]) for one, other in zip(exact, alone, strict=True) for key in one]
    assert 1e-4 < fmean(shifts) < 0.03


def test_the_weights_are_made_once_and_again_when_the_model_changes(make_tiny, monkeypatch):
    model, made = make_tiny(), []
    convert = conversion._convert
    monkeypatch.setattr(conversion, "_convert", lambda *arguments: made.append(1) or convert(*arguments))
    first = answer(model)
    assert (answer(model), len(made)) == (first, 1)

    (file,) = Path(os.environ["SAYSO_CACHE"]).rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-100])
    assert (answer(model), len(made)) == (first, 2)

    whole = file.read_bytes()
    file.write_bytes(whole[:-4000] + bytes(2000) + whole[-2000:])
    (file.parent / ".tmpKilled").write_bytes(whole)
    assert (answer(model), len(made)) == (first, 3)
    assert not list(file.parent.glob(".*"))

    save_tiny_model(Path(model), stored=torch.float32, initializer_range=0.1)
    assert answer(model) == pytest.approx(answer(model, "float32"), abs=0.03)
    assert len(made) == 4
    assert [each != file for each in file.parent.glob("*.safetensors")] == [True]


def test_a_cache_that_cannot_be_written_only_costs_time(tiny, monkeypatch, tmp_path, caplog):
    expected = answer(tiny)
    (tmp_path / "a file").touch()
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "a file"))
    assert answer(tiny) == expected
    assert "$SAYSO_CACHE" in caplog.text


def test_a_small_limit_on_prompts_does_not_refuse_the_sample(tiny):
    with SystemOneClient(model=tiny, precision="int8", max_prompt_tokens=100) as client:
        assert 0 < client.system_one("Hi", {"q": {"type": "noul"}}).answers["q"].noul < 1


@needs_onednn
def test_auto_means_int8_only_for_a_checked_model_on_a_cpu_with_a_kernel(tiny, monkeypatch):
    assert answer(tiny, "auto") == answer(tiny, "float32") != answer(tiny)
    monkeypatch.setitem(
        measured.MEASURED_MODELS, weights_digest(Path(tiny)), measured.MeasuredModel(checked_in_int8=True)
    )
    assert answer(tiny, "auto") == answer(tiny)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert answer(tiny, "auto") == answer(tiny, "float32")


@needs_onednn
@pytest.mark.parametrize(("most_shift", "precision"), [(0.5, "int8"), (0, "float32")])
def test_a_new_model_is_tried_in_int8_once(tiny, monkeypatch, tmp_path, caplog, most_shift, precision):
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path))
    monkeypatch.setattr(precision_trial, "_LEAST_BYTES", 0)
    monkeypatch.setattr(precision_trial, "_MOST_SHIFT", most_shift)
    first = answer(tiny, "auto")
    assert storage.stored_weights(Path(tiny)).exists() == (precision == "int8")
    precision_trial._shifts.clear()  # As in a new process.
    assert first == answer(tiny, "auto") == answer(tiny, precision)
    assert caplog.text.count("Trying this model in int8") == 1


@pytest.mark.parametrize(
    ("has_kernel", "most_shift", "precision"), [(True, 0.5, "bfloat16"), (True, 0, "float32"), (False, 0.5, "float32")]
)
def test_without_int8_a_cpu_that_has_bfloat16_tries_that(tiny, monkeypatch, has_kernel, most_shift, precision):
    monkeypatch.setattr(devices, "has_int8_kernel", lambda: False)
    monkeypatch.setattr(devices, "has_bfloat16_kernel", lambda: has_kernel)
    monkeypatch.setattr(precision_trial, "_LEAST_BYTES", 0)
    monkeypatch.setattr(precision_trial, "_MOST_SHIFT", most_shift)
    assert answer(tiny, "auto") == answer(tiny, precision) != answer(tiny, "float16")


def test_int8_keeps_to_the_cpu_and_to_packed_models(make_tiny, monkeypatch):
    with pytest.raises(InvalidRequestError, match=r"precision: got 'int8'.*'cohere'. Use 'auto'"):
        answer(make_tiny("cohere"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert devices.pick_device("auto", "int8").type == "cpu"
    with pytest.raises(InvalidRequestError, match="device: got 'cuda', but int8 runs only on a CPU"):
        devices.pick_device("cuda", "int8")
