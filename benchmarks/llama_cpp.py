"""llama.cpp's server at Q8_0 in place of sayso's engine, so that it gets sayso's own prompts, token for token."""

import math
import subprocess
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import torch

from sayso import SystemOneClient
from sayso.models.local.engine.work import BranchLogits, JobResult
from tests.support.llama_cpp import llama_server, write_gguf

# Added to each label's logit, so that the sampler's shares are those among the labels.
LIFT = 100
LISTED_TOKENS = 200


class LlamaCppEngine:
    def __init__(self, url):
        self._http = httpx2.Client(base_url=url.removesuffix("/v1"), timeout=None, trust_env=False)

    def submit(self, branches, asked_at=0.0):
        # In token order and in one slot, each prompt finds the longest possible prefix in the server's cache.
        replies = {branch: self._ask(branch) for branch in sorted(branches, key=lambda branch: branch.tokens)}
        future = Future()
        computed_tokens = sum(tokens for _, tokens in replies.values())
        future.set_result(JobResult([replies[branch][0] for branch in branches], computed_tokens))
        return future

    def close(self):
        self._http.close()

    def _ask(self, branch):
        body = {"prompt": branch.tokens, "n_predict": 1, "cache_prompt": True, "n_probs": LISTED_TOKENS}
        if not branch.whole_vocabulary:
            count = len(branch.next_tokens)
            body |= {"logit_bias": [[token, LIFT] for token in branch.next_tokens], "samplers": ["top_k"]}
            body |= {"top_k": count, "n_probs": count, "post_sampling_probs": True}
        reply = self._http.post("/completion", json=body).raise_for_status().json()
        (first,) = reply["completion_probabilities"]
        if branch.whole_vocabulary:
            listed = {each["id"]: each["logprob"] for each in first["top_logprobs"]}
        else:
            listed = {each["id"]: math.log(each["prob"]) for each in first["top_probs"]}
        logits = [listed.get(token, min(listed.values())) for token in branch.next_tokens]
        return BranchLogits(logits, 0.0), reply["timings"]["prompt_n"]


@contextmanager
def llama_cpp_client(model, gguf=None):
    """Without a Q8_0 `gguf`, one is made, which works for SmolLM2 only. llama.cpp's programs must be on the PATH.

    It gives no hidden states, so whatever is compared with it must use the logit readout too.
    """
    with TemporaryDirectory() as folder:
        if gguf is None:
            wide, gguf = write_gguf(model, Path(folder) / "f16.gguf"), Path(folder) / "q8_0.gguf"
            subprocess.run(["llama-quantize", wide, gguf, "Q8_0"], check=True, capture_output=True)
        flags = ["--ctx-size", 4096, "--parallel", 1, "--flash-attn", "on", "--threads", torch.get_num_threads()]
        with (
            llama_server(gguf, *flags) as url,
            SystemOneClient(model=model, device="cpu", precision="float32", calibrate=False) as client,
        ):
            client.model.runtime.engine.close()
            client.model.runtime.engine = LlamaCppEngine(url)
            yield client
