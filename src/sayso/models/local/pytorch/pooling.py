"""How an embedder's makers turn its token states into one vector, read from the files of sentence-transformers."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from sayso.errors import quote
from sayso.models.checkpoints import model_folder, with_module_files
from sayso.util.files import file_digest

Pool = Callable[[Tensor, Tensor], Tensor]
"""From token states, and the mask of those that are not padding. Padding is on the right."""

_POOLS: dict[str, Pool] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1),
    "mean": lambda states, mask: (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask.sum(dim=1) - 1],
}
_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh}
# By the SHA-256 of config.json: the default embedders, which need no more files to be used offline.
_MEAN_POOLED = {
    "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    "d46a3e04ded82bba22528424480697d394eeda6a27484e08c5bb2bdf5906cfa0",
}
# The makers of E5 ask for these prefixes on its model card, and have not put them in its files.
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}


@dataclass(frozen=True)
class Pooling:
    """A text gets `prefix` when it is classified. When it is matched with options, it is the query."""

    pool: Pool = _POOLS["mean"]
    dense: nn.Module = field(default_factory=nn.Identity)
    prefix: str = ""
    query_prefix: str = ""
    document_prefix: str = ""


def published_pooling(name: str, revision: str | None) -> Pooling:
    folder = model_folder(name, revision)
    modules = {module["path"]: module["type"].rpartition(".")[2] for module in _json(folder / "modules.json", [])}
    if unknown := set(modules.values()) - {"Transformer", "Pooling", "Dense", "Normalize"}:
        raise ValueError(f"sayso cannot run its modules {quote(sorted(unknown))}. Use another embedder.")
    paths = [path for path, kind in modules.items() if kind in ("Pooling", "Dense")]
    if not all((folder / path / "config.json").is_file() for path in paths):
        if len(paths) == 1 and file_digest(folder / "config.json") in _MEAN_POOLED:
            paths = []
        else:
            folder = with_module_files(name, folder, paths)
    pools = [_pool(folder / path) for path in paths if modules[path] == "Pooling"]
    dense = nn.Sequential(*(_dense(folder / path) for path in paths if modules[path] == "Dense"))
    settings = _json(folder / "config_sentence_transformers.json", {})
    prompts = {key: text for key, text in (settings.get("prompts") or {}).items() if text}
    if not prompts and name.startswith(("intfloat/e5-", "intfloat/multilingual-e5-")) and "instruct" not in name:
        prompts = _E5_PROMPTS
    return Pooling(pools[0] if pools else Pooling.pool, dense, *_prefixes(prompts, settings.get("default_prompt_name")))


def _prefixes(prompts: Mapping[str, str], default_name: str | None) -> tuple[str, str, str]:
    default = prompts.get(default_name or "", "")
    query = prompts.get("query", default)
    document = prompts.get("document") or prompts.get("passage") or default
    # A model that has a prefix for both sides was never trained on a text with none.
    return default or (query if document else ""), query, document


def _pool(folder: Path) -> Pool:
    config = json.loads((folder / "config.json").read_bytes())
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = str(config.get("pooling_mode") or " and ".join(flags)).removesuffix("_tokens").removesuffix("_token")
    if mode not in _POOLS or not config.get("include_prompt", True):
        raise ValueError(f"sayso cannot pool as its {folder.name}/config.json says. Use another embedder.")
    return _POOLS[mode]


def _dense(folder: Path) -> nn.Module:
    config = json.loads((folder / "config.json").read_bytes())
    if (activation := config["activation_function"].rpartition(".")[2]) not in _ACTIVATIONS:
        raise ValueError(f"sayso cannot run its activation {quote(activation)}. Use another embedder.")
    layer = nn.Sequential()
    layer.add_module("linear", nn.Linear(config["in_features"], config["out_features"], config["bias"]))
    layer.add_module("activation", _ACTIVATIONS[activation]())
    layer.load_state_dict(load_file(folder / "model.safetensors"))
    return layer


def _json(path: Path, if_missing: Any) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else if_missing
