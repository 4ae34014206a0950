"""Constant corrections for a model whose overconfidence, and leaning towards yes, have been measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Logits are divided by a temperature. For a noul, `yes_bias` is first taken off the logit of yes.

    A choice is read again in reverse when its best logit leads by less than `close_call`, after the temperature.
    """

    list_temperature: float = 1.0
    noul_temperature: float = 1.0
    yes_bias: float = 0.0
    close_call: float = 0.4


# By the SHA-256 of the model's config.json, so that a copy in a folder matches and a fine-tuned model does not.
# docs/accuracy.md gives the method.
_MEASURED = {
    # ibm-granite/granite-3.3-2b-instruct
    "9202d328d8368958aab7dad89a8e6aa35c250b3a2eedd2d8850ee0bcceca65f6": Calibration(
        list_temperature=5.0, noul_temperature=2.5, yes_bias=6.5, close_call=2.0
    ),
}


def measured_calibration(config_digest: str) -> Calibration:
    return _MEASURED.get(config_digest, Calibration())
