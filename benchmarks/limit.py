"""The least time that a machine could take: the useful arithmetic of the tokens computed, at its best rate."""

import torch
from transformers import AutoConfig

from benchmarks.processes import seconds
from sayso.models.checkpoints import model_folder
from sayso.models.local.pytorch.cpu import new_scratch
from sayso.models.local.pytorch.int8.projection import make_product


def best_rates():
    """Operations a second in a product of 512 by 1,024 by 4,096, for each precision."""
    rows, weights = torch.randn(1, 512, 1024), torch.randn(4096, 1024)
    integer_product = make_product(weights.to(torch.int8), torch.ones(4096), torch.zeros(4096), new_scratch())
    integers = rows.abs().to(torch.uint8)
    products = {"float32": lambda: weights @ rows[0].T, "int8": lambda: integer_product(integers)}
    return {name: 2 * 512 * weights.numel() / min(seconds(run) for _ in range(40)) for name, run in products.items()}


class WorkCounter:
    """Counts the operations of a client's steps, for a dense model with a gated MLP. Padding is not useful work."""

    def __init__(self, client):
        self.products = self.attention = 0
        self._config = AutoConfig.from_pretrained(model_folder(client.name))
        runner = client.model.runtime.engine.scheduler.runner
        self._run, runner.run = runner.run, self._count

    def take(self):
        counted, self.products, self.attention = (self.products, self.attention), 0, 0
        return counted

    def _count(self, nodes, abandoned):
        config = self._config
        width, layers = config.hidden_size, config.num_hidden_layers
        keys_and_values = 2 * width * width * config.num_key_value_heads // config.num_attention_heads
        the_rest = 2 * width * width + 3 * width * config.intermediate_size
        for node in nodes:
            # Of the last layer, only the keys and values are needed before a node's last token.
            self.products += 2 * len(node.tokens) * (layers * keys_and_values + (layers - 1) * the_rest) + 2 * the_rest
            self.attention += 4 * width * ((layers - 1) * sum(range(node.start + 1, node.end + 1)) + node.end)
        return self._run(nodes, abandoned)
