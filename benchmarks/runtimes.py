"""One forward pass in int8: sayso's beside ONNX Runtime's and OpenVINO's, on the same model, layers and tokens.

python -m benchmarks.runtimes DATA_FOLDER [--model NAME] [--tokens COUNT ...] [--turns COUNT] [--keep FOLDER]

It needs: pip install onnx onnxruntime onnxscript openvino nncf
The error is that of the last token's final hidden state, relative to float32.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.data import read_rows
from sayso.config import Settings
from sayso.models.checkpoints import model_folder
from sayso.models.local.engine.trie import Node
from sayso.models.local.pytorch.loading import load_model

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CALIBRATION_TEXTS = 8
# Long enough for the threads of the runtime before to stop spinning.
PAUSE_SECONDS = 0.3

# Otherwise ONNX Runtime, OpenVINO and NNCF report on their use to their makers.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "CI": "true", "NNCF_CI": "1"}


class LastHiddenState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder = AutoModel.from_pretrained(model_folder(model), dtype=torch.float32)

    def forward(self, tokens):
        return self.decoder(input_ids=tokens, use_cache=False).last_hidden_state[0, -1]


def export(model, samples, folder):
    import nncf
    import openvino
    from onnxruntime.quantization import QuantType, quantize_dynamic

    plain = folder / "float32.onnx"
    shapes = [{1: torch.export.Dim("length", max=4096)}]
    torch.onnx.export(LastHiddenState(model).eval(), (torch.tensor(samples[0]),), plain, dynamic_shapes=shapes)
    # Without VNNI, the sums of 8-bit weights overflow.
    has_vnni = any(torch.cpu.get_capabilities().get(name) for name in ("avx_vnni", "avx512_vnni"))
    options = {"per_channel": True, "reduce_range": not has_vnni, "weight_type": QuantType.QInt8}
    quantize_dynamic(plain, folder / "int8.onnx", op_types_to_quantize=["MatMul"], **options)
    read = partial(openvino.Core().read_model, plain)
    openvino.save_model(nncf.compress_weights(read()), folder / "weights.xml")
    static = nncf.quantize(read(), nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(static, folder / "static.xml")


def load_float32(model, folder):
    module = LastHiddenState(model)
    return torch.inference_mode()(lambda tokens: module(torch.tensor(tokens)).numpy())


def load_sayso(model, folder):
    # With a depth, the last layer computes every token, as the others' do.
    depth = AutoModel.from_pretrained(model_folder(model)).config.num_hidden_layers
    runner = load_model(model_folder(model), Settings(device="cpu", precision="int8"), depth).runner
    return lambda tokens: runner.run([Node(tuple(tokens[0].tolist()), Node(()))], lambda: False)[0].output.numpy()


def load_onnx_runtime(model, folder):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "int8.onnx")
    return lambda tokens: session.run(None, {"tokens": tokens})[0]


def load_openvino(file, model, folder):
    import openvino

    compiled = openvino.Core().compile_model(folder / file, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    return lambda tokens: compiled(tokens)[0]


RUNTIMES = {
    "transformers, float32": load_float32,
    "sayso": load_sayso,
    "ONNX Runtime, dynamic quantisation": load_onnx_runtime,
    "OpenVINO, compressed weights": partial(load_openvino, "weights.xml"),
    "OpenVINO, static quantisation": partial(load_openvino, "static.xml"),
}


@cache
def loaded(name, model, folder):
    return RUNTIMES[name](model, folder)


def timed_pass(name, model, folder, tokens):
    run = loaded(name, model, folder)
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    state = run(tokens)
    return time.perf_counter() - start, state


def token_runs(data, split, model, length, count):
    text = " ".join(row["state"] for row in read_rows(data, "ag_news", split))
    tokens = AutoTokenizer.from_pretrained(model_folder(model))(text, verbose=False)["input_ids"]
    return list(np.array(tokens[: count * length]).reshape(count, 1, length))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="keeps the exported models for the next run")
    arguments = parser.parse_args()
    model = arguments.model
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(TemporaryDirectory()))
        if not (folder / "static.xml").exists():
            folder.mkdir(exist_ok=True)
            export(model, token_runs(arguments.data, "train", model, 64, CALIBRATION_TEXTS), folder)
        seats = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in RUNTIMES}
        print("| Tokens | Runtime | Median ms | Error |\n|---|---|---|---|")
        for length in arguments.tokens:
            _warm_up, *turns = (
                {name: seat.submit(timed_pass, name, model, folder, tokens).result() for name, seat in seats.items()}
                for tokens in token_runs(arguments.data, "test", model, length, 1 + arguments.turns)
            )
            exact = np.array([turn["transformers, float32"][1] for turn in turns])
            for name in seats:
                seconds, states = zip(*(turn[name] for turn in turns), strict=True)
                error = np.linalg.norm(states - exact) / np.linalg.norm(exact)
                print(f"| {length} | {name} | {1000 * median(seconds):,.0f} | {error:.1%} |", flush=True)


if __name__ == "__main__":
    main()
