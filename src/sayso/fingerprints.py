"""Digests that change whenever an answer might, for deciding whether a stored result still holds."""

import hashlib
import json
from dataclasses import asdict, is_dataclass
from pathlib import Path

from pydantic import BaseModel

from sayso.images import describe_images
from sayso.reads import Abilities
from sayso.settings import Settings

# The code that words prompts and combines their results.
_WORDING_PACKAGES = ("prompts", "readouts")


def digest(*parts: object) -> str:
    """Keys are not sorted: the order of options and of a state's fields reaches the model."""
    return hashlib.sha256(describe_images(json.dumps(parts, default=_plain)).encode()).hexdigest()


def settings_fingerprint(settings: Settings, needs_model: bool = True, served: Abilities | None = None) -> str:
    """Finding the language model may download it, which a fit that does not need it is spared."""
    from importlib.metadata import version

    fitted = settings.fitted
    if fitted and not needs_model:
        return digest(version("sayso"), fitted.fingerprint, settings)
    wording = [
        path.read_text("utf-8")
        for name in _WORDING_PACKAGES
        for path in sorted((Path(__file__).parent / name).glob("*.py"))
    ]
    return digest(version("sayso"), wording, served or _model_files(settings), settings, fitted and fitted.fingerprint)


def _model_files(settings: Settings) -> object:
    from sayso.local.files import file_stamps, model_folder

    folder = model_folder(settings.model, settings.revision).resolve()
    return str(folder), file_stamps(folder)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    assert is_dataclass(value)
    assert not isinstance(value, type)
    return asdict(value)
