"""All that a folder of format 1 needs, to go on giving the answers that it gave."""

import hashlib
from pathlib import Path
from typing import Any

from sayso.core.questions import letter_labels
from sayso.lm.model import EarlierRelease
from sayso.lm.readouts.logits import Calibration
from sayso.models.fitted.heads import means_anything_else
from sayso.util.files import file_digest

_SAMPLED = "sampled:"
_SAMPLES_OF_A_FILE = 16
_SAMPLE_BYTES = 2**16
# By the SHA-256 of config.json alone: ibm-granite/granite-3.3-2b-instruct, and any copy of its configuration.
_CALIBRATIONS = {
    "9202d328d8368958aab7dad89a8e6aa35c250b3a2eedd2d8850ee0bcceca65f6": Calibration(
        list_temperature=5.0, noul_temperature=2.5, yes_bias=6.5, close_call=2.0
    )
}


def _calibration(folder: Path) -> Calibration:
    return _CALIBRATIONS.get(file_digest(folder / "config.json"), Calibration())


RELEASE = EarlierRelease(wording=1, find_calibration=_calibration)


def upgrade(manifest: dict[str, Any]) -> dict[str, Any]:
    """The same fit in format 2. Its tensors need no change."""
    settings = dict(manifest["settings"])
    weights, server = settings.pop("digest"), settings.pop("server", None)
    identity = {}
    if manifest["wording"]:
        is_passthrough = server and server["method"] == "systemone"
        identity = {"wording": None if is_passthrough else RELEASE.wording, **(server or {})}
    base = {
        "settings": settings,
        "served": bool(server),
        "weights": weights and _SAMPLED + weights,
        "identity": identity,
    }
    specs = [_spec(source) for source in manifest["sources"]]
    heads = {key: _head(head, specs) for key, head in manifest["heads"].items()}
    for key, head in heads.items():
        # It took an option such as "none" for a catch-all, and so called unfamiliar text harmless.
        guard = head["out_of_distribution"]
        if guard and guard["catch_all"] is not None:
            option = list(manifest["questions"][key]["criteria"])[guard["catch_all"]]
            guard["catch_all"] = guard["catch_all"] if means_anything_else(option) else None
    return {
        "format": 2,
        "base": base,
        "questions": {key: _question(question) for key, question in manifest["questions"].items()},
        "tensors": manifest["tensors"],
        "heads": heads,
    }


def is_sampled(digest: str) -> bool:
    return digest.startswith(_SAMPLED)


def sampled_digest(folder: Path) -> str:
    """Format 1 knows weights only by samples that are spread through each file."""
    hasher = hashlib.sha256((folder / "config.json").read_bytes())
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            for sample in range(_SAMPLES_OF_A_FILE):
                file.seek(path.stat().st_size * sample // _SAMPLES_OF_A_FILE)
                hasher.update(file.read(_SAMPLE_BYTES))
    return _SAMPLED + hasher.hexdigest()


def _question(question: dict[str, Any]) -> dict[str, Any]:
    """In format 1, an example's number is a level's index even where levels are named by numbers. A letter still is."""
    if question["type"] != "score" or "examples" not in question:
        return question
    letters = dict(enumerate(letter_labels(len(question["criteria"]))))
    examples = [each | {"answer": letters.get(each["answer"], each["answer"])} for each in question["examples"]]
    return question | {"examples": examples}


def _spec(source: dict[str, Any]) -> dict[str, Any]:
    if "model" not in source:
        return source
    pooling = {"as_published": False} if source["kind"] == "embedder" else {}
    return source | pooling | {"model": source["model"] | {"digest": _SAMPLED + source["model"]["digest"]}}


def _head(head: dict[str, Any], specs: list[dict[str, Any]]) -> dict[str, Any]:
    def with_input(part: dict[str, Any] | None) -> Any:
        if part is None:
            return None
        return {name: value for name, value in part.items() if name != "source"} | {"input": specs[part["source"]]}

    def ensemble(part: dict[str, Any]) -> dict[str, Any]:
        members = [{"kind": "linear", **with_input(term)} for term in part["terms"]]
        if weight := part.get("readout_weight"):
            members.append({"kind": "readout", "weights": weight})
        return {"members": members, "bias": part["bias"]}

    cascade = None
    if quick := head["shortcut"]:
        cascade = {"predictor": ensemble(quick), "confidence": quick["confidence"], "share": quick["share"]}
    return {
        "predictor": ensemble(head),
        "cascade": cascade,
        "rare_classes": with_input(head["newcomers"]),
        "out_of_distribution": with_input(head["neighbourhood"]),
        "thresholds": head["thresholds"],
    }
