"""The fitted folder on disk: fit.json, one safetensors file that it names, and a report. docs/fitting.md has more."""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError

from sayso.errors import InvalidRequestError, first_line, quote
from sayso.fitting.fitted import Fitted, RecordedSettings
from sayso.fitting.heads import Array, Head, Neighbourhood, Newcomers, Shortcut, Term
from sayso.fitting.sources import EmbedderSource, HiddenSource, Source, Stored, WordSource
from sayso.questions import Question, outcomes, parse_questions

FORMAT: Final = 1
MANIFEST = "fit.json"
REPORT = "report.html"


class _Term(Stored):
    source: int
    columns: str
    weights: str


class _Shortcut(Stored):
    terms: list[_Term]
    bias: str
    confidence: float
    share: float


class _Newcomers(Stored):
    source: int
    names: str
    outcomes: str
    least_lead: float


class _Neighbourhood(Stored):
    source: int
    references: str
    ordinary: int
    least_similarity: float
    catch_all: int | None


class _Head(Stored):
    """As `Head`, with each source as an index into `sources`, and each array as the name of a tensor."""

    terms: list[_Term]
    bias: str
    readout_weight: float
    shortcut: _Shortcut | None
    newcomers: _Newcomers | None
    neighbourhood: _Neighbourhood | None
    thresholds: tuple[float | None, ...] | None


class _Manifest(Stored):
    format: Literal[1]
    settings: RecordedSettings
    questions: dict[str, Any]
    wording: dict[str, list[str]]
    sources: list[Source]
    tensors: Annotated[str, Field(pattern=r"^heads-[0-9a-f]{16}\.safetensors$")]
    heads: dict[str, _Head]


def read_folder(folder: Path) -> Fitted:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(version := document["format"], int) and version > FORMAT:
            raise InvalidRequestError(
                f"{folder} has format {version}, and this sayso reads up to {FORMAT}. Upgrade sayso.", ("fitted",)
            )
        manifest = _Manifest.model_validate(document)
        data = (folder / manifest.tensors).read_bytes()
        if _tensor_file(data) != manifest.tensors:
            raise ValueError(f"{manifest.tensors} has changed")
        tensors = safetensors.numpy.load(data)
        questions = parse_questions(manifest.questions, len(manifest.questions))
        heads = {key: _load_head(head, manifest.sources, tensors) for key, head in manifest.heads.items()}
        if any(len(outcomes(questions[key])) != len(head.bias) for key, head in heads.items()):
            raise ValueError("a question's answers have been edited")
    except OSError as error:
        raise InvalidRequestError(
            f"cannot read {error.filename}: {error.strerror}. Give the whole folder that `sayso fit` wrote.",
            ("fitted",),
        ) from None
    except (ValueError, LookupError, TypeError, SafetensorError) as error:
        reason = quote(error.errors()[0]["loc"]) if isinstance(error, ValidationError) else first_line(error)
        raise InvalidRequestError(f"{folder} is damaged ({reason}). Restore it, or fit again.", ("fitted",)) from None
    return Fitted(folder.resolve().name, manifest.settings, questions, heads, manifest.wording, manifest.tensors)


def check_destination(folder: Path) -> None:
    """Before the work. Only an empty folder, or an earlier fit, is written into."""
    if not (folder.parent.is_dir() and os.access(folder if folder.is_dir() else folder.parent, os.W_OK)):
        raise InvalidRequestError(f"cannot write {folder}. Name a folder inside one that exists and can be written.")
    is_fit = (folder / MANIFEST).is_file() and any(folder.glob("heads-*.safetensors"))
    if folder.exists() and not is_fit and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidRequestError(f"{folder} already exists, and is not a fitted folder. Choose another name.")


def write_folder(folder: Path, fitted: Fitted, report: str) -> None:
    """A reader finds the earlier fit or this one, never a mixture, wherever the writing stops."""
    tensors: dict[str, Array] = {}
    sources = list(dict.fromkeys(source for head in fitted.heads.values() for source in head.sources))
    heads = {key: _Head(**_dump(head, sources, tensors)) for key, head in fitted.heads.items()}
    data = safetensors.numpy.save(tensors)
    manifest = _Manifest(
        format=FORMAT,
        settings=fitted.settings,
        questions={key: _dump_question(question) for key, question in fitted.questions.items()},
        wording=dict(fitted.wording),
        sources=sources,
        tensors=_tensor_file(data),
        heads=heads,
    )
    # The manifest goes last: until it is replaced, it names the earlier tensors, which are still there.
    files = {
        manifest.tensors: data,
        REPORT: report.encode(errors="backslashreplace"),
        MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n",
    }
    try:
        _replace_files(folder, files)
    except OSError as error:
        raise InvalidRequestError(f"cannot write {folder}: {error.strerror}. Choose another path.") from None


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    staging = Path(tempfile.mkdtemp(prefix=".sayso-", dir=folder if folder.is_dir() else folder.parent))
    try:
        # Not the temporary folder itself, which only its owner may read.
        (staged := staging / "fit").mkdir()
        for name, data in files.items():
            with (staged / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        if not folder.is_dir():
            staged.rename(folder)
            return
        for name in files:
            (staged / name).replace(folder / name)
        for earlier in folder.glob("heads-*.safetensors"):
            if earlier.name not in files:
                earlier.unlink()
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _tensor_file(data: bytes) -> str:
    return f"heads-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _dump_question(question: Question) -> dict[str, Any]:
    examples = [example.model_dump(mode="json", exclude_none=True) for example in question.examples]
    return question.model_dump(mode="json") | ({"examples": examples} if examples else {})


def _dump(value: Any, sources: list[Source], tensors: dict[str, Array]) -> Any:
    if isinstance(value, Head | Term | Shortcut | Newcomers | Neighbourhood):
        return {name: _dump(field, sources, tensors) for name, field in vars(value).items()}
    if isinstance(value, tuple):
        return [_dump(item, sources, tensors) for item in value]
    if isinstance(value, np.ndarray):
        # Named by content, so that what several heads share is stored once.
        name = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes()).hexdigest()[:16]
        tensors[name] = np.ascontiguousarray(value)
        return name
    return sources.index(value) if isinstance(value, WordSource | EmbedderSource | HiddenSource) else value


def _load_head(head: _Head, sources: list[Source], tensors: dict[str, Array]) -> Head:
    def fields(stored: Any) -> dict[str, Any]:
        found = {name: tensors[value] if isinstance(value, str) else value for name, value in stored}
        return found | {"source": sources[stored.source]}

    def terms(stored: list[_Term]) -> tuple[Term, ...]:
        return tuple(Term(**fields(term)) for term in stored)

    quick = head.shortcut
    return Head(
        terms=terms(head.terms),
        shortcut=Shortcut(terms(quick.terms), tensors[quick.bias], quick.confidence, quick.share) if quick else None,
        bias=tensors[head.bias],
        readout_weight=head.readout_weight,
        newcomers=Newcomers(**fields(head.newcomers)) if head.newcomers else None,
        neighbourhood=Neighbourhood(**fields(head.neighbourhood)) if head.neighbourhood else None,
        thresholds=head.thresholds,
    )
