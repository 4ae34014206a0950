"""The weights of a learned readout, and the safetensors file that holds them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from safetensors import SafetensorError, safe_open

from sayso.core.questions import Noul, Question
from sayso.errors import InvalidRequestError, first_line

Array = NDArray[np.float32]
QuestionType = Literal["noul", "choice", "score"]

_METADATA_KEY = "sayso_readout"


@dataclass(frozen=True)
class LinearHead:
    """`weights` has the shape (endings, layers, hidden size)."""

    weights: Array
    bias: float

    def logits(self, hidden_states: Array) -> list[float]:
        """For each outcome, along the first axis, the log-odds that it is the right one."""
        products = (unit_length(hidden_states) * self.weights).sum(axis=(1, 2, 3), dtype=np.float64)
        return [float(product) + self.bias for product in products]


def unit_length(hidden_states: Array) -> Array:
    norms = np.linalg.norm(hidden_states, axis=-1, keepdims=True)
    unit_vectors: Array = hidden_states / norms.clip(min=1e-12)
    return unit_vectors


class ReadoutCard(BaseModel):
    """What a readout was trained for and on. `weights` is the model's digest, and `layers` count from 1."""

    model_config = ConfigDict(frozen=True)

    model: str
    weights: str
    wording: int
    layers: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    temperatures: Mapping[QuestionType, Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    tasks: tuple[str, ...]


@dataclass(frozen=True)
class ReadoutWeights:
    """One head says yes or no. The other scores an option of a choice, or a level of a score."""

    card: ReadoutCard
    noul: LinearHead
    option: LinearHead

    def head_for(self, question: Question) -> LinearHead:
        return self.noul if isinstance(question, Noul) else self.option

    def temperature_for(self, question: Question) -> float:
        return self.card.temperatures.get(question.type, 1.0)

    def to_bytes(self) -> bytes:
        tensors: dict[str, Array] = {}
        for name, head in {"noul": self.noul, "option": self.option}.items():
            tensors |= {f"{name}.weights": head.weights, f"{name}.bias": np.array([head.bias], np.float32)}
        return safetensors.numpy.save(tensors, {_METADATA_KEY: self.card.model_dump_json()})


def read_readout(path: Path) -> ReadoutWeights:
    remedy = "Give a file that `sayso train-readout` wrote."
    try:
        with safe_open(path, "numpy") as file:
            card = ReadoutCard.model_validate(json.loads(file.metadata()[_METADATA_KEY]))
            noul, option = (
                LinearHead(file.get_tensor(f"{name}.weights"), float(file.get_tensor(f"{name}.bias")[0]))
                for name in ("noul", "option")
            )
        size = noul.weights.shape[-1]
        for head, endings in (noul, 1), (option, 2):
            is_finite = np.isfinite(head.weights).all() and np.isfinite(head.bias)
            if head.weights.shape != (endings, len(card.layers), size) or not is_finite:
                raise ValueError("its weights are damaged")
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path}: {first_line(error)}. {remedy}", ("readout",)) from None
    except (ValueError, LookupError, TypeError, SafetensorError) as error:
        raise InvalidRequestError(f"{path} is not a readout ({first_line(error)}). {remedy}", ("readout",)) from None
    return ReadoutWeights(card, noul, option)
