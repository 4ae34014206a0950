"""Finds out, once for each model, whether a faster precision moves its answers little enough to be its default."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean

from sayso.config import Precision
from sayso.core.model import CheckedQuestion, Model, Trace
from sayso.core.questions import Choice, Noul, Question, Score
from sayso.core.states import parse_state
from sayso.errors import SaysoError
from sayso.models.checkpoints import loading
from sayso.models.local.measured import measured_model
from sayso.models.local.pytorch.int8.storage import stored_weights
from sayso.models.local.pytorch.loading import is_packed_text_model
from sayso.util import tasks
from sayso.util.files import cache_folder, noted

# About what llama.cpp's Q8_0 does to a small model.
_MOST_SHIFT = 0.02
# A smaller model is quick enough as it is, and would seldom repay its trial.
_LEAST_BYTES = 600_000_000

# They were written for this. Most are open to doubt, since rounding hardly moves an answer that is certain.
_STATES = (
    "The room was small but clean. Breakfast could have been better, and I am still waiting for my deposit.",
    '{"order": 7731, "status": "delayed", "note": "Kunde fragt, ob wir bis Freitag liefern können"}',
    "ok so the export thing did it again lol, not a big deal, just thought you'd want to know",
    "Shares slipped 2% after the club named a new coach and put off plans for its stadium.",
)
_QUESTIONS: dict[str, Question] = {
    "complaint": Noul(instructions="Is this a complaint?"),
    "reply": Noul(instructions="Does it need a reply?"),
    "money": Noul(instructions="Is money involved?"),
    "formal": Noul(instructions="Is the tone formal?"),
    "kind": Choice(instructions="What is it?", criteria=dict.fromkeys(["feedback", "news", "request"])),
    "importance": Score(instructions="How important is it?", criteria=["Low", "Medium", "High"]),
}

_shifts: dict[tuple[Path, Precision], float] = {}
_ONE_AT_A_TIME = threading.Lock()


def suits(name: str, folder: Path, open_model: Callable[[Precision], Model], precision: Precision) -> bool:
    if precision == "int8" and measured_model(folder).checked_in_int8:
        return True
    if sum(path.stat().st_size for path in folder.glob("*.safetensors")) < _LEAST_BYTES:
        return False
    with loading(name):
        # The trial has no images, so it would not speak for a model that reads them.
        if not is_packed_text_model(folder):
            return False
    weights = stored_weights(folder)

    def try_it() -> float:
        logging.getLogger("sayso").warning("Trying this model in %s, once. To skip that, name a precision.", precision)
        shift = mean_shift(open_model, precision)
        if precision == "int8" and shift > _MOST_SHIFT:
            with suppress(OSError):
                weights.unlink()
        return shift

    with _ONE_AT_A_TIME:
        if (weights, precision) not in _shifts:
            note = cache_folder() / precision / "shifts" / weights.stem
            _shifts[weights, precision] = noted(note, weights.stem, try_it, float)
    return _shifts[weights, precision] <= _MOST_SHIFT


def mean_shift(open_model: Callable[[Precision], Model], precision: Precision) -> float:
    """An answer's shift is the largest change from float32 in any of its probabilities."""
    exact, rounded = _answers(open_model("float32")), _answers(open_model(precision))
    return fmean(
        max(abs(one - other) for one, other in zip(*pair, strict=True)) if all(pair) else 1
        for pair in zip(exact, rounded, strict=True)
    )


def _answers(model: Model) -> list[list[float]]:
    """An answer that failed has no probabilities."""
    with closing(model):
        decider = tasks.run(model.prepare({key: CheckedQuestion.alone(key, each) for key, each in _QUESTIONS.items()}))
        answered = [tasks.run(decider.decide(parse_state(state), Trace())) for state in _STATES]
    decisions = [own[key] for own in answered for key in _QUESTIONS]
    return [[] if isinstance(each, SaysoError) else list(each.probabilities) for each in decisions]
