"""Which learned readout, if any, a local model answers with."""

from pathlib import Path

from sayso.config import Settings
from sayso.errors import InvalidRequestError, quote
from sayso.lm.heads import ReadoutWeights, read_readout
from sayso.lm.prompts.learned import LEARNED_WORDING_VERSION
from sayso.models.checkpoints import weights_digest
from sayso.models.local.measured import measured_model

SHIPPED_READOUTS = Path(__file__).with_name("readouts")


def option_needing_logits(settings: Settings) -> str | None:
    """The option that selects the logit readout, if one does."""
    selecting = {
        "calibrate=False": not settings.calibrate,
        f"prompt={settings.prompt!r}": settings.prompt != "auto",
        "reasoning": settings.reasoning is not None,
    }
    return next((option for option, is_set in selecting.items() if is_set), None)


def readout_file(settings: Settings, folder: Path) -> Path | None:
    if settings.readout:
        return Path(settings.readout).expanduser()
    shipped = measured_model(folder).readout
    return SHIPPED_READOUTS / shipped if shipped and not option_needing_logits(settings) else None


def load_readout(path: Path, model: str, folder: Path) -> ReadoutWeights:
    readout = read_readout(path)
    card = readout.card
    if card.weights != weights_digest(folder):
        raise InvalidRequestError(
            f"{path} was trained on other weights ({quote(card.model)}) than those of {quote(model)}. "
            "Use that model, or train a readout for this one with `sayso train-readout`.",
            ("readout",),
        )
    if card.wording != LEARNED_WORDING_VERSION:
        raise InvalidRequestError(
            f"{path} was trained on version {card.wording} of the prompt, and this sayso has version "
            f"{LEARNED_WORDING_VERSION}. Train it again with `sayso train-readout`.",
            ("readout",),
        )
    return readout
