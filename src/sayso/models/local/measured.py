"""What has been measured of particular weights. docs/accuracy.md gives the methods."""

from dataclasses import dataclass, field
from pathlib import Path

from sayso.lm.readouts.logits import Calibration
from sayso.models.checkpoints import weights_digest


@dataclass(frozen=True)
class MeasuredModel:
    """It is `checked_in_int8` if its accuracy holds, and its probabilities move no more than in llama.cpp's Q8_0.

    `readout` names its learned readout in readouts/. `calibration` is for the prompts that read logits all the same.
    """

    checked_in_int8: bool = False
    readout: str | None = None
    calibration: Calibration = field(default_factory=Calibration)


# By `weights_digest`.
MEASURED_MODELS = {
    # ibm-granite/granite-3.3-2b-instruct
    "f68acbb9b05f5caff1d047eec77d89c030e4a2885c955d774bb754780d2d1578": MeasuredModel(
        checked_in_int8=True,
        readout="granite-3.3-2b-instruct.safetensors",
        calibration=Calibration(list_temperature=5.0, noul_temperature=2.5, yes_bias=6.5, close_call=2.0),
    ),
    # ibm-granite/granite-4.0-350m
    "a370e448250b2b15af7f3439f7a483bd8309b1b5748d648cdb111bfb8dcd6a6c": MeasuredModel(
        readout="granite-4.0-350m.safetensors"
    ),
    # HuggingFaceTB/SmolLM2-360M-Instruct
    "5e330168e8be52335bfce3e82a2cf187a6fa56f463193fe97576ccb605cdf201": MeasuredModel(checked_in_int8=True),
}


def measured_model(folder: Path) -> MeasuredModel:
    return MEASURED_MODELS.get(weights_digest(folder), MeasuredModel())
