"""Time on a CUDA card, beside a plain transformers pass over the same tokens.

python -m benchmarks.cuda [--shapes NAME ...]

The weights are random, so only a tokenizer is downloaded. They take 8 GB of the temporary folder.
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from sayso import Choice, Noul, SystemOneClient
from sayso.config import DEFAULT_MODEL
from sayso.lm.heads import read_readout
from sayso.models.checkpoints import weights_digest
from sayso.models.local.readout_files import SHIPPED_READOUTS

QWEN3_4B = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
}
SHAPES = ("qwen3-4b", "default")
WORDS = "my card was charged twice for the same order and the parcel has not come so please send a refund today"
TOPICS = ("a refund", "a card", "a parcel", "a password", "an invoice", "a discount", "a crash", "an address")
NOUL = {"urgent": Noul(instructions="Is it urgent?")}
CHOICE = {"team": Choice(instructions="Which team?", criteria=["billing", "technical", "shipping", "sales"])}
EIGHT_NOULS = {topic: Noul(instructions=f"Is the message about {topic}?") for topic in TOPICS}
WARM_UP_TURNS = 2
PLAIN_BATCH_TOKENS = 16_384


@dataclass(frozen=True)
class Workload:
    """No state is asked twice, so the cache holds only what all requests share."""

    title: str
    questions: dict
    words: int
    turns: int
    states_in_a_turn: int = 1


WORKLOADS = [
    Workload("One noul, a short message", NOUL, words=20, turns=50),
    Workload("One choice of 4, a short message", CHOICE, words=20, turns=50),
    Workload("Eight nouls, a short message", EIGHT_NOULS, words=20, turns=50),
    Workload("Eight nouls, a 700-word state", EIGHT_NOULS, words=700, turns=15),
    Workload("Eight nouls, an 8,000-word state", EIGHT_NOULS, words=8000, turns=3),
    Workload("One choice of 4, in bulk", CHOICE, words=20, turns=3, states_in_a_turn=512),
]


def save_random_model(shape, folder):
    """Gives the client's options for it. The default model's shape stops where its own readout does."""
    config = AutoConfig.from_pretrained(DEFAULT_MODEL) if shape == "default" else AutoConfig.for_model(**QWEN3_4B)
    torch.manual_seed(0)
    with torch.device("cuda"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    if shape != "default":
        return {"model": folder}
    readout = read_readout(SHIPPED_READOUTS / "granite-3.3-2b-instruct.safetensors")
    card = readout.card.model_copy(update={"weights": weights_digest(folder)})
    (folder / "readout").write_bytes(replace(readout, card=card).to_bytes())
    return {"model": folder, "readout": folder / "readout"}


class PlainPass:
    """Runs the prompts that the client has just submitted, in padded batches with no cache, as deep as it did."""

    def __init__(self, client, model, readout=None):
        self._decoder = AutoModel.from_pretrained(model, dtype=torch.bfloat16).cuda()
        if readout:
            del self._decoder.layers[max(read_readout(readout).card.layers) :]
        self.prompts = []
        engine = client.model.runtime.engine
        self._submit, engine.submit = engine.submit, self._note_prompts

    def _note_prompts(self, branches, asked_at):
        self.prompts += [branch.tokens for branch in branches]
        return self._submit(branches, asked_at)

    def seconds(self):
        longest = max(map(len, self.prompts))
        padded = torch.tensor([prompt + (0,) * (longest - len(prompt)) for prompt in self.prompts], device="cuda")
        batches = padded.split(max(1, PLAIN_BATCH_TOKENS // longest))
        self.prompts = []
        # The first pass of a new shape may be spent choosing kernels.
        self._run([batches[0], batches[-1]])
        start = time.perf_counter()
        self._run(batches)
        return time.perf_counter() - start

    @torch.inference_mode()
    def _run(self, batches):
        for batch in batches:
            self._decoder(input_ids=batch, use_cache=False)
        torch.cuda.synchronize()


def measure(workload, client, plain):
    """For each turn: the tokens computed, sayso's milliseconds, and those of the plain pass, all for one state."""
    random, count = Random(workload.title), workload.states_in_a_turn
    for _ in range(WARM_UP_TURNS + workload.turns):
        states = [" ".join(random.choices(WORDS.split(), k=workload.words)) for _ in range(count)]
        start = time.perf_counter()
        if count == 1:
            responses = [client.system_one(states[0], workload.questions)]
        else:
            responses = list(client.system_one_many(states, workload.questions))
        seconds = time.perf_counter() - start
        tokens = sum(response.usage.input_tokens - response.usage.cached_tokens for response in responses)
        yield tokens / count, 1000 * seconds / count, 1000 * plain.seconds() / count


def print_table(shape, options):
    with SystemOneClient(device="cuda", **options) as client:
        plain = PlainPass(client, **options)
        print(f"\n| {shape} | Tokens computed | sayso, ms | Plain pass, ms |\n|---|---|---|---|")
        for workload in WORKLOADS:
            tokens, ours, theirs = zip(*list(measure(workload, client, plain))[WARM_UP_TURNS:], strict=True)
            spread = f"{median(ours):.1f} ({min(ours):.1f} to {max(ours):.1f})"
            print(f"| {workload.title} | {median(tokens):,.0f} | {spread} | {median(theirs):,.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}")
    for shape in arguments.shapes:
        with TemporaryDirectory() as folder:
            print_table(shape, save_random_model(shape, Path(folder)))


if __name__ == "__main__":
    main()
