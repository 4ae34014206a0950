"""The fitted folder on disk: fit.json, one safetensors file that it names, and a report. docs/fitting.md has more."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal

import safetensors.numpy
from pydantic import ValidationError
from pydantic_core import to_json
from safetensors import SafetensorError

from sayso.config import Api, Method, Precision, PromptName, ReasoningConfig
from sayso.core.questions import Question, outcomes, parse_questions
from sayso.errors import InvalidRequestError, first_line, quote
from sayso.lm.model import EarlierRelease
from sayso.models.encoders.specs import Stored, StoredArray
from sayso.models.fitted import format_1
from sayso.models.fitted.heads import Array, Head
from sayso.util.files import atomic_write, digest

FORMAT: Final = 2
MANIFEST = "fit.json"
REPORT = "report.html"

_TENSOR_FILES = f"heads-{'[0-9a-f]' * 16}.safetensors"


class RecordedSettings(Stored):
    """The options that open the base model again. A server's URL is not one: no folder decides where a key is sent."""

    model: str
    revision: str | None
    precision: Precision
    prompt: PromptName
    calibrate: bool
    embedder: str
    readout: str | None = None
    method: Method = "auto"
    reasoning: ReasoningConfig | None = None
    api: Api | None = None


class RecordedBase(Stored):
    """The base model: the one that a fit was made with, which also answers the questions that have no head.

    `weights` is the digest of local weights, unless the fit never needed them. `identity` is empty unless a head
    uses that model's answers.
    """

    settings: RecordedSettings
    served: bool
    weights: str | None
    identity: dict[str, Any]


@dataclass(frozen=True)
class Fit:
    """`seen` has the `duplicate_key` of each row that it was fitted on, sorted. `digest` covers all that was stored."""

    name: str
    base: RecordedBase
    questions: Mapping[str, Question]
    heads: Mapping[str, Head]
    seen: Array | None
    digest: str = ""
    release: EarlierRelease | None = None


class _Manifest(Stored):
    format: Literal[2]
    base: RecordedBase
    questions: dict[str, Any]
    heads: dict[str, Head]
    seen: StoredArray | None = None
    tensors: str


def read_folder(folder: Path) -> Fit:
    try:
        return _read(folder)
    except OSError as error:
        raise InvalidRequestError(
            f"cannot read {error.filename}: {error.strerror}. Give the whole folder that `sayso fit` wrote.",
            ("fitted",),
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        reason = quote(error.errors()[0]["loc"]) if isinstance(error, ValidationError) else first_line(error)
        raise InvalidRequestError(f"{folder} is damaged ({reason}). Restore it, or fit again.", ("fitted",)) from None


def check_destination(folder: Path) -> None:
    """Before the work. Only an empty folder, or an earlier fit, finished or not, is written into."""
    if not (folder.parent.is_dir() and os.access(folder if folder.is_dir() else folder.parent, os.W_OK)):
        raise InvalidRequestError(f"cannot write {folder}. Name a folder inside one that exists and can be written.")
    is_fit = any(folder.glob(_TENSOR_FILES)) or any(folder.glob(f".{_TENSOR_FILES}.*"))
    if folder.exists() and not is_fit and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidRequestError(f"{folder} already exists, and is not a fitted folder. Choose another name.")


def write_folder(folder: Path, fit: Fit, report: str | None, source: os.stat_result | None) -> None:
    """A reader finds the earlier fit or this one, never a mixture, wherever the writing stops.

    It holds much of the rows, so it is no more widely readable than their `source` file.
    """
    questions = {key: _dump_question(question) for key, question in fit.questions.items()}
    manifest = _Manifest(
        format=FORMAT, base=fit.base, questions=questions, heads=dict(fit.heads), seen=fit.seen, tensors=""
    )
    tensors: dict[str, Array] = {}
    document = manifest.model_dump(mode="json", context=tensors)
    data = safetensors.numpy.save(tensors)
    document["tensors"] = _tensor_file(data)
    # The manifest goes last: until it is replaced, it names the earlier tensors, which are still there.
    files = {
        document["tensors"]: data,
        **({REPORT: report.encode(errors="backslashreplace")} if report else {}),
        MANIFEST: to_json(document, indent=2) + b"\n",
    }
    try:
        folder.mkdir(exist_ok=True)
        if not report:
            (folder / REPORT).unlink(missing_ok=True)  # It would describe the earlier fit.
        for name, content in files.items():
            with atomic_write(folder / name, source) as staged:
                staged.write_bytes(content)
        for earlier in folder.glob(_TENSOR_FILES):
            if earlier.name not in files:
                earlier.unlink()
    except OSError as error:
        raise InvalidRequestError(f"cannot write {folder}: {error.strerror}. Choose another path.") from None


def _read(folder: Path) -> Fit:
    stored = json.loads((folder / MANIFEST).read_bytes())
    if isinstance(version := stored["format"], int) and version > FORMAT:
        raise InvalidRequestError(
            f"{folder} has format {version}, and this sayso reads up to {FORMAT}. Upgrade sayso.", ("fitted",)
        )
    document = format_1.upgrade(stored) if version == 1 else stored
    if not Path(tensor_file := document["tensors"]).match(_TENSOR_FILES) or Path(tensor_file).name != tensor_file:
        raise ValueError(f"{quote(tensor_file)} is no name for its tensors")
    data = (folder / tensor_file).read_bytes()
    if _tensor_file(data) != tensor_file:
        raise ValueError(f"{tensor_file} has changed")
    manifest = _Manifest.model_validate(document, context=safetensors.numpy.load(data))
    questions = parse_questions(manifest.questions, len(manifest.questions))
    if any(len(outcomes(questions[key])) != len(head.predictor.bias) for key, head in manifest.heads.items()):
        raise ValueError("a question's answers have been edited")
    release = format_1.RELEASE if version == 1 else None
    return Fit(folder.resolve().name, manifest.base, questions, manifest.heads, manifest.seen, digest(stored), release)


def _tensor_file(data: bytes) -> str:
    return f"heads-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _dump_question(question: Question) -> dict[str, Any]:
    examples = [example.model_dump(mode="json", exclude_none=True) for example in question.examples]
    return question.model_dump(mode="json") | ({"examples": examples} if examples else {})
