"""Readouts with random weights, and the plain transformers pass that their logits are held to."""

from pathlib import Path

import numpy as np
import torch

from sayso.lm.heads import LinearHead, ReadoutCard, ReadoutWeights
from sayso.lm.prompts.learned import LEARNED_WORDING_VERSION
from sayso.models.checkpoints import weights_digest
from tests.support.models import TINY_SHAPE, plain_model


def save_random_readout(model, path, layers=(1,), option_bias=0.0, **card):
    random = np.random.default_rng(0)
    noul, option = (random.normal(size=(count, len(layers), TINY_SHAPE["hidden_size"])) for count in (1, 2))
    fields = {"model": "tiny", "weights": weights_digest(Path(model)), "wording": LEARNED_WORDING_VERSION}
    weights = ReadoutWeights(
        ReadoutCard(**fields | card, layers=layers, temperatures={"noul": 2.0}, tasks=()),
        LinearHead(noul.astype(np.float32), 0.25),
        LinearHead(option.astype(np.float32), option_bias),
    )
    path.write_bytes(weights.to_bytes())
    return path


@torch.inference_mode()
def plain_logit(model, head, layers, endings):
    """`endings` has the whole prompt's tokens for each ending of one answer."""
    total = head.bias
    for tokens, by_layer in zip(endings, head.weights, strict=True):
        output = plain_model(model)(input_ids=torch.tensor([tokens]), use_cache=False, output_hidden_states=True)
        for layer, weights in zip(layers, by_layer, strict=True):
            hidden = output.hidden_states[layer][0, -1]
            total += float((hidden / hidden.norm()).numpy() @ weights)
    return total
