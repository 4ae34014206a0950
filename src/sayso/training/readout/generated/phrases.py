"""The phrases from which cases are put together."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def _all_phrases() -> Any:
    return yaml.safe_load(files(__package__).joinpath("phrases.yaml").read_text(encoding="utf-8"))


def phrases(section: str) -> Any:
    return _all_phrases()[section]
