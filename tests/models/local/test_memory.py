from random import Random

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sayso import SystemOneClient
from tests.support.samples import URGENT

MEGABYTE = 2**20


def test_memory_is_flat_over_2000_distinct_states(make_tiny):
    # 4 KB a token: without eviction, these states would hold about 250 MB.
    model = make_tiny(head_dim=64, num_key_value_heads=4)
    random = Random(0)
    states = (f"{number} {random.getrandbits(50)}" for number in range(2400))
    with SystemOneClient(model=model, device="cpu", cache_bytes=8 * MEGABYTE) as client:
        for number, _ in enumerate(client.system_one_many(states, {"q": URGENT})):
            if number == 399:
                when_full = psutil.Process().memory_info().rss
        assert psutil.Process().memory_info().rss - when_full < 20 * MEGABYTE
        assert 7 * MEGABYTE < client.model.runtime.engine.scheduler.trie.nbytes <= 8 * MEGABYTE


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def test_a_state_near_the_context_limit_gets_no_square_mask(make_tiny):
    client = SystemOneClient(model=make_tiny(max_position_embeddings=8192), device="cpu", step_tokens=8192)
    runner, largest = client.model.runtime.engine.scheduler.runner, LargestTensor()
    run = runner.run

    def watched_run(*args):
        with largest:
            return run(*args)

    runner.run = watched_run
    tokens = client.system_one("word " * 7800, {"q": URGENT}).usage.input_tokens
    assert tokens < largest.elements <= 256 * (tokens + 256)
