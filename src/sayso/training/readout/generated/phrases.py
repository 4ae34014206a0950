"""The phrases from which cases are put together."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def _all_phrases() -> Any:
    texts = [file.read_text(encoding="utf-8") for file in files(__package__).iterdir() if file.name.endswith(".yaml")]
    return {section: content for text in texts for section, content in yaml.safe_load(text).items()}


def phrases(section: str) -> Any:
    return _all_phrases()[section]
