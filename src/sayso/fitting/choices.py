"""What a caller may choose for a fit. Light, so that `sayso --help` can show it."""

from collections.abc import Callable
from typing import Literal

DEFAULT_BUDGET = 300.0

Feature = Literal["words", "embedder", "hidden", "readout"]
OnProgress = Callable[[str, int, int], object]
"""Is given the name of a stage, and how many of how many of its steps are done."""
